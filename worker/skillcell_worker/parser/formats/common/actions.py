"""What another host would run by itself: hooks, servers and inline shell. It is listed, and never run."""

import posixpath
import re
import shlex

from skillcell_worker.parser.aliases import Record
from skillcell_worker.parser.documents.nodes import Mapping, Node, Scalar, as_text, child, listed, string
from skillcell_worker.parser.package import ActionKind, Package

_FIELDS: dict[str, ActionKind] = {"hooks": "hook", "mcpServers": "server", "lspServers": "server"}
_COMMANDS = ("command", "bash", "powershell", "url", "prompt")
_INLINE_SHELL = re.compile(r"(?<!\S)!`([^`]+)`|```![ \t]*+\n?((?:[^`]++|`(?!``))*+)")
_ROOT = "${CLAUDE_PLUGIN_ROOT}/"


def read(package: Package, record: Record) -> None:
    for field, kind in _FIELDS.items():
        for item in listed(record.fields.get(field)):
            path = inside(item) if isinstance(item, Scalar) else None
            if path in package.files and path.endswith(".json"):
                from_file(package, path, kind)
            else:
                commands(package, item, kind)


def inside(path: Node) -> str:
    """A path from a manifest, as the snapshot would spell it."""
    return posixpath.normpath(as_text(path).removeprefix(_ROOT))


def from_file(package: Package, path: str, kind: ActionKind) -> None:
    if path not in package.documents:
        document = package.parse(path)
        package.merger.repeats(document, None)
        package.note(path, document)
        commands(package, child(document, "hooks") or child(document, "mcpServers") or document, kind)


def commands(package: Package, node: Node, kind: ActionKind) -> None:
    """Hosts nest these in many ways. Where none is recognised, the whole value is the action."""
    before = len(package.actions)
    _search(package, node, kind)
    if len(package.actions) == before and as_text(node) not in ("", "[]"):
        package.act(kind, node)


def _search(package: Package, node: Node, kind: ActionKind) -> None:
    if isinstance(node, Mapping):
        for key, value in node.fields.items():
            if key in _COMMANDS and not isinstance(value, Mapping):
                arguments = listed(node.fields.get("args")) if key == "command" else []
                words = [*map(as_text, listed(value)), *(shlex.quote(as_text(each)) for each in arguments)]
                package.act(kind, string(" ".join(words), value.file, value.line))
            elif key != "env":
                _search(package, value, kind)
    elif not isinstance(node, Scalar):
        for item in listed(node):
            _search(package, item, kind)


def inline_shell(package: Package, body: Scalar) -> None:
    if "!`" not in body.text and "`!" not in body.text:
        return
    line, counted = body.line, 0
    for match in _INLINE_SHELL.finditer(body.text):
        line += body.text.count("\n", counted, match.start())
        counted = match.start()
        package.act("inline-shell", string(match[1] or match[2], body.file, line))
