"""Values to bounded msgpack frames, and back."""

import re
from typing import Any

import msgpack
import msgspec

from skillcell_protocol import limits
from skillcell_protocol.phases import RemoteProtocolError

HEADER = 4
FIRST_READ = 16 * limits.KIB
BINARY = re.compile(rb"[\xc4-\xc6]")
"""A frame with none of these holds no `bytes`."""
_BIG_INTEGER = 1
_BIG_INTEGER_BYTES = 1700  # Under the 4,300 digits that Python will print.
_SHORT = 4096
# Every list and mapping starts with one of the other bytes, so their count bounds the depth.
_OPENS_NOTHING = bytes({*range(256)} - {*range(0x80, 0xA0), *range(0xDC, 0xE0)})
_CONTAINERS = (list, dict)
_KEYS = frozenset({str})
_SCALARS = frozenset({str, int, float, bool, bytes, type(None)})


def _extend(value: object) -> object:
    if isinstance(value, msgspec.Struct):
        return msgspec.structs.asdict(value)
    if isinstance(value, int) and value.bit_length() < 8 * _BIG_INTEGER_BYTES:
        return msgpack.ExtType(_BIG_INTEGER, value.to_bytes(value.bit_length() // 8 + 1, signed=True))
    raise TypeError(f"this {type(value).__name__} is not JSON data")


def _extension(code: int, data: bytes) -> int:
    if code != _BIG_INTEGER:
        raise ValueError
    return int.from_bytes(data, signed=True)


def packer() -> Any:
    """A function from a value to bytes, for one thread at a time. It raises TypeError or ValueError."""
    return msgpack.Packer(default=_extend, unicode_errors="surrogatepass", buf_size=4096).pack


def unpack(data: bytes | bytearray | memoryview) -> Any:
    """The plain data in `data`, in memory that is bounded whatever it holds."""
    try:
        count = None
        if len(data) > _SHORT:
            _require_whole(data)
            count = _counter() if len(data) > limits.CONTAINERS else None
        elif (
            len(data) <= limits.NESTING or len(bytes(data).translate(None, _OPENS_NOTHING)) <= limits.NESTING
        ):
            return unpack_trusted(data)
        value = unpack_trusted(data, count)
    except (ValueError, TypeError, msgpack.UnpackException):
        raise RemoteProtocolError("malformed data") from None
    if too_deep(value, limits.NESTING + 8):  # A message wraps its data in a few levels.
        raise RemoteProtocolError(f"data nested more than {limits.NESTING} deep")
    return value


def _require_whole(data: bytes | bytearray | memoryview) -> None:
    """A decoder allocates what a header announces, so first see that the items are all there."""
    dry_run = msgpack.Unpacker(max_buffer_size=len(data))
    dry_run.feed(data)
    dry_run.skip()


def unpack_trusted(data: bytes | bytearray | memoryview, count: Any = None) -> Any:
    """The data that the host wrote. What a cell wrote goes through `unpack`."""
    return msgpack.unpackb(
        data,
        ext_hook=_extension,
        list_hook=count,
        object_hook=count,
        max_ext_len=_BIG_INTEGER_BYTES,
        timestamp=1,  # As a float: timestamps do not go through ext_hook.
        unicode_errors="surrogatepass",
    )


def _counter() -> Any:
    left = limits.CONTAINERS

    def count(container: object) -> object:
        nonlocal left
        left -= 1
        if left < 0:
            raise RemoteProtocolError(f"more than {limits.CONTAINERS} lists and mappings")
        return container

    return count


def too_deep(value: object, limit: int = limits.NESTING) -> bool:
    level: list[Any] = [value] if type(value) in _CONTAINERS else []
    for _ in range(limit):
        level = [
            item
            for container in level
            for item in (container.values() if type(container) is dict else container)
            if type(item) in _CONTAINERS
        ]
        if not level:
            return False
    return True


def misshapen(value: object, levels: int = limits.NESTING) -> bool:
    """Whether a program's own data would be refused by `unpack`, for a key or for its depth."""
    if isinstance(value, dict):
        if not _KEYS.issuperset(map(type, value)) and not all(isinstance(key, str) for key in value):
            return True
        value = value.values()
    elif not isinstance(value, list | tuple):
        return False
    if _SCALARS.issuperset(map(type, value)):
        return False
    return levels == 1 or any(misshapen(item, levels - 1) for item in value)


def shaped(value: object, shape: Any) -> Any:
    """`value` as an instance of `shape`."""
    try:
        return msgspec.convert(value, shape, builtin_types=(bytes,))
    except (msgspec.ValidationError, UnicodeError):
        raise RemoteProtocolError("data of the wrong shape") from None
