"""A function's result as JSON data: the value that a Python caller would have read, or an error."""

import copy
import dataclasses
import datetime
import decimal
import enum
import os
from collections import UserString
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence, Set, ValuesView
from functools import lru_cache
from itertools import chain, islice
from typing import Any

import msgspec

from skillcell_protocol import limits, wire

SCALARS = frozenset({str, int, float, bool, bytes, type(None)})
_CONTAINERS = frozenset({list, tuple, dict})
_PLAIN = SCALARS | _CONTAINERS
_TEXT = frozenset({str})
# The host refuses a result that is just past its limits, and names them. These stop one that has no end.
_LEVELS = limits.NESTING * 3 // 2
_MOST_CONTAINERS = limits.CONTAINERS * 3 // 2
_BATCH = 1024
_FEW = 16
_SPELLINGS = {
    "None": "null",
    "True": "true",
    "False": "false",
    "inf": "Infinity",
    "-inf": "-Infinity",
    "nan": "NaN",
}


class TooLarge(Exception):
    """The result would not fit in a reply, and may have no end."""


def to_data(result: object) -> Any:
    """Raises TooLarge, TypeError, ValueError, or whatever the result's own methods raise."""
    return result if _is_small_and_plain(result) else _Copier().whole(result, 0)


def _is_small_and_plain(result: Any) -> bool:
    """Most results are a few values, which a loop reads before `_measured` has set out."""
    pending = [result]
    for each in pending:
        kind = type(each)
        if kind not in _CONTAINERS or len(each) > _FEW or len(pending) > _FEW:
            return False
        if kind is dict:
            for key, item in each.items():
                if type(key) is not str:
                    return False
                if type(item) not in SCALARS:
                    pending.append(item)
        else:
            for item in each:
                if type(item) not in SCALARS:
                    pending.append(item)
    return True


def _measured(value: Any, levels: int) -> tuple[int, int] | None:
    """How many containers and items it has, if it is JSON data already, and has an end.

    It takes a level at a time, so that the loops over the items are C's.
    """
    if type(value) not in _CONTAINERS:
        return None
    dicts, lists = ([value], []) if type(value) is dict else ([], [value])
    containers = items = 0
    for _ in range(levels):
        containers += len(dicts) + len(lists)
        items += sum(map(len, dicts)) + sum(map(len, lists))
        if containers > _MOST_CONTAINERS or items > limits.REPLY_BYTES:
            return None
        if not _TEXT.issuperset(map(type, chain.from_iterable(dicts))):
            return None
        rows = [*map(dict.values, dicts), *lists]
        kinds = set(map(type, rows[0] if len(rows) == 1 else chain.from_iterable(rows)))
        if kinds <= SCALARS:
            return containers, items
        if not kinds <= _PLAIN:
            return None
        inner = [item for row in rows for item in row if type(item) in _CONTAINERS]
        dicts = [item for item in inner if type(item) is dict] if dict in kinds else []
        lists = [item for item in inner if type(item) is not dict] if dicts else inner
    return None


class _Copier:
    """Copies each value whole before it asks for the next, as a loop that printed them would read them.

    An iterator may change or use up what it gave last: a reused row, or one of `groupby`'s groups.
    """

    def __init__(self) -> None:
        self._containers = 0
        self._size = 0
        """The reply takes at least this many bytes."""

    def whole(self, value: Any, depth: int) -> Any:
        """For a value that nothing will change while the rest is read, and that so may need no copy."""
        if measures := _measured(value, _LEVELS - depth):
            self._count(*measures)
            return value
        return self.data(value, depth)

    def data(self, value: Any, depth: int) -> Any:
        return _reader(type(value))(self, value, depth)  # type: ignore[arg-type]

    def array(self, values: Iterable[Any], depth: int) -> list[Any]:
        depth = _deeper(depth)
        self._count(1, 0)
        source = iter(values)
        copied: list[Any] = []
        while True:
            size = self._size
            batch = [
                item if type(item) in SCALARS else self.data(item, depth) for item in islice(source, _BATCH)
            ]
            copied += batch
            if len(batch) < _BATCH:
                self._count(0, len(batch))
                return copied
            self._weigh(size, batch)

    def record(self, pairs: Iterable[tuple[Any, Any]], depth: int) -> dict[str, Any]:
        depth = _deeper(depth)
        copied: dict[str, Any] = {}
        for key, item in pairs:
            if type(key) is not str:
                key = self._key(key, depth)
            if key in copied:
                raise ValueError(f"two keys both become {key[:100]!r} in JSON data; make them differ as text")
            copied[key] = item if type(item) in SCALARS else self.data(item, depth)
            self._size += len(key)
            if self._size > limits.REPLY_BYTES:
                raise TooLarge
        self._count(1, len(copied))
        return copied

    def _key(self, key: object, depth: int) -> str:
        value = key if type(key) in SCALARS else self.data(key, depth)
        if type(value) is str:
            return value
        if type(value) not in SCALARS or type(value) is bytes:
            raise TypeError(f"a {type(key).__name__} cannot be a key in JSON data; use a string")
        text = repr(value)
        return _SPELLINGS.get(text, text)

    def _weigh(self, size: int, batch: list[Any]) -> None:
        """Replace the estimate since `size` with the truth, so that an endless result stops in time."""
        self._size = size
        self._count(0, len(wire.packer()(batch)) - 3)  # Less the batch's own header

    def _count(self, containers: int, size: int) -> None:
        self._containers += containers
        self._size += size
        if self._size > limits.REPLY_BYTES:
            raise TooLarge
        if self._containers > _MOST_CONTAINERS:
            raise ValueError(f"it has more than {limits.CONTAINERS} lists and mappings; return fewer")


