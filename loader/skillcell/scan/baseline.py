"""Findings that a team has accepted, so that only new ones fail a scan."""

import os

import msgspec
from msgspec import Struct

from skillcell.base.errors import StateError
from skillcell.base.finding import Finding
from skillcell.base.terminal import one_line
from skillcell.trust.report import Report
from skillcell_protocol.rules.text import decode

# These findings read the same whatever the command or the hidden text says.
_BY_DIGEST = ("acts", "hidden-text")


class Accepted(Struct, frozen=True, order=True, omit_defaults=True, forbid_unknown_fields=True):
    """It has no line, so that an edit elsewhere in the file does not undo it."""

    source: str
    rule: str
    message: str
    file: str = ""
    tool: str = ""
    digest: str = ""

    @classmethod
    def of(cls, report: Report, finding: Finding, folder: str) -> "Accepted":
        source = one_line(os.path.relpath(report.source, folder))
        digest = report.digest if finding.rule in _BY_DIGEST else None
        return cls(
            source, finding.rule, finding.message, finding.file or "", finding.tool or "", digest or ""
        )


class _File(Struct, forbid_unknown_fields=True):
    accepted: list[Accepted]


class Baseline:
    """Its sources are relative to its own folder, so it holds in any checkout."""

    def __init__(self, path: str, updating: bool) -> None:
        """One that is `updating` starts empty, and accepts every finding that it is shown."""
        self._path = path
        self._folder = os.path.dirname(os.path.abspath(path))
        self._updating = updating
        self._accepted = set() if updating else self._read()

    def _read(self) -> set[Accepted]:
        try:
            with open(self._path, "rb") as file:
                return set(msgspec.json.decode(decode(file.read()), type=_File).accepted)
        except (OSError, ValueError) as error:
            cause = error.strerror if isinstance(error, OSError) else error
            raise StateError(
                f"The baseline {self._path} cannot be read ({cause}). Make it with --update-baseline."
            ) from None

    def accepted(self, report: Report) -> set[Finding]:
        entries = {finding: Accepted.of(report, finding, self._folder) for finding in report.findings}
        if self._updating:
            self._accepted.update(entries.values())
        return {finding for finding, entry in entries.items() if entry in self._accepted}

    def write(self) -> None:
        with open(self._path, "wb") as file:
            file.write(msgspec.json.format(msgspec.json.encode(_File(sorted(self._accepted)))) + b"\n")
