"""A JSON Schema without its free text.

The stripped schema is draft 2020-12, and accepts all that the whole one accepts. Dropping a keyword
only widens a schema, except under `not`, `if` and `oneOf`, so the walk tracks whether it was exact.
"""

import json
import math
import re
from collections.abc import Callable, Iterator
from typing import Any

from skillcell_protocol import limits
from skillcell_protocol.rules.text import is_identifier

Schema = dict[str, Any]

_TYPES = ("object", "string", "integer", "number", "boolean", "array", "null")
_BOUNDS = frozenset({"minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum"})
_COUNTS = frozenset({"minLength", "maxLength", "minItems", "maxItems", "minProperties", "maxProperties"})
_DEFINITIONS = ("$defs", "definitions")
_MAPS = frozenset({"properties", *_DEFINITIONS})
_LISTS = frozenset({"allOf", "anyOf", "oneOf", "prefixItems"})
_SINGLES = frozenset({"items", "additionalProperties", "not", "if", "then", "else"})
_ANNOTATIONS = frozenset({"description", "title", "default", "examples", "$comment", "$schema"})
_INDEX = re.compile(r"0|[1-9][0-9]{0,6}")
_LATEST = 2020
_DRAFTS = {"draft-04": 4, "draft-06": 6, "draft-07": 7, "2019-09": 2019}
# An older draft ignores these, so they must not start to bind.
_SINCE = {"const": 6, "if": 7, "then": 7, "else": 7, "prefixItems": _LATEST}


def strip_schema(schema: object) -> Schema:
    """Only types, numeric bounds and identifiers, at every depth. Any plain data will do."""
    return _Walk(schema).root


def annotated(schema: object, wrap: Callable[[str], str]) -> Schema:
    """The stripped schema, with what each node withheld as `wrap(text)` in its `description`."""
    walk = _Walk(schema)
    for kept in _dicts(walk.root):
        withheld = walk.nodes[id(kept)][1] if id(kept) in walk.nodes else {}
        lines = [
            _line(key, value) for key, value in withheld.items() if key not in ("description", "$schema")
        ]
        text = withheld.get("description", "")
        if text != "":
            lines.insert(0, text if isinstance(text, str) else _line("description", text))
        if lines:
            kept["description"] = wrap("\n".join(lines))
    return walk.root


def _dicts(root: Schema) -> Iterator[Schema]:
    """A node that was walked and then dropped is not among these: its parent holds its text."""
    stack: list[object] = [root]
    while stack:
        value = stack.pop()
        if isinstance(value, dict):
            yield value
            stack += value.values()
        elif isinstance(value, list):
            stack += value


def _line(key: object, value: object) -> str:
    text = value if isinstance(value, str) and value else json.dumps(value, ensure_ascii=False, default=str)
    return f"{key}: {text}"


