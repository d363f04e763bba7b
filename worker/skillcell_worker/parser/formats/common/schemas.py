"""A tool's parameters, in each way that people write them, as one valid JSON Schema."""

import re
from typing import Any

import jsonschema_rs

from skillcell_protocol import limits, wire
from skillcell_protocol.rules.strip import Schema
from skillcell_worker.parser.documents import nodes
from skillcell_worker.parser.documents.nodes import Mapping, Node, Scalar, Sequence
from skillcell_worker.parser.package import Package
from skillcell_worker.parser.python.program import Function

_TEXT = frozenset({"type", "title", "description", "pattern", "format"})
_DATA = frozenset({"default", "const", "enum", "examples"})
_NAMED = frozenset({"properties", "patternProperties", "$defs", "definitions"})
_STRUCTURE = _NAMED | {"additionalProperties"}
_NEEDS_COMPILING = frozenset({"$ref", "$dynamicRef", "$schema", "$id", "pattern", "patternProperties"})
_DRAFT = re.compile(r"https?://json-schema\.org/(?:draft-0[467]|draft/2019-09|draft/2020-12)/schema#?")
_DEEPEST = limits.NESTING + 4  # The most that a reply has room for, inside the prose.
_TYPES = ("string", "integer", "number", "boolean", "array", "object")

# The first use builds the meta-schema's validator. Here the fork server pays for that, and no cell does.
jsonschema_rs.meta.validate({})


def read(package: Package, node: Node, required: Node | None, tool: str) -> tuple[Schema, Node]:
    """The schema, and the nodes that hold its text. `required` is the tool's own key of that name."""
    if isinstance(node, Sequence):
        node = _from_arguments(package, node, tool)
    if not isinstance(node, Mapping):
        raise node.error("schema-not-object")
    fields = node.fields
    if _is_shorthand(fields):
        package.observe("schema-shorthand", node, tool=tool)
        properties = {
            key: each if isinstance(each, Mapping) else {"type": each} for key, each in fields.items()
        }
        node = _object(node, properties, nodes.listed(required))
    elif "type" not in fields:
        node = nodes.located({"type": "object", **(fields or {"properties": {}})}, node.file, node.line)
    keywords: set[str] = set()
    schema = _typed(node, keywords)
    if schema["type"] != "object":
        raise fields["type"].error("schema-not-object")
    if "$schema" in schema and not _DRAFT.fullmatch(str(schema["$schema"])):
        del schema["$schema"]  # A validator would have to fetch it.
        package.observe("schema-dialect", nodes.child(node, "$schema") or node, tool=tool)
    _validate(schema, node, compile=not keywords.isdisjoint(_NEEDS_COMPILING))
    return schema, node


def derived(function: Function) -> tuple[Schema, Node]:
    """As `read`, for a schema that was built from annotations."""
    node = nodes.located(function.parameters, function.file, function.line)
    schema = nodes.plain(node)
    if function.may_be_invalid:
        if wire.too_deep(schema, _DEEPEST):
            raise node.error("schema-depth", limits.NESTING)
        _validate(schema, node, compile=True)
    return schema, node


def _is_shorthand(fields: dict[str, Node]) -> bool:
    """Whether this is only the map of properties, as in `{text: {type: string}}` or `{text: string}`."""
    if not fields or not _STRUCTURE.isdisjoint(fields) or isinstance(fields.get("type"), Scalar):
        return False
    return all(isinstance(value, Mapping) or nodes.as_text(value) in _TYPES for value in fields.values())


def _object(at: Node, properties: dict[str, Any], required: list[Node]) -> Node:
    schema = {"type": "object", "properties": properties} | ({"required": required} if required else {})
    return nodes.located(schema, at.file, at.line)


def _from_arguments(package: Package, arguments: Sequence, tool: str) -> Node:
    """Docker's catalog lists each argument with its name, and marks those that are optional."""
    properties: dict[str, Any] = {}
    required: list[Node] = []
    for item in arguments.items:
        fields = package.merger.merge(nodes.mapping(item, "argument"), tool).fields
        name = fields.pop("name", None)
        if not isinstance(name, Scalar) or name.text in properties:
            raise item.error("schema-malformed", "name")
        needed = "default" not in fields
        if "optional" in fields:
            needed = not nodes.flag(fields.pop("optional"), "optional")
        if isinstance(fields.get("required"), Scalar):
            needed = nodes.flag(fields.pop("required"), "required")
        properties[name.text] = nodes.located(fields, item.file, item.line)
        if needed:
            required.append(name)
    return _object(arguments, properties, required)


def _typed(node: Node, keywords: set[str]) -> Any:
    """Plain data in which unquoted YAML is text wherever the keyword calls for text."""
    if isinstance(node, Sequence):
        return [_typed(item, keywords) for item in node.items]
    if not isinstance(node, Mapping):
        return nodes.plain(node)
    keywords.update(node.fields)
    schema = {}
    for key, value in node.fields.items():
        if key in _TEXT or (key == "required" and isinstance(value, Sequence)):
            schema[key] = _text(value)
        elif key in _DATA:
            is_text = nodes.as_text(node.fields.get("type")) == "string"
            schema[key] = _text(value) if is_text else nodes.plain(value)
        elif key in _NAMED and isinstance(value, Mapping):
            schema[key] = {name: _typed(each, keywords) for name, each in value.fields.items()}
        else:
            schema[key] = _typed(value, keywords)
    if "default" in schema and nodes.plain(node.fields["default"]) is None:
        schema["default"] = None
    return schema


def _text(node: Node) -> Any:
    if isinstance(node, Sequence):
        return [_text(item) for item in node.items]
    return node.text if isinstance(node, Scalar) and node.guessed else nodes.plain(node)


def _validate(schema: Schema, node: Node, compile: bool) -> None:
    try:
        if compile:
            jsonschema_rs.validator_for(schema, offline=True)
        else:
            jsonschema_rs.meta.validate(schema)
    except jsonschema_rs.ValidationError as error:
        if isinstance(error.kind, jsonschema_rs.ValidationErrorKind.Referencing):
            raise node.error("schema-reference") from None
        where = "parameters"
        for step in error.instance_path:
            if isinstance(node, Sequence) and isinstance(step, int) and step < len(node.items):
                node = node.items[step]
            else:
                where = str(step)
                node = nodes.child(node, where) or node
        raise node.error("schema-malformed", where) from None
    except (jsonschema_rs.ReferencingError, ValueError):
        raise node.error("schema-reference") from None
