"""One admitted package, held as the bytes that were hashed. Nothing on disk can change it."""

from functools import cached_property

from skillcell.trust.approvals import Approvals
from skillcell.trust.fence import fence
from skillcell.trust.gate import Admission, Gate
from skillcell.trust.recheck import Examination
from skillcell.trust.snapshot import Snapshot
from skillcell_protocol.messages.package import Prose


class Pin:
    def __init__(
        self, snapshot: Snapshot, examination: Examination, admission: Admission, approvals: Approvals
    ):
        self.snapshot = snapshot
        self.examination = examination
        self.admission = admission
        self.name = admission.name
        self.checked_against = approvals
        """The latest reading of the lock that still approved it."""

    @cached_property
    def prose(self) -> Prose:
        return self.examination.prose()

    def fenced(self, text: str) -> str:
        return fence(text, self.name, self.snapshot.digest)

    def revocation_reason(self, gate: Gate) -> str | None:
        """Why it may serve no longer."""
        if gate.approvals is not self.checked_against:
            if reason := gate.revocation_reason(self.admission):
                return reason
            self.checked_against = gate.approvals
        return None