def _deeper(depth: int) -> int:
    if depth >= _LEVELS:
        raise ValueError(f"it holds itself, or is nested more than {limits.NESTING} deep; flatten it")
    return depth + 1


_Reader = Callable[[_Copier, Any, int], Any]


@lru_cache(maxsize=256)
def _reader(kind: type) -> _Reader:
    if issubclass(kind, enum.Enum):
        return lambda copier, member, depth: copier.data(member.value, depth)
    for base in kind.__mro__:
        if leaf := _LEAVES.get(base) or _UNIMPORTED.get((base.__module__, base.__name__)):
            return lambda _, value, __: leaf(value)
    if kind is dict:
        return lambda copier, value, depth: copier.record(value.items(), depth)
    if issubclass(kind, dict):
        return lambda copier, value, depth: copier.record(_pairs(value), depth)
    if issubclass(kind, list | tuple | set | frozenset):
        return _Copier.array
    if (names := _field_names(kind)) is not None:
        return lambda copier, value, depth: copier.record(((n, getattr(value, n)) for n in names), depth)
    if issubclass(kind, msgspec.Struct):
        return _struct
    if issubclass(kind, Mapping):
        return lambda copier, value, depth: copier.record(value.items(), depth)
    if issubclass(kind, Sequence | Set | ValuesView | Iterator):
        return _Copier.array
    if issubclass(kind, os.PathLike):
        return lambda copier, path, depth: copier.data(os.fspath(path), depth)
    if hasattr(kind, "model_dump"):  # pydantic, in a jail
        return lambda copier, model, depth: copier.data(model.model_dump(), depth)
    if hasattr(kind, "tolist"):  # NumPy and pandas, in a jail
        return _listed
    raise TypeError(f"this {kind.__name__} is not JSON data; return a dict, list, string or number")


def _pairs(mapping: dict[Any, Any]) -> Iterable[tuple[Any, Any]]:
    """`dict.items` reads the storage, past a subclass's own order and lookup."""
    kind = type(mapping)
    if kind.items is not dict.items:
        return mapping.items()
    return ((key, mapping[key]) for key in (mapping if kind.keys is dict.keys else mapping.keys()))


def _field_names(kind: type) -> list[str] | None:
    if dataclasses.is_dataclass(kind):
        return [field.name for field in dataclasses.fields(kind)]
    if hasattr(kind, "__attrs_attrs__"):  # To attrs, an underscore makes a field private.
        return [field.name for field in kind.__attrs_attrs__ if not field.name.startswith("_")]
    return None


def _struct(copier: _Copier, struct: msgspec.Struct, depth: int) -> Any:
    """Its library knows its tag and its fields' other names, and is given only data to put under them."""
    twin = copy.copy(struct)
    for name, item in msgspec.structs.asdict(struct).items():
        if item is not msgspec.UNSET:
            msgspec.structs.force_setattr(twin, name, copier.data(item, _deeper(depth)))
    return msgspec.to_builtins(twin, builtin_types=(bytes,))


def _listed(copier: _Copier, array: Any, depth: int) -> Any:
    kind = getattr(getattr(array, "dtype", None), "kind", "O")
    items = array.tolist()
    if type(items) is type(array):
        raise TypeError(f"this {type(array).__name__} is not JSON data; convert it to a float or a string")
    if kind in ("m", "M") and _holds_integers(items):
        # NumPy gives a bare count for a unit that `datetime` lacks, such as nanoseconds.
        raise TypeError(f"Python has no type for {array.dtype}; convert it with astype(str), or to [us]")
    # The lists are new, but an array of objects still shares those.
    return copier.data(items, depth) if kind == "O" else copier.whole(items, depth)


def _holds_integers(items: Any) -> bool:
    return any(map(_holds_integers, items)) if type(items) is list else type(items) is int


def _moment(value: datetime.date | datetime.time) -> str:
    text = str.__str__(value.isoformat())
    return f"{text[:-6]}Z" if text.endswith("+00:00") else text


def _duration(value: datetime.timedelta) -> Any:
    standard = datetime.timedelta(value.days, value.seconds, value.microseconds)
    if value != standard:  # pandas counts nanoseconds.
        raise ValueError(f"this {type(value).__name__} is finer than a microsecond; round it, or return text")
    return msgspec.to_builtins(standard)


def _buffer(view: memoryview) -> bytes:
    if view.format != "B" or view.ndim != 1:
        raise TypeError("only a flat memoryview of bytes is JSON data; return its tolist()")
    return view.tobytes()


_LEAVES: dict[type, Callable[[Any], Any]] = {
    type(None): lambda _: None,
    bool: bool,
    str: str.__str__,
    int: int.__int__,
    float: float.__float__,
    bytes: bytes.__bytes__,
    bytearray: bytes,
    memoryview: _buffer,
    UserString: str,
    datetime.date: _moment,
    datetime.time: _moment,
    datetime.timedelta: _duration,
    decimal.Decimal: decimal.Decimal.__str__,
}
# Every cell would pay for importing these.
_UNIMPORTED: dict[tuple[str, str], Callable[[Any], Any]] = {
    ("fractions", "Fraction"): str,
    ("uuid", "UUID"): str,
}
