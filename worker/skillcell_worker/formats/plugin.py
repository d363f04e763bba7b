"""A plugin or a marketplace, with its hooks, servers, commands, agents and skills."""

from skillcell_worker.documents.nodes import Mapping, Node, Scalar, listed, mapping, string
from skillcell_worker.failure import Unreadable
from skillcell_worker.formats.common import actions, header, markdown
from skillcell_worker.package import ActionKind, Package

RANK = 40

# A plugin for several hosts has one manifest for each. They are no rivals: all are read.
_FOLDERS = (".claude-plugin/", "", ".codex-plugin/", ".cursor-plugin/", ".github/plugin/", ".plugin/")
_MANIFESTS = [folder + name for name in ("plugin.json", "marketplace.json") for folder in _FOLDERS]
_ACTING: dict[str, ActionKind] = {
    "hooks/hooks.json": "hook",
    "hooks.json": "hook",
    ".mcp.json": "server",
    "mcp.json": "server",
    ".lsp.json": "server",
}
_ALL = frozenset({*_MANIFESTS, *_ACTING})
_COMPONENTS = ("commands", "agents", "skills")


def read(package: Package) -> None:
    if _ALL.isdisjoint(package.files):
        return
    places = set(_COMPONENTS)
    for path in filter(package.files.__contains__, _MANIFESTS):
        package.claim("plugin", path)
        record = package.merger.merge(mapping(package.parse(path), "manifest"))
        header.read(package, record, known=None)
        for field in _COMPONENTS:
            places.update(
                actions.inside(each) for each in listed(record.fields.get(field)) if isinstance(each, Scalar)
            )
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
