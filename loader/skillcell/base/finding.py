"""One thing that is wrong with a package, or worth a note, in our own words."""

from typing import Any

from msgspec import Struct

from skillcell_protocol.findings import TEMPLATES, Severity
from skillcell_protocol.messages.package import Observation
from skillcell_protocol.phases import RemoteProtocolError
from skillcell_protocol.rules.text import inert


class Finding(Struct, frozen=True, array_like=True, gc=False):
    rule: str
    severity: Severity
    message: str
    tool: str | None = None
    file: str | None = None
    line: int | None = None
    halts_tool: bool = False
    """An error that stops one tool, and lets the rest load."""
    flag: str = ""
    """The `approve` flag that clears it."""

    @classmethod
    def of(cls, observation: Observation) -> "Finding":
        """Put a cell's observation into our own words."""
        names = [name if isinstance(name, int) else inert(name) for name in observation.names]
        try:
            template = TEMPLATES[observation.code]
            message, flag = template.text.format(*names), template.flag.format(*names)
        except (LookupError, ValueError):
            raise RemoteProtocolError("a finding that does not exist") from None
        tool, file = (name and inert(name) for name in (observation.tool, observation.file))
        halts = template.halts_tool and tool is not None
        return cls(template.rule, template.severity, message, tool, file, observation.line, halts, flag)

    def __str__(self) -> str:
        place = "".join(f"{part}:" for part in (self.file, self.line) if part)
        tool = f" tool {self.tool}:" if self.tool else ""
        return f"{place}{tool} {self.message} [{self.rule}]".lstrip()

    def to_dict(self) -> dict[str, Any]:
        return {key: getattr(self, key) for key in ("rule", "severity", "tool", "file", "line", "message")}
