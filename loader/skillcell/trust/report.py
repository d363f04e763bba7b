"""What an inspection says of a package. It holds none of the package's free text."""

import shlex
from collections.abc import Iterable
from typing import Any, Literal

from msgspec import Struct, to_builtins

from skillcell.base import errors
from skillcell.base.finding import Finding
from skillcell.base.terminal import one_line
from skillcell_protocol.messages.package import Capability

Verdict = Literal["admissible", "partial", "refused"]

_ERRORS = {
    "signature": errors.SignatureError,
    "closure": errors.SkillInjectionError,
    "hidden-text": errors.SkillInjectionError,
    "strict": errors.SkillInjectionError,
    "alias": errors.ManifestAliasDivergence,
    "binding": errors.ManifestBindingDriftError,
    "name": errors.ManifestBindingDriftError,
}
_SHOWN = 10


class Report(Struct, frozen=True):
    source: str
    format: str
    digest: str | None
    """None if the package's files cannot be read."""
    verdict: Verdict
    descriptor: dict[str, Any]
    findings: list[Finding]
    aliases: str = "not-applicable"
    """What the check of aliases found: not-applicable, merged or diverged."""
    capabilities: list[Capability] | None = None

    @property
    def command(self) -> str | None:
        """The one command that would admit a refused or partial package, if there is one."""
        return admitting_command(self.source, self.findings)

    def to_dict(self) -> dict[str, Any]:
        extras = {"command": self.command, "capabilities": to_builtins(self.capabilities)}
        return {
            "source": self.source,
            "format": self.format,
            "digest": self.digest,
            "verdict": self.verdict,
            "descriptor": self.descriptor,
            "findings": [finding.to_dict() for finding in self.findings],
            "aliases": self.aliases,
            **{key: value for key, value in extras.items() if value is not None},
        }


def shell_word(source: str) -> str:
    return shlex.quote(one_line(f"./{source}" if source.startswith("-") else source))


def approve_command(source: str, flags: Iterable[str] = ()) -> str:
    return " ".join(["skillcell approve", shell_word(source), *flags])


def admitting_command(source: str, findings: Iterable[Finding]) -> str | None:
    faults = [finding for finding in findings if finding.severity == "error"]
    flags = dict.fromkeys(finding.flag for finding in faults if finding.flag)
    if not flags or not all(finding.flag or finding.halts_tool for finding in faults):
        return None
    return approve_command(source, flags)


def refusal(source: str, findings: Iterable[Finding]) -> errors.SkillcellError:
    """The error of the gravest finding, with every error in its message."""
    faults = sorted((each for each in findings if each.severity == "error"), key=_gravity)
    lines = [f"{one_line(source)} is refused.", *(f"  {finding}" for finding in faults[:_SHOWN])]
    if len(faults) > _SHOWN:
        lines.append(f"  and {len(faults) - _SHOWN} more: see `skillcell inspect`")
    if command := admitting_command(source, faults):
        lines.append(f"If you have read it and accept that: {command}")
    error = _ERRORS.get(faults[0].rule, errors.ManifestError)("\n".join(lines))
    error.findings = tuple(faults)
    return error


def _gravity(finding: Finding) -> tuple[bool, int]:
    return finding.halts_tool, [*_ERRORS, finding.rule].index(finding.rule)
