"""Reports for a program, and reviews for a person."""

from typing import Any

from msgspec import Struct, to_builtins
from msgspec.structs import replace

from skillcell.admission.admitter import Admitter, finding_of
from skillcell.admission.examiner import Examiner
from skillcell.base.errors import SignatureError
from skillcell.base.finding import Finding
from skillcell.base.places import StrPath
from skillcell.base.terminal import one_line
from skillcell.state import snapshots
from skillcell.state.lock import approval_at
from skillcell.state.snapshots import UnreadablePackage
from skillcell.trust import recheck
from skillcell.trust.approvals import Approval
from skillcell.trust.gate import Standing
from skillcell.trust.report import Report
from skillcell.trust.snapshot import Snapshot
from skillcell_protocol.messages.package import Capability, Prose
from skillcell_protocol.messages.signatures import SIGNATURE
from skillcell_protocol.rules.text import inert


class Review(Struct, frozen=True):
    """A report, with the package's own text. That text is unfenced: it is for a person, never a model."""

    report: Report
    prose: Prose = Prose()
    snapshot: Snapshot | None = None
    standing: Standing = "quarantined"
    """By the lock."""
    previous: Approval | None = None
    """What the lock holds for these bytes, or else for this source."""
    exposed: dict[str, str] = {}
    capabilities: tuple[Capability, ...] = ()
    signers: tuple[str, ...] = ()

    def to_dict(self) -> dict[str, Any]:
        prose = to_builtins(self.prose)
        prose["tools"] = {
            self.exposed[name]: tool for name, tool in prose["tools"].items() if name in self.exposed
        }
        return self.report.to_dict() | {"standing": self.standing, "signers": self.signers, "prose": prose}


class Inspector:
    def __init__(self, admitter: Admitter, examiner: Examiner) -> None:
        self._admitter = admitter
        self._examiner = examiner

    def review(
        self, source: StrPath, prose: bool = True, capabilities: bool = True, **choices: Any
    ) -> Review:
        """`choices` are fields of the Context, as an approval that is being considered would set them."""
        self._examiner.nudge()
        snapshot = None
        try:
            snapshot = self._examiner.snapshot(snapshots.locate(source))
            return self._review(str(source), snapshot, prose, capabilities, choices)
        except UnreadablePackage as error:
            refused = recheck.refused(finding_of(error))
            digest, descriptor = snapshot.digest if snapshot else None, refused.descriptor(None, {})
            return Review(
                Report(str(source), refused.format, digest, "refused", descriptor, [*refused.findings])
            )

    def _review(
        self, source: str, snapshot: Snapshot, prose: bool, capabilities: bool, choices: dict[str, Any]
    ) -> Review:
        gate = self._admitter.gate()
        findings = []
        try:
            signers = self._examiner.signers(snapshot)
        except SignatureError as error:
            signers = ()
            message = str(error).removeprefix(f"{one_line(snapshot.source)}: ")
            findings.append(Finding("signature", "error", message, file=SIGNATURE))
        approval = self._admitter.approval(gate, snapshot)
        if approval and not choices:
            context = gate.context_of(approval)
        else:
            vouched = {"allow_tools": [tool for key in signers for tool in key.tools]}
            context = self._admitter.context(gate, snapshot, **vouched | choices)
        with self._examiner.reading(snapshot, context) as reading:
            examination = reading.with_prose() if prose else reading.examination
            found = reading.capabilities() if capabilities else ()
        standing = gate.standing(snapshot, approval)
        prefix = approval.prefix if approval else context.prefix
        name, exposed = gate.expose(examination.name or "", prefix, examination, standing == "trusted")
        report = Report(
            source,
            examination.format,
            snapshot.digest,
            "refused" if findings else examination.verdict,
            examination.descriptor(examination.name and name, exposed),
            [*findings, *examination.findings],
            examination.aliases,
            [made_inert(each) for each in found] if capabilities else None,
        )
        if not prose:
            return Review(report)
        previous = approval or approval_at(gate.approvals, snapshot.source)
        keys = tuple(key.key for key in signers)
        return Review(report, examination.prose(), snapshot, standing, previous, exposed, found, keys)


def made_inert(capability: Capability) -> Capability:
    value = ":".join(map(inert, capability.value.split(":", 1)))
    return replace(capability, value=value, file=inert(capability.file))
