"""A result as JSON for a model, in parts that each take a bounded time to write.

As in `to_json`, bytes become base64, and a float that JSON lacks becomes its name. This uses msgspec, because
the standard encoder takes up to a microsecond for one float.
"""

from base64 import b64encode
from collections.abc import Iterable, Iterator
from itertools import chain, islice
from math import isfinite
from operator import length_hint
from typing import Any

import msgspec

from skillcell.base.spelling import PIECE, encodable

_ROOM = 4 * PIECE
_ITEMS = 4096
_CONTAINER = 4
_FLOAT = 8
_BYTES_PIECE = 3 * PIECE // 4  # Whole groups of base64.
_BIG_BITS = 8000
_DIGITS = 500
_DIVISOR = 10**_DIGITS
_NAMES = {"nan": "NaN", "inf": "Infinity", "-inf": "-Infinity"}
_SOUND = frozenset({int, bool, bytes})


def json_parts(value: object) -> Iterable[str]:
    writer = _Writer()
    return [writer.whole(value)] if writer.weigh((value,), _ROOM) >= 0 else writer.opened(value)


class _Writer:
    __slots__ = ("_heavy", "_odd")

    def __init__(self) -> None:
        self._heavy: set[int] = set()
        """Containers in which the room ran out. To weigh them again at each level would be quadratic."""
        self._odd = False
        """Whether what was weighed since the last `whole` holds a float that JSON lacks."""

    def weigh(self, items: Iterable[Any], room: int) -> int:
        """What is left of `room`, in about bytes. It stops at the item that takes it below zero."""
        for item in items:
            if not item:
                continue
            kind = type(item)
            if kind is int:
                if -128 < item < 128:
                    continue
                if (bits := item.bit_length()) > _BIG_BITS:
                    return -1
                room -= bits >> 3
            elif kind is str or kind is bytes:
                room -= len(item)
            elif kind is float:
                room -= _FLOAT
                if not isfinite(item):
                    self._odd = True
            elif kind is not bool:
                room -= len(item) + _CONTAINER
                if room < 0 or (self._heavy and id(item) in self._heavy):
                    return -1
                if kind is dict:
                    room = self.weigh(item.values(), room - sum(map(len, item)))
                else:
                    room = self.weigh(item, room)
                if room < 0:
                    self._heavy.add(id(item))
            if room < 0:
                break
        return room

    def whole(self, value: object) -> str:
        odd, self._odd = self._odd, False
        try:
            data = msgspec.json.encode(_mended(value) if odd else value)
        except UnicodeEncodeError:
            data = msgspec.json.encode(_mended(value))
        return msgspec.json.format(data, indent=0).decode()

    def opened(self, value: Any) -> Iterator[str]:
        """The parts of a value that may be too heavy to write whole."""
        if isinstance(value, str):
            yield '"'
            for start in range(0, len(value), PIECE):
                yield self.whole(value[start : start + PIECE])[1:-1]
            yield '"'
        elif isinstance(value, bytes):
            yield '"'
            for start in range(0, len(value), _BYTES_PIECE):
                yield b64encode(value[start : start + _BYTES_PIECE]).decode()
            yield '"'
        elif isinstance(value, dict):
            yield "{"
            yield from self._members(chain.from_iterable(value.items()), 2)
            yield "}"
        elif isinstance(value, list):
            yield "["
            yield from self._members(iter(value), 1)
            yield "]"
        elif isinstance(value, int) and value.bit_length() > _BIG_BITS:
            yield "-" * (value < 0) + _digits(abs(value))
        else:
            yield self.whole(_mended(value))

    def _members(self, items: Iterator[Any], width: int) -> Iterator[str]:
        """A member is `width` items: a value, or a key and a value."""
        comma = ""
        while batch := list(islice(items, _ITEMS)):
            while batch:
                rest = iter(batch)
                fitting = len(batch)
                if self.weigh(rest, _ROOM) < 0:
                    fitting = (fitting - length_hint(rest) - 1) // width * width
                light, heavy = batch[:fitting], batch[fitting : fitting + width]
                del batch[: fitting + width]
                if light:
                    members = light if width == 1 else dict(zip(light[::2], light[1::2], strict=True))
                    yield comma + self.whole(members)[1:-1]
                    comma = ", "
                for before, item in zip((comma, ": "), heavy, strict=False):
                    yield before
                    yield from self.opened(item)
                    comma = ", "


def _digits(number: int) -> str:
    """Printing a number is quadratic, and dividing it first is quicker."""
    groups = []
    while number:
        number, group = divmod(number, _DIVISOR)
        groups.append(str(group).zfill(_DIGITS))
    return "".join(reversed(groups)).lstrip("0")


def _mended(value: Any) -> Any:
    """Without the floats and the lone surrogates that JSON cannot hold."""
    kind = type(value)
    if kind is str:
        return encodable(value)
    if kind is float:
        return value if isfinite(value) else _NAMES[repr(value)]
    if kind is list:
        return [_mended(item) if item and type(item) not in _SOUND else item for item in value]
    if kind is dict:
        return {_mended(key): _mended(item) for key, item in value.items()}
    return value
