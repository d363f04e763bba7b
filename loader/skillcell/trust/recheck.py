"""What a cell said of a package, after the host has checked it again. No I/O."""

from typing import Any

from msgspec import Struct

from skillcell.base.finding import Finding
from skillcell.trust.report import Verdict
from skillcell_protocol import wire
from skillcell_protocol.messages.package import Context, Description, Prose
from skillcell_protocol.phases import RemoteProtocolError
from skillcell_protocol.rules import names
from skillcell_protocol.rules.strip import strip_schema


class Examination(Struct, frozen=True, array_like=True, gc=False):
    """The bulky parts stay packed, so that a load pays only for what it uses."""

    format: str
    verdict: Verdict
    findings: tuple[Finding, ...]
    name: str | None = None
    tools: dict[str, str | None] = {}
    """Each admitted tool's own name, and its implementation hash."""
    requires: tuple[str, ...] = ()
    has_instructions: bool = False
    aliases: str = "not-applicable"
    packed_schemas: bytes = b"\x80"
    packed_prose: bytes = b"\x80"
    program: bytes = b""
    """What a cell binds. The host never looks inside."""
    packed_launch: bytes = b""
    """How an MCP server starts. Empty for any other package."""

    def prose(self) -> Prose:
        prose: Prose = wire.shaped(wire.unpack_trusted(self.packed_prose), Prose)
        return prose

    def descriptor(self, package: str | None, exposed: dict[str, str]) -> dict[str, Any]:
        schemas = wire.unpack_trusted(self.packed_schemas)
        tools = [
            {"name": exposed[tool], "parameters": schemas[tool], "implementation": implementation}
            for tool, implementation in self.tools.items()
        ]
        return {"name": package, "requires": list(self.requires), "tools": tools}


def refused(finding: Finding) -> Examination:
    return Examination("unknown", "refused", (finding,))


def recheck(description: Description, digest: str, context: Context) -> Examination:
    """Take nothing on the cell's word that the host can work out. Raises RemoteProtocolError."""
    findings = tuple(map(Finding.of, description.observations))
    faults = [finding for finding in findings if finding.severity == "error"]
    halted = {finding.tool for finding in faults}
    tools = [tool for tool in description.tools if tool.name not in halted or _refuses(faults)]
    own_name = context.name or description.name
    name = own_name and names.package_name(own_name, context.prefix)
    usable = bool(tools) or description.has_instructions
    verdict: Verdict = (
        "admissible" if not faults else "partial" if usable and not _refuses(faults) else "refused"
    )
    if name is None and verdict != "refused":
        raise RemoteProtocolError("a name that no package can have")
    if len({names.trusted_name(tool.name) for tool in tools}) != len(tools):
        raise RemoteProtocolError("two tools of one name")
    for tool in tools:
        if tool.implementation != (tool.handler and names.implementation(digest, tool.handler)):
            raise RemoteProtocolError("an implementation hash that is not of these bytes")
    return Examination(
        description.format,
        verdict,
        findings,
        name,
        {tool.name: tool.implementation or None for tool in tools} if name else {},
        description.requires,
        description.has_instructions,
        description.aliases,
        wire.packer()({tool.name: strip_schema(tool.parameters) for tool in tools}),
    )


def recheck_prose(prose: Prose, examination: Examination, files: dict[str, bytes]) -> bytes:
    if not (prose.tools.keys() >= examination.tools.keys() and files.keys() >= set(prose.readable)):
        raise RemoteProtocolError("prose of another package")
    packed: bytes = wire.packer()(prose)
    return packed


def _refuses(faults: list[Finding]) -> bool:
    return not all(finding.halts_tool for finding in faults)
