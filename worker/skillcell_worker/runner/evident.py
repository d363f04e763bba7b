"""Arguments that fit a schema by their types alone, so that a first call need not build a validator.

Building one would add 15% to an approved load. This can only accept.
Whatever it does not accept goes to the validator, which also words the error.
"""

from math import isfinite
from typing import Any

Evident = tuple[frozenset[str], dict[str, frozenset[str]]]
"""The required names, and for each property the names of the Python types whose values all fit it."""

_TYPES = {
    "string": ("str",),
    "integer": ("int",),
    "number": ("int", "float"),
    "boolean": ("bool",),
    "null": ("NoneType",),
}
_ANNOTATIONS = frozenset({"description", "title", "default", "examples"})
_OBJECT = _ANNOTATIONS | {"type", "properties", "required", "additionalProperties"}


def of(schema: dict[str, Any]) -> Evident | None:
    """For a valid schema. None if it says more of the whole object than which names it has."""
    if schema.get("type") != "object" or not _OBJECT.issuperset(schema):
        return None
    properties = schema.get("properties", {})
    return frozenset(schema.get("required", ())), {name: _types(each) for name, each in properties.items()}


def _types(schema: Any) -> frozenset[str]:
    keywords = schema.keys() - _ANNOTATIONS if type(schema) is dict else None
    if keywords == {"anyOf"}:
        return frozenset().union(*map(_types, schema["anyOf"]))
    if keywords != {"type"}:
        return frozenset()
    kinds = [schema["type"]] if type(schema["type"]) is str else schema["type"]
    return frozenset(name for kind in kinds for name in _TYPES.get(kind, ()))


def fits(evident: Evident, arguments: dict[str, Any]) -> bool:
    required, types = evident
    for name, value in arguments.items():
        kind = type(value)
        if kind.__name__ not in types.get(name, ()) or (kind is float and not isfinite(value)):
            return False
    return required.issubset(arguments)
