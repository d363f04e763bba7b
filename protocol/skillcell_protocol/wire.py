"""Values to bounded msgpack frames, and back."""

import re
from bisect import bisect
from collections.abc import Callable, Generator
from functools import cache, partial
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
_PIECE = 32 * limits.KIB
_DEEPEST = limits.NESTING + 8  # A message wraps its data in a few levels.
_LIST_OF_ONE = b"\x91"
_SURROGATE = re.compile(rb"\xed[\xa0-\xbf][\x80-\xbf]")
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


_OPTIONS = {
    "ext_hook": _extension,
    "max_ext_len": _BIG_INTEGER_BYTES,
    "timestamp": 1,  # As a float: timestamps do not go through ext_hook.
    "unicode_errors": "surrogatepass",
}
unpack_trusted: Callable[[bytes | bytearray | memoryview], Any] = partial(msgpack.unpackb, **_OPTIONS)
"""The data that the host wrote. What a cell wrote goes through `unpack`."""
_MALFORMED = (ValueError, TypeError, msgpack.UnpackException)


def packer() -> Any:
    """A function from a value to bytes, for one thread at a time. It raises TypeError or ValueError."""
    return msgpack.Packer(default=_extend, unicode_errors="surrogatepass", buf_size=4096).pack


def unpack(data: bytes | bytearray | memoryview) -> Any:
    """The plain data in `data`, in memory that is bounded whatever it holds."""
    size = len(data)
    if size <= limits.NESTING or (
        size <= _SHORT and len(bytes(data).translate(None, _OPENS_NOTHING)) <= limits.NESTING
    ):
        try:
            return unpack_trusted(data)
        except _MALFORMED:
            raise RemoteProtocolError("malformed data") from None
    work = unpacking(data)
    try:
        while True:
            next(work)
    except StopIteration as stop:
        return stop.value


def unpacking(data: bytes | bytearray | memoryview) -> Generator[None, Any, Any]:
    """`unpack`, which yields after each piece, so that a driver can see to other work."""
    view = memoryview(data)
    try:
        busy = yield from _require_whole(view)
        # A surrogate takes as long as hundreds of other characters, and a string is decoded in one go.
        strict = len(view) > 3 * limits.SURROGATES and (yield from _may_hold_many_surrogates(view))
        count = _counter() if len(view) > limits.CONTAINERS else None
        options = _OPTIONS | {"list_hook": count, "object_hook": count}
        if strict:
            options["unicode_errors"] = "strict"
        if busy <= 1:  # The rest is long strings, which pieces would only copy.
            return msgpack.unpackb(view, **options)
        decoder = msgpack.Unpacker(read_size=_PIECE, max_buffer_size=len(view), **options)
        return (yield from _fed(decoder, decoder.unpack, view))[0]
    except msgpack.StackError:
        raise RemoteProtocolError(f"malformed data, nested more than {limits.NESTING} deep") from None
    except UnicodeError:
        raise RemoteProtocolError(f"malformed text, or over {limits.SURROGATES} lone surrogates") from None
    except _MALFORMED:
        raise RemoteProtocolError("malformed data") from None


def _fed(decoder: Any, step: Callable[[], Any], data: memoryview) -> Generator[None, Any, tuple[Any, int]]:
    """What `step` gives, and how many pieces before the last were more than the inside of a string.

    msgpack's decoder carries on from where its data ran out.
    """
    busy = reached = 0
    for start in range(0, len(data), _PIECE):
        decoder.feed(data[start : start + _PIECE])
        try:
            return step(), busy
        except msgpack.OutOfData:
            pass
        if decoder.tell() > reached:
            busy, reached = busy + 1, decoder.tell()
            if busy > 1:
                yield
    raise ValueError


def _require_whole(data: memoryview) -> Generator[None, Any, int]:
    """A decoder allocates what a header announces, so first see that the items are all there.

    The dry run starts so far down the decoder's stack that data which is too deep overflows it.
    It gives the count from `_fed`.
    """
    lists = _LIST_OF_ONE * (_stack_size() - _DEEPEST)
    size = len(lists) + len(data)
    dry_run = msgpack.Unpacker(read_size=size, max_buffer_size=size)
    dry_run.feed(lists)
    _, busy = yield from _fed(dry_run, dry_run.skip, data)
    if dry_run.tell() != size:
        raise ValueError
    return busy


@cache
def _stack_size() -> int:
    """How deep msgpack goes, which it does not publish."""

    def overflows(depth: int) -> bool:
        dry_run = msgpack.Unpacker(max_buffer_size=depth + 1)
        dry_run.feed(_LIST_OF_ONE * depth + b"\0")
        try:
            dry_run.skip()
        except msgpack.StackError:
            return True
        return False

    return bisect(range(1 << 14), False, key=overflows) - 1


def _may_hold_many_surrogates(data: memoryview) -> Generator[None, Any, bool]:
    """Bytes and numbers can look like them, so this alone refuses nothing."""
    found = 0
    for start in range(0, len(data), _PIECE):
        if b"\xed" in (piece := bytes(data[start : start + _PIECE + 2])):
            found += len(_SURROGATE.findall(piece))
            if found > limits.SURROGATES:
                return True
            yield
    return False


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
