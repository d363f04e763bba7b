"""JSON arguments to the types that a function declares."""

import datetime
import decimal
from collections import deque
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from functools import lru_cache
from importlib import import_module
from itertools import chain, repeat
from types import ModuleType
from typing import Any

import jsonschema_rs
import msgspec

Plan = tuple[Any, ...] | None
"""How to convert one value: a kind, then what that kind needs. None leaves the value as it is.

The parser writes plans from the syntax tree, so that no annotation is ever evaluated for them.
"""

OTHERS = "**"
"""Among the plans for a function's parameters, the name of that for the arguments that it does not name."""

_INT, _FLOAT = frozenset({int}), frozenset({float})
_NUMBERS = _INT | _FLOAT
_COLLECTIONS: dict[str, Any] = {
    "list": list,
    "tuple": tuple,
    "set": set,
    "frozenset": frozenset,
    "deque": deque,
}


def _binary(value: Any) -> bytes:
    if isinstance(value, int):  # `bytes` would take it for a length.
        raise TypeError("a number is not bytes; send a string")
    return value.encode() if type(value) is str else bytes(value)


_SCALARS: dict[str, Callable[[Any], Any]] = {
    # JSON Schema counts 3.0 as an integer, and `range` does not.
    "int": lambda value: int(value) if type(value) is float and value.is_integer() else value,
    "float": lambda value: float(value) if type(value) is int else value,
    "int-key": int,
    "float-key": float,
    "bytes": _binary,
    "date": datetime.date.fromisoformat,
    "time": datetime.time.fromisoformat,
    "datetime": datetime.datetime.fromisoformat,
    "timedelta": lambda value: (
        datetime.timedelta(seconds=value)
        if type(value) in _NUMBERS
        else msgspec.convert(value, datetime.timedelta, strict=False)
    ),
    "Decimal": lambda value: decimal.Decimal(str(value)),
    "Fraction": lambda value: import_module("fractions").Fraction(str(value)),
    "UUID": lambda value: import_module("uuid").UUID(value),
    "Path": lambda value: import_module("pathlib").Path(value),
}


def validator(schema: Mapping[str, Any]) -> Any:
    return jsonschema_rs.validator_for(schema, offline=True)  # type: ignore[arg-type]


