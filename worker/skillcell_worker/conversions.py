"""JSON arguments to the types that a function declares."""

import datetime
import decimal
from collections import deque
from collections.abc import Callable, Mapping
from importlib import import_module
from types import ModuleType
from typing import Any

import jsonschema_rs
import msgspec

Plan = tuple[Any, ...] | None
"""How to convert one value: a kind, then what that kind needs. None leaves the value as it is.

The parser writes plans from the syntax tree, so that no annotation is ever evaluated for them.
"""

_COLLECTIONS: dict[str, Any] = {
    "list": list,
    "tuple": tuple,
    "set": set,
    "frozenset": frozenset,
    "deque": deque,
}
_SCALARS: dict[str, Callable[[Any], Any]] = {
    # JSON Schema counts 3.0 as an integer, and `range` does not.
    "int": lambda value: int(value) if type(value) is float and value.is_integer() else value,
    "int-key": int,
    "float-key": float,
    "bytes": lambda value: value.encode() if isinstance(value, str) else bytes(value),
    "date": datetime.date.fromisoformat,
    "time": datetime.time.fromisoformat,
    "datetime": datetime.datetime.fromisoformat,
    "timedelta": lambda value: msgspec.convert(value, datetime.timedelta, strict=False),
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
            return _COLLECTIONS[kind]([self.convert(plan[1], item) for item in value])
        match plan:
            case ("named", name):
                return self.convert(self._named[name], value)
            case ("row", plans) if type(value) is list:
                return tuple(self.convert(*pair) for pair in zip(plans, value, strict=True))
            case ("dict", keys, values) if type(value) is dict:
                return {self.convert(keys, key): self.convert(values, item) for key, item in value.items()}
            case ("fields", plans) if type(value) is dict:
                return {key: self.convert(plans.get(key), item) for key, item in value.items()}
            case ("instance", module, name, fields):
                return self._class(module, name)(**self.convert(fields, value))
            case ("enum", module, name):
                return _member(self._class(module, name), value)
            case ("union", arms):
                return self.convert(
                    next((arm for schema, arm in arms if self._fits(schema, value)), None), value
                )
        return value

    def _class(self, module: str, name: str) -> Any:
        found: Any = self._load(module)
        for part in name.split("."):
            found = getattr(found, part)
        return found

    def _fits(self, schema: dict[str, Any], value: Any) -> bool:
        if id(schema) not in self._validators:
            self._validators[id(schema)] = validator(schema | {"$defs": self._schemas})
        return bool(self._validators[id(schema)].is_valid(value))


def _member(enum: Any, value: Any) -> Any:
    try:
        return enum(value)
    except ValueError:
        # A member whose value is no JSON scalar goes by its name, and a dict's key is always text.
        by_text = {str(member.value): member for member in enum} | dict(enum.__members__)
        if value in by_text:
            return by_text[value]
        raise
