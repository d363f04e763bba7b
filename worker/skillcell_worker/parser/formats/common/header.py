"""The fields at the top of a manifest: name, description, declarations and permissions."""

import re
from collections.abc import Collection, Iterator

from skillcell_protocol import limits
from skillcell_protocol.rules.text import is_identifier
from skillcell_worker.failure import Unreadable
from skillcell_worker.parser.aliases import Record
from skillcell_worker.parser.documents import nodes
from skillcell_worker.parser.documents.nodes import Mapping, Node, Scalar
from skillcell_worker.parser.formats.common import actions
from skillcell_worker.parser.package import Package

_KNOWN = frozenset(
    {
        *("$schema", "version", "license", "author", "authors", "homepage", "repository", "keywords", "tags"),
        *("title", "metadata", "compatibility", "preamble", "instructions", "examples", "preconditions"),
        *("error_hints", "when_to_use", "requires", "allowed-tools", "provides", "hooks", "mcpServers"),
    }
)
# The keys of a `requires` mapping that list tools, and those that list other things.
_TOOL_KINDS = ("tools", "tool", "mcp", "mcp_tools")
_OTHER_KINDS = ("bins", "anyBins", "env", "config", "skills", "packages", "python", "node", "os")
_LISTS = ("read", "write", "network", "env")
_FLAGS = ("full_python", "exec")
_TOKEN = re.compile(r"[()]|[^\s,()]+")


def read(package: Package, record: Record, known: Collection[str] | None = ()) -> None:
    """Take every field that is left in `record`. With `known` as None, no key is remarked on."""
    declarations(package, record)
    actions.read(package, record)
    for field, value in record.fields.items():
        if field == "name" and package.name is None:
            package.name = nodes.scalar(value, field)
        elif field == "description" and package.description is None:
            package.description = value
        elif field == "permissions" and _permissions(package, value):
            pass
        else:
            package.note(field, value)
            if known is not None and field not in (*known, "name", "description") and field not in _KNOWN:
                package.observe("unknown-key", Node(value.file, record.lines[field]), record.sources[field])
        package.sources.setdefault(field, record.sources[field])


def declarations(package: Package, record: Record) -> None:
    # A format that defines tools takes `tools` out first. In front matter, it lists those in use.
    for field in ("requires", "allowed-tools", "tools"):
        if field in record.fields:
            declare(package, record.fields[field], field)
    if "provides" in record.fields:
        package.own.update(name for name, _ in _names(record.fields["provides"]))


def declare(package: Package, value: Node, field: str) -> None:
    for written, at in _names(value):
        # `mcp__github__*` and `mcp__github` both mean that server's tools.
        name = written.removesuffix("__*")
        if not is_identifier(name):
            package.observe("odd-declaration", at, field)
        elif name not in package.declared:
            if len(package.declared) == limits.TOOLS:
                raise at.error("too-many", limits.TOOLS, "declarations")
            package.declared[name] = at


def _names(value: Node) -> Iterator[tuple[str, Node]]:
    # YAML cuts `[Bash(a, b)]` at the comma, so a bracket may close in a later item.
    depth = 0
    for item in nodes.listed(value):
        if isinstance(item, Scalar):
            for token in _TOKEN.findall(nodes.as_text(item)):
                if token in "()":
                    depth = max(0, depth + (1 if token == "(" else -1))
                elif not depth:
                    yield token.strip("\"'`[]"), item
        elif named := nodes.child(item, "name"):
            yield from _names(named)
        elif isinstance(item, Mapping):
            for key, held in item.fields.items():
                if key in _TOOL_KINDS:
                    yield from _names(held)
                elif key not in _OTHER_KINDS and isinstance(held, Scalar):
                    yield key.partition("(")[0], held
        else:
            yield from _names(item)


def _permissions(package: Package, value: Node) -> bool:
    """False where they are in another host's terms, as they may be outside a native manifest."""
    try:
        flags, lists = _asked(package.merger.merge(nodes.mapping(value, "permissions")))
    except Unreadable:
        if package.format == "native" and value.file == package.manifest and nodes.listed(value):
            raise
        return False
    package.flags.update(flags)
    for field, items in lists.items():
        package.permissions.setdefault(field, []).extend(items)
    return True


def _asked(record: Record) -> tuple[list[str], dict[str, list[Scalar]]]:
    flags = []
    lists = {}
    for field, held in record.fields.items():
        if field in _FLAGS:
            flags += [field] if nodes.flag(held, field) else []
        elif field not in _LISTS:
            raise held.error("unknown-permission", field)
        elif nodes.plain(held) is True:
            raise held.error("permission-unbounded", field)
        elif nodes.plain(held):
            lists[field] = [nodes.scalar(item, field) for item in nodes.listed(held)]
    return flags, lists
