"""An MCP server as `skillcell add` packs it: how it starts, what it listed, and any files of its bundle."""

import json
import shlex

import msgspec
from msgspec.structs import replace

from skillcell_protocol import wire
from skillcell_protocol.messages.package import Description, Files, Prose
from skillcell_protocol.messages.servers import LAUNCH_FILE, TOOLS_FILE, Launch
from skillcell_protocol.rules import text
from skillcell_worker.parser import documents
from skillcell_worker.parser.documents import nodes
from skillcell_worker.parser.documents.nodes import Node, Sequence
from skillcell_worker.parser.formats.common import header, tools
from skillcell_worker.parser.package import Package
from skillcell_worker.relay import listing

RANK = 0

# These are for a client program. They are checked and reviewed, and would only cost a model its room.
_NOT_FOR_A_MODEL = ("output_schema", "execution", "icons", "_meta")
_VERSION_KEYS = {"wheels": ("requirement",), "node_packages": ("name", "version")}


def read(package: Package) -> None:
    if LAUNCH_FILE not in package.files:
        return
    package.claim("mcp-bundle", LAUNCH_FILE)
    # Its other files are the server's code: no other format reads them, and none is served as text.
    package.files = {path: package.files[path] for path in (LAUNCH_FILE, TOOLS_FILE) if path in package.files}
    package.merger.dropped.add(TOOLS_FILE)
    document = nodes.mapping(package.parse(LAUNCH_FILE), "manifest")
    launch = _launch(document)
    record = package.merger.merge(document)
    command = record.fields["command"]
    record.fields["command"] = nodes.string(shlex.join(launch.command), command.file, command.line)
    package.observe("server-starts", command)
    if runtime := record.fields.get("runtime"):
        record.fields["runtime"] = nodes.string("\n".join(_versions(runtime)), runtime.file, runtime.line)
    header.read(package, record, known=None)
    if TOOLS_FILE in package.files:
        _read_tools(package)
    else:
        package.observe("server-untried", document)


def _launch(document: Node) -> Launch:
    try:
        return msgspec.convert(nodes.plain(document), Launch)
    except msgspec.ValidationError:
        raise document.error("server-launch") from None


def _versions(runtime: Node) -> list[str]:
    return [
        "@".join(str(nodes.plain(nodes.child(each, key) or each)) for key in keys)
        for field, keys in _VERSION_KEYS.items()
        for each in nodes.listed(nodes.child(runtime, field))
    ]


def _read_tools(package: Package) -> None:
    document = package.parse(TOOLS_FILE)
    entries = nodes.child(document, "tools")
    if not isinstance(entries, Sequence):
        raise document.error("no-tools")
    tools.read(package, entries, implemented=False)
    for field in _NOT_FOR_A_MODEL:
        if held := {tool.name.text: tool.notes.pop(field) for tool in package.tools if field in tool.notes}:
            package.note(field, nodes.located(held, TOOLS_FILE, entries.line))
    package.tools = [replace(tool, handler=f"server:{tool.name.text}") for tool in package.tools]


def prepared(files: Files, description: Description, prose: Prose) -> tuple[Launch | None, bytes]:
    """How the server starts, and what a relay binds. The list that it expects includes halted tools."""
    if LAUNCH_FILE not in files:
        return None, b""
    launch = _launch(documents.parse(files[LAUNCH_FILE], LAUNCH_FILE, []))
    if not description.tools:
        return launch, b""
    approved = listing.fingerprint(json.loads(text.decode(files[TOOLS_FILE]))["tools"])
    rows = [(tool.name, tool.handler, prose.tools[tool.name].parameters) for tool in description.tools]
    return launch, wire.packer()((approved, rows))
