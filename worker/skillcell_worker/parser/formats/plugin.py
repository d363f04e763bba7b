"""A plugin or a marketplace, with its hooks, servers, commands, agents and skills."""

import re

from skillcell_protocol.rules.names import PLUGIN_FOLDER
from skillcell_worker.failure import Unreadable
from skillcell_worker.parser.documents.nodes import Mapping, Node, Scalar, listed, mapping, string
from skillcell_worker.parser.formats.common import actions, header, markdown
from skillcell_worker.parser.package import ActionKind, Package

RANK = 40

# A plugin for several hosts has one manifest for each. They are no rivals: all are read.
_NAMES = ("plugin.json", "marketplace.json")
_MANIFEST = re.compile(rf"(?:(?:{PLUGIN_FOLDER})/)?(?:plugin|marketplace)\.json")
_ACTING: dict[str, ActionKind] = {
    "hooks/hooks.json": "hook",
    "hooks.json": "hook",
    ".mcp.json": "server",
    "mcp.json": "server",
    ".lsp.json": "server",
}
_COMPONENTS = ("commands", "agents", "skills")


def read(package: Package) -> None:
    manifests = [path for path in package.files if path.endswith(_NAMES) and _MANIFEST.fullmatch(path)]
    if not manifests and _ACTING.keys().isdisjoint(package.files):
        return
    places = set(_COMPONENTS)
    for path in sorted(manifests, key=_precedence):
        package.claim("plugin", path)
        record = package.merger.merge(mapping(package.parse(path), "manifest"))
        header.read(package, record, known=None)
        for field in _COMPONENTS:
            named = listed(record.fields.get(field))
            places.update(actions.inside(each) for each in named if isinstance(each, Scalar))
        for entry in listed(record.fields.get("plugins")):
            if isinstance(entry, Mapping):
                actions.read(package, package.merger.merge(entry))
    for path, kind in _ACTING.items():
        if path in package.files:
            package.claim("plugin", path)
            actions.from_file(package, path, kind)
    for path in package.files:
        if path not in package.front_matter and _is_component(path, places):
            _read_component(package, path)


def _precedence(path: str) -> tuple[bool, bool, bool, str]:
    """The first manifest gives the name."""
    return path.endswith("marketplace.json"), not path.startswith(".claude-plugin/"), "/" in path, path


def _is_component(path: str, places: set[str]) -> bool:
    parts = path.split("/")
    name = parts[-1].lower()
    if not name.endswith(".md") or ("skills" in parts[:-1] and name != "skill.md"):
        return False
    return any("/".join(parts[:end]) in places for end in range(1, len(parts) + 1))


def _read_component(package: Package, path: str) -> None:
    """A command, agent or skill. Its whole text is checked later, as a file."""
    try:
        record, _, body = markdown.split(package, path)
    except Unreadable as error:
        if error.observation.code != "empty-file":
            package.observe("unread-component", Node(path, error.observation.line or 1))
        actions.inline_shell(package, string(package.files[path].decode(errors="replace"), path, 1))
        return
    header.declarations(package, record)
    if "description" in record.fields:
        package.note(path, record.fields["description"])
    actions.read(package, record)
    actions.inline_shell(package, body)