class Converter:
    def __init__(self, named: dict[str, Plan], schemas: dict[str, Any], load: Callable[[str], ModuleType]):
        """`named` and `schemas` hold the types that plans and schemas refer to by name."""
        self._named = named
        self._schemas = schemas
        self._load = load
        self._validators: dict[int, Any] = {}

    def convert(self, plan: Plan, value: Any) -> Any:
        if plan is None or value is None:
            return value
        kind = plan[0]
        if kind in _SCALARS:
            return _SCALARS[kind](value)
        # A manifest's own schema may admit more than the annotation does.
        if kind in _COLLECTIONS and type(value) is list:
            items = self._each(plan[1], value)
            return items if kind == "list" else _COLLECTIONS[kind](items)
        match plan:
            case ("fields", plans) if type(value) is dict:
                converted = value.copy()
                for name, inner in plans.items():
                    if name in value:
                        converted[name] = self.convert(inner, value[name])
                return converted
            case ("named", name):
                return self.convert(self._named[name], value)
            case ("row", plans) if type(value) is list:
                return tuple([self.convert(*pair) for pair in zip(plans, value, strict=True)])
            case ("dict", keys, values) if type(value) is dict:
                return self._mapping(keys, values, value)
            case ("key", schema, inner):
                return self._key(schema, inner, value)
            case ("instance", module, name, fields):
                return self._class(module, name)(**self.convert(fields, value))
            case ("enum", module, name):
                return _member(self._class(module, name), value)
            case ("union", arms):
                return self._either(arms, value)
        return value

    def _each(self, plan: Plan, values: list[Any]) -> list[Any]:
        if _are_met(plan, values):
            return values
        if plan == ("float",) and _NUMBERS.issuperset(map(type, values)):
            return list(map(float, values))
        return [self.convert(plan, item) for item in values]

    def _mapping(self, keys: Plan, values: Plan, given: dict[str, Any]) -> dict[Any, Any]:
        items = list(given.values())
        converted = self._each(values, items)
        if keys is None and converted is items:
            return given
        mapping = dict(zip(self._each(keys, list(given)), converted, strict=True))
        if len(mapping) < len(given):
            raise ValueError("two of its keys are equal once they are converted; send each key once")
        return mapping

    def _key(self, schema: dict[str, Any], plan: Plan, text: str) -> Any:
        """A key is always text, which may spell a value of another type, as `json.dumps` writes it."""
        if self._fits(schema, text):
            return self.convert(plan, text)
        with suppress(msgspec.DecodeError):
            if self._fits(schema, value := msgspec.json.decode(text)):
                return self.convert(plan, value)
        if plan and plan[0] == "named":
            plan = self._named[plan[1]]
        if plan and plan[0] == "enum":  # Its name will do.
            return self.convert(plan, text)
        raise ValueError(f"the key {text[:100]!r} is not of the keys' type; write it as json.dumps would")

    def _either(self, arms: Sequence[tuple[dict[str, Any], Plan]], value: Any) -> Any:
        fitting = (plan for schema, plan in arms if self._fits(schema, value))
        first = next(fitting, None)
        if _is_for_numbers(first):
            # No number changes its type if another arm takes it as it is.
            is_met = any(_are_met(plan, [value]) for plan in chain([first], fitting))
            return value if is_met else self.convert(first, value)
        if first and first[0] in _SCALARS:
            # A schema cannot tell a date's text from a time's.
            for following in fitting:
                with suppress(ValueError, ArithmeticError):
                    return self.convert(first, value)
                first = following
        return self.convert(first, value)

    def _class(self, module: str, name: str) -> Any:
        found: Any = self._load(module)
        for part in name.split("."):
            found = getattr(found, part)
        return found

    def _fits(self, schema: dict[str, Any], value: Any) -> bool:
        if id(schema) not in self._validators:
            self._validators[id(schema)] = validator(schema | {"$defs": self._schemas})
        return bool(self._validators[id(schema)].is_valid(value))


def _is_for_numbers(plan: Plan) -> bool:
    """Whether all that it can do is to make a float of an integer, or the reverse."""
    match plan:
        case ("list", inner) | ("dict", None, inner):
            return _is_for_numbers(inner)
        case ("fields", plans):
            return all(map(_is_for_numbers, plans.values()))
    return plan in (None, ("int",), ("float",))


def _are_met(plan: Plan, values: Iterable[Any]) -> bool:
    """Whether the plan would plainly leave them all as they are. It takes a column at a time, for speed."""
    match plan:
        case None:
            return True
        case ("int",):
            return _FLOAT.isdisjoint(map(type, values))
        case ("float",):
            return _INT.isdisjoint(map(type, values))
        case ("list", inner):
            return _are_met(inner, chain.from_iterable(_only(list, values)))
        case ("dict", None, inner):
            return _are_met(inner, chain.from_iterable(map(dict.values, _only(dict, values))))
        case ("fields", plans):
            records = _only(dict, values)
            return all(_are_met(inner, map(dict.get, records, repeat(name))) for name, inner in plans.items())
    return False


def _only(kind: type, values: Iterable[Any]) -> list[Any]:
    return [value for value in values if type(value) is kind]


def _member(enum: Any, value: Any) -> Any:
    # Not `enum(value)` first, whose `_missing_` could answer for a member's name.
    member = _spellings(enum).get(value) if type(value) in (str, int, float, bool) else None
    return enum(value) if member is None else member


@lru_cache(maxsize=256)
def _spellings(enum: Any) -> dict[Any, Any]:
    """A member whose value is no JSON scalar goes by its name, and a dict's key is always text."""
    names = dict(enum.__members__)
    values = {each.value: each for each in names.values() if isinstance(each.value, str | int | float)}
    return {str(each.value): each for each in names.values()} | names | values