class _Walk:
    __slots__ = ("draft", "nodes", "root")

    def __init__(self, schema: object) -> None:
        self.nodes: dict[int, tuple[Schema, Schema]] = {}
        """What each node kept and withheld, by the identity of what it kept."""
        self.draft = _draft(schema)
        self.root: Schema = self.node(schema, 1, False)[0] if isinstance(schema, dict) else {}
        for kept, withheld in self.nodes.values():
            if "$ref" in kept and not self.resolves(kept["$ref"]):
                withheld["$ref"] = kept.pop("$ref")

    def node(self, schema: object, depth: int, rebased: bool) -> tuple[Any, bool]:
        """The stripped node, and whether it accepts exactly what `schema` does."""
        if isinstance(schema, bool):
            return schema, True
        kept: Schema = {}
        withheld: Schema = {}
        self.nodes[id(kept)] = kept, withheld
        if not isinstance(schema, dict) or depth > limits.NESTING - 2:
            return kept, False
        if "$schema" in schema and _draft(schema) != self.draft:
            withheld.update(schema)
            return kept, False
        # Under an inner `$id`, a reference starts from there and not from the root.
        rebased = rebased or (depth > 1 and ("id" if self.draft == 4 else "$id") in schema)
        only_reference = self.draft <= 7 and "$ref" in schema
        inexact = set()
        for key, value in schema.items():
            exact = False
            if _SINCE.get(key, 0) > self.draft or (only_reference and key not in ("$ref", *_DEFINITIONS)):
                withheld[key] = value
            elif key in _MAPS and isinstance(value, dict):
                parts = {
                    name: self.node(value[name], depth + 2, rebased) for name in value if is_identifier(name)
                }
                kept[key] = {name: part for name, (part, _) in parts.items()}
                exact = all(each for _, each in parts.values())
                if len(parts) < len(value):
                    withheld[key] = {name: value[name] for name in value if name not in parts}
            elif key in _LISTS and isinstance(value, list) and value:
                members = [self.node(each, depth + 2, rebased) for each in value]
                kept[key] = [member for member, _ in members]
                exact = all(each for _, each in members)
            elif key in _SINGLES and isinstance(value, dict | bool):
                kept[key], exact = self.node(value, depth + 1, rebased)
            elif key == "required" and isinstance(value, list):
                kept[key] = list(dict.fromkeys(filter(is_identifier, value)))
                exact = True
                if odd := [name for name in value if not is_identifier(name)]:
                    withheld[key] = odd
            elif key == "$ref" and isinstance(value, str) and not rebased:
                kept[key] = value
            elif _is_inert(key, value):
                kept[key], exact = value.copy() if isinstance(value, list) else value, True
            else:
                withheld[key] = value
            if not exact:
                inexact.add(key)
        if inexact or withheld:
            _widen(schema, kept, withheld, inexact)
        return kept, self.draft != 4 and inexact <= _ANNOTATIONS and withheld.keys() <= _ANNOTATIONS

    def resolves(self, reference: str) -> bool:
        start, *steps = reference.split("/", limits.NESTING)
        target: Any = self.root
        for step in steps:
            if isinstance(target, list) and _INDEX.fullmatch(step) and int(step) < len(target):
                target = target[int(step)]
            else:
                target = target.get(step) if isinstance(target, dict) else None
        return start == "#" and id(target) in self.nodes


def _widen(schema: Schema, kept: Schema, withheld: Schema, inexact: set[str]) -> None:
    """Drop each keyword that would reject more now that another was dropped or widened."""
    doomed = []
    if "not" in inexact:
        doomed.append("not")
    if "if" in inexact:
        doomed += ["if", "then", "else"]
    if "prefixItems" in withheld:
        doomed.append("items")
    if "patternProperties" in withheld or "properties" in withheld:
        doomed.append("additionalProperties")
    if "oneOf" in inexact and "anyOf" in schema:
        doomed.append("oneOf")
    elif "oneOf" in inexact and "oneOf" in kept:
        kept["anyOf"] = kept.pop("oneOf")
    for key in doomed:
        if key in kept:
            del kept[key]
            withheld[key] = schema[key]


def _is_inert(key: object, value: Any) -> bool:
    if key == "type":
        if isinstance(value, list):
            return bool(value) and all(each in _TYPES for each in value) and len(set(value)) == len(value)
        return value in _TYPES
    if key == "enum":
        return isinstance(value, list) and all(map(_is_constant, value))
    if key == "const":
        return _is_constant(value)
    if key in _BOUNDS:
        return _is_number(value)
    if key in _COUNTS:
        return _is_number(value) and value >= 0 and value == int(value)
    if key == "multipleOf":
        return _is_number(value) and value > 0
    return key == "uniqueItems" and isinstance(value, bool)


def _is_number(value: object) -> bool:
    return type(value) is int or (type(value) is float and math.isfinite(value))


def _is_constant(value: object) -> bool:
    return value is None or isinstance(value, bool) or _is_number(value) or is_identifier(value)


def _draft(schema: object) -> int:
    stated = schema.get("$schema") if isinstance(schema, dict) else None
    if not isinstance(stated, str):
        return _LATEST
    return next((draft for mark, draft in _DRAFTS.items() if mark in stated), _LATEST)
