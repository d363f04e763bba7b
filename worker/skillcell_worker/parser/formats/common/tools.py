"""A manifest's tools. A fault in one halts that tool alone."""

from skillcell_protocol import limits
from skillcell_protocol.rules import names
from skillcell_protocol.rules.text import is_tool_name
from skillcell_worker.failure import Unreadable
from skillcell_worker.parser.aliases import Record
from skillcell_worker.parser.documents import nodes
from skillcell_worker.parser.documents.nodes import Mapping, Node, Scalar, Sequence
from skillcell_worker.parser.formats.common import actions, header, schemas
from skillcell_worker.parser.package import Package, ToolRecord
from skillcell_worker.parser.python.program import Function

FIELDS = frozenset(
    {"handler", "parameters", "required", "default_args", "examples", "preconditions", "error_hints"}
    | {"annotations", "output_schema"}
)
"""The fields that belong to a tool even where it stands at the top level."""
_KNOWN = FIELDS | {"title", "instructions", "preamble", "when_to_use", "requires", "allowed-tools", "tags"}


def read(package: Package, listing: Node, *, implemented: bool) -> None:
    """`listing` is a list of tools, or a mapping from their names."""
    if isinstance(listing, Mapping):
        package.merger.repeats(listing, None, deep=False)
        entries = [_named(key, listing.lines[key], value) for key, value in listing.fields.items()]
    elif isinstance(listing, Sequence):
        entries = listing.items
    else:
        raise listing.error("not-list", "tools")
    if len(entries) > limits.TOOLS:
        raise listing.error("too-many", limits.TOOLS, "tools")
    for position, entry in enumerate(entries, 1):
        entry = _unwrapped(entry)
        name = nodes.as_text(nodes.child(entry, "name"))
        # Any other name is free text, so the finding gives the tool's position.
        label = name if is_tool_name(name) else f"tool-{position}"
        conflicts = package.merger.conflicts
        try:
            record = package.merger.merge(nodes.mapping(entry, "tool"), label)
            package.own.add(name)
            if package.merger.conflicts != conflicts:
                continue
            tool = build(package, record, label, implemented)
            if package.merger.conflicts == conflicts:
                package.tools.append(tool)
        except Unreadable as error:
            package.halt(error, label, entry)


def build(package: Package, record: Record, label: str, implemented: bool) -> ToolRecord:
    fields = dict(record.fields)
    name = _name(fields.pop("name", record))
    description = fields.pop("description", None)
    parameters = fields.pop("parameters", None)
    function = None
    if implemented:
        header.declarations(package, record)
        actions.read(package, record)
        function = _resolve(package, fields.pop("handler", None), record)
        description = description or nodes.string(function.description, function.file, function.line)
        for field in fields:
            if field not in _KNOWN:
                package.observe("unknown-key", Node(record.file, record.lines[field]), field, tool=label)
    if function and not parameters:
        schema, source = schemas.derived(function)
    else:
        parameters = parameters or Mapping(record.file, record.line)
        schema, source = schemas.read(package, parameters, fields.get("required"), label)
    given = fields.get("default_args")
    defaults = nodes.plain(nodes.mapping(given, "default_args")) if given else {}
    handler = function.handler if function else None
    return ToolRecord(name, description, schema, source, handler, defaults, fields, record.sources)


def from_function(package: Package, function: Function) -> None:
    at = Node(function.file, function.line)
    description = nodes.string(function.description, at.file, at.line)
    try:
        name = _name(nodes.string(function.name, at.file, at.line))
        schema, source = schemas.derived(function)
    except Unreadable as error:
        package.halt(error, function.name if is_tool_name(function.name) else f"line-{at.line}", at)
    else:
        package.own.add(name.text)
        package.tools.append(ToolRecord(name, description, schema, source, function.handler))


def _name(node: Node) -> Scalar:
    name = nodes.as_text(node)
    if not isinstance(node, Scalar) or not is_tool_name(name):
        raise node.error("tool-name")
    if name.replace(".", "_").lower().startswith(names.UNTRUSTED):
        raise node.error("tool-name-reserved")
    return nodes.string(name, node.file, node.line)


def _resolve(package: Package, handler: Node | None, at: Node) -> Function:
    if handler is None:
        raise at.error("no-handler")
    try:
        return package.python().resolve(nodes.as_text(nodes.scalar(handler, "handler")))
    except Unreadable as error:
        if error.observation.line is None:
            raise handler.error(error.observation.code, *error.observation.names) from None
        raise


def _named(name: str, line: int, entry: Node) -> Node:
    if nodes.is_null(entry) or isinstance(entry, Mapping):
        return _joined(nodes.located({"name": name}, entry.file, line), entry)
    return entry


def _unwrapped(entry: Node) -> Node:
    """OpenAI's chat API wraps a tool in `function`. A key both inside and outside counts as repeated."""
    inner = nodes.child(entry, "function")
    if not isinstance(entry, Mapping) or not isinstance(inner, Mapping):
        return entry
    outer = Mapping(entry.file, entry.line, dict(entry.fields), entry.lines, entry.earlier)
    if not any(key == "function" for key, _, _ in entry.earlier):
        del outer.fields["function"]
    return _joined(outer, inner)


def _joined(*parts: Node) -> Mapping:
    whole = Mapping(parts[0].file, parts[0].line)
    for part in parts:
        if isinstance(part, Mapping):
            whole.earlier += part.earlier
            for key, value in part.fields.items():
                whole.put(key, part.lines[key], value)
    return whole
