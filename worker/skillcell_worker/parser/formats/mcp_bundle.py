"""An MCP bundle: manifest.json, with the server that it starts."""

from skillcell_worker.parser.documents.nodes import child, mapping
from skillcell_worker.parser.formats.common import actions, header, tools
from skillcell_worker.parser.package import Package

RANK = 20

_VERSIONS = (b'"manifest_version"', b'"dxt_version"', b'"mcpb_version"')


def read(package: Package) -> None:
    path = "manifest.json"
    data = package.files.get(path)
    # Web applications and browser extensions have a file of this name too.
    if data is None or b'"server"' not in data:
        return
    if not any(key in data for key in _VERSIONS) and package.find("skill.md"):
        return
    package.claim("mcp-bundle", path)
    record = package.merger.merge(mapping(package.parse(path), "manifest"))
    listing = record.fields.pop("tools", None)
    header.read(package, record, known=None)
    if server := record.fields.get("server"):
        launch = child(server, "mcp_config") or child(server, "entry_point") or server
        actions.commands(package, launch, "server")
    if listing is not None:
        tools.read(package, listing, implemented=False)
