"""A type as both a JSON Schema and a plan for converting its values."""

from collections.abc import Iterable, Sequence
from typing import Any

from msgspec import Struct
from msgspec.structs import replace

from skillcell_protocol.rules.strip import Schema
from skillcell_worker.runner.conversions import Plan


class Shape(Struct, frozen=True, gc=False):
    schema: Schema
    """Shared among its users, and never changed."""
    plan: Plan = None
    size: int = 1

    def plus(self, keywords: Schema) -> "Shape":
        return replace(self, schema=self.schema | keywords) if keywords else self


class Field(Struct, frozen=True, gc=False):
    shape: Shape
    required: bool


ANY = Shape({})
NULL = Shape({"type": "null"})
JSON_TYPES: dict[type, str] = {
    str: "string",
    bool: "boolean",
    int: "integer",
    float: "number",
    type(None): "null",
}
_NO_NUMBERS = ("string", "boolean", "array", "object")
_PATH = Shape({"type": "string"}, ("Path",))
SCALARS = {
    "str": Shape({"type": "string"}),
    "typing.Text": Shape({"type": "string"}),
    "typing.LiteralString": Shape({"type": "string"}),
    "bool": Shape({"type": "boolean"}),
    "int": Shape({"type": "integer"}, ("int",)),
    "float": Shape({"type": "number"}, ("float",)),
    "bytes": Shape({"type": "string"}, ("bytes",)),
    "types.NoneType": NULL,
    "datetime.date": Shape({"type": "string", "format": "date"}, ("date",)),
    "datetime.time": Shape({"type": "string", "format": "time"}, ("time",)),
    "datetime.datetime": Shape({"type": "string", "format": "date-time"}, ("datetime",)),
    "datetime.timedelta": Shape({"type": ["string", "number"], "format": "duration"}, ("timedelta",)),
    "decimal.Decimal": Shape({"type": ["string", "number"]}, ("Decimal",)),
    "fractions.Fraction": Shape({"type": ["string", "number"]}, ("Fraction",)),
    "uuid.UUID": Shape({"type": "string", "format": "uuid"}, ("UUID",)),
    "pathlib.Path": _PATH,
    "pathlib.PurePath": _PATH,
}


def _size(shapes: Iterable[Shape]) -> int:
    return 1 + sum(shape.size for shape in shapes)


def choice(values: Sequence[Any], plan: Plan = None) -> Shape:
    values = [value for _, value in dict.fromkeys((type(value), value) for value in values)]
    kinds = {JSON_TYPES[type(value)] for value in values}
    kind = {"type": kinds.pop()} if len(kinds) == 1 else {}
    return Shape(kind | {"enum": values}, plan or _numbers_among(values), 1 + len(values))


def _numbers_among(values: Sequence[Any]) -> Plan:
    """To a schema, 1 and 1.0 are the same choice."""
    arms = tuple(
        ({"enum": numbers}, (kind.__name__,))
        for kind in (int, float)
        if (numbers := [value for value in values if type(value) is kind])
    )
    return ("union", arms) if len(arms) > 1 else arms[0][1] if arms else None


def union(shapes: Iterable[Shape]) -> Shape:
    arms = list(shapes)
    if len(arms) == 1 or not all(arm.schema for arm in arms):
        return arms[0] if len(arms) == 1 else ANY
    schemas = [
        schema
        for arm in arms
        for schema in (arm.schema["anyOf"] if [*arm.schema] == ["anyOf"] else [arm.schema])
    ]
    plan = _either([arm for arm in arms if arm.schema != NULL.schema])
    return Shape({"anyOf": list({repr(schema): schema for schema in schemas}.values())}, plan, _size(arms))


def _either(arms: Sequence[Shape]) -> Plan:
    if len(arms) == 1:
        return arms[0].plan
    if not any(arm.plan for arm in arms):
        return None
    # These plans leave all but numbers alone, so that the commonest unions need no validator.
    rest = [arm for arm in arms if arm.plan or arm.schema.get("type") not in _NO_NUMBERS]
    if all(arm in (SCALARS["int"], SCALARS["float"]) for arm in rest):
        plans = {arm.plan for arm in rest}
        return plans.pop() if len(plans) == 1 else None
    return ("union", tuple((arm.schema, arm.plan) for arm in sorted(arms, key=_precedence)))


def _precedence(shape: Shape) -> int:
    """A value that is already of one of the types stays as it is, and a date gains no time of day."""
    if shape.plan is None or len(shape.plan) > 1 or shape.plan == ("float",):
        return 0
    return 1 if shape.plan in (("int",), ("date",)) else 2


def collection(kind: str, item: Shape) -> Shape:
    schema: Schema = {"type": "array", "items": item.schema}
    if kind in ("set", "frozenset"):
        schema["uniqueItems"] = True
    return Shape(schema, None if kind == "list" and not item.plan else (kind, item.plan), 1 + item.size)


def row(items: Sequence[Shape]) -> Shape:
    schema: Schema = {"type": "array", "minItems": len(items), "maxItems": len(items)}
    if items:
        schema["prefixItems"] = [item.schema for item in items]
    return Shape(schema, ("row", tuple(item.plan for item in items)), _size(items))


def mapping(key: Shape, value: Shape) -> Shape:
    schema: Schema = {"type": "object"}
    if value.schema:
        schema["additionalProperties"] = value.schema
    if "enum" in key.schema and key.schema.get("type") == "string":
        schema["propertyNames"] = key.schema
    keys = _key_plan(key)
    return Shape(schema, ("dict", keys, value.plan) if keys or value.plan else None, _size((key, value)))


def _key_plan(key: Shape) -> Plan:
    kind = key.schema.get("type")
    if kind == "string" or not key.schema.keys() - {"description"}:
        return key.plan
    if kind in ("integer", "number") and "enum" not in key.schema:
        return ("int-key",) if kind == "integer" else ("float-key",)
    return ("key", key.schema, key.plan)


def record(fields: dict[str, Field], others: Shape | None = None) -> Shape:
    properties = {name: each.shape.schema for name, each in fields.items()}
    schema: Schema = {"type": "object", "properties": properties}
    if required := [name for name, each in fields.items() if each.required]:
        schema["required"] = required
    if others is None or others.schema:
        schema["additionalProperties"] = False if others is None else others.schema
    plans = {name: each.shape.plan for name, each in fields.items() if each.shape.plan}
    return Shape(schema, ("fields", plans) if plans else None, _size(each.shape for each in fields.values()))
