"""The way from a path to an admission."""

import os
import sys
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from typing import Any

from skillcell.admission.examiner import Examiner, Reading
from skillcell.base import installation
from skillcell.base.errors import SkillcellError, StateError
from skillcell.base.finding import Finding
from skillcell.base.places import StrPath, place, real_path
from skillcell.state import snapshots
from skillcell.state.audit import Audit
from skillcell.state.lock import Lock, approval_at, canonical
from skillcell.state.snapshots import UnreadablePackage
from skillcell.trust.approvals import Approval, Approvals
from skillcell.trust.gate import Admission, Gate, Protected
from skillcell.trust.grants import Grants
from skillcell.trust.pin import Pin
from skillcell.trust.policy import Policy, TrustedKey
from skillcell.trust.recheck import Examination
from skillcell.trust.report import refusal
from skillcell.trust.snapshot import Snapshot
from skillcell_protocol.messages.package import Context
from skillcell_protocol.rules.paths import links_along

_SYSTEM = ("/usr", "/bin", "/sbin", "/lib", "/lib64", "/etc")


class Admitter:
    def __init__(self, policy: Policy, lock: Lock, audit: Audit, cache: str, examiner: Examiner) -> None:
        self._policy = policy
        self._lock = lock
        self._audit = audit
        self._examiner = examiner
        # The operator's own files count even where this loader uses others.
        state = [policy.file or place("policy"), lock.path, audit.path, cache]
        state += map(place, ("policy", "lock", "audit", "cache", "folders"))
        code = [*installation.OWN_CODE, *installation.SEARCH_PATH, sys.prefix, sys.base_prefix, *_SYSTEM]
        self.protected = Protected(_spellings(state), _spellings(code))
        self._gate: Gate | None = None

    def gate(self) -> Gate:
        """The gate for the lock as it is now."""
        approvals, gate = self._lock.read(), self._gate
        if gate is None or gate.approvals is not approvals:
            packages = approvals.by_name.values() if self._policy.trusted_roots else ()
            real_paths = {approval.name: os.path.realpath(approval.source) for approval in packages}
            gate = self._gate = Gate(self._policy, approvals, self.protected, real_paths)
        return gate

    def is_current(self, approvals: Approvals | None) -> bool:
        """Whether the lock is still that reading of it. This costs one `stat`."""
        return approvals is not None and self._lock.unchanged() is approvals

    def admit(self, source: str, examined: tuple[Approval, Examination] | None = None) -> Pin:
        """Decide afresh whether what is at `source` may load. `examined` spares a look at the cache."""
        gate, snapshot = self.gate(), self._examiner.snapshot(source)
        return Pin(snapshot, *self._decide(gate, snapshot, examined), gate.approvals)

    def _decide(
        self, gate: Gate, snapshot: Snapshot, examined: tuple[Approval, Examination] | None
    ) -> tuple[Examination, Admission]:
        source = snapshot.source
        signers = self._examiner.signers(snapshot)
        if approval := self.approval(gate, snapshot):
            if examined and examined[0] is approval:
                examination = examined[1]
            else:
                examination = self._examiner.prepared(snapshot, gate.context_of(approval))
            return examination, gate.admit(source, snapshot.real_path, examination, approval)
        failure: SkillcellError | None = None
        for key in signers:
            try:
                return self._vouched(gate, snapshot, key)
            except SkillcellError as error:
                failure = error
        if failure:
            raise failure
        with self.reading(snapshot) as reading:
            gate.require_clean(source, reading.examination)
        raise gate.quarantined(snapshot, canonical(source))

    def approval(self, gate: Gate, snapshot: Snapshot) -> Approval | None:
        approval = gate.approval(snapshot.source, snapshot.digest)
        if approval and approval.source != snapshot.source:
            return gate.approval(canonical(snapshot.source), snapshot.digest)
        return approval

    def context(self, gate: Gate, snapshot: Snapshot, **choices: Any) -> Context:
        """For bytes that are not yet approved. Of an earlier approval, only the name carries over."""
        approvals = gate.approvals
        old = approval_at(approvals, snapshot.source)
        naming: dict[str, Any] = {"name": old.alias, "prefix": old.prefix} if old else {}
        held = old or approvals.by_digest.get(snapshot.digest)
        return gate.context(snapshot.source, held.name if held else None, **naming | choices)

    def reading(self, snapshot: Snapshot, **choices: Any) -> AbstractContextManager[Reading]:
        """Of bytes that are not yet approved. `choices` are fields of the Context."""
        return self._examiner.reading(snapshot, self.context(self.gate(), snapshot, **choices))

    def _vouched(self, gate: Gate, snapshot: Snapshot, key: TrustedKey) -> tuple[Examination, Admission]:
        examination = self._examiner.prepared(snapshot, self.context(gate, snapshot, allow_tools=key.tools))
        source = canonical(snapshot.source)
        asks = examination.prose().permissions
        try:
            asked = Grants(**{field: getattr(asks, field) for field in Grants.__struct_fields__}).with_paths(
                real_path
            )
        except ValueError:
            raise gate.quarantined(
                snapshot, source, "it is signed, but its permissions are not valid grants"
            ) from None
        approval = gate.vouch(snapshot, source, examination, key, asked)
        return examination, gate.admit(
            snapshot.source, snapshot.real_path, examination, approval, signed=True
        )

    @contextmanager
    def refusals(self, action: str, source: StrPath) -> Iterator[str]:
        """Locate `source`, and put whatever refuses it in the audit log."""
        path = snapshots.locate(source)
        try:
            yield path
        except SkillcellError as error:
            raise self.refused(action, path, error) from None

    def refused(self, action: str, source: str, error: SkillcellError) -> SkillcellError:
        if isinstance(error, UnreadablePackage):
            error = refusal(source, [finding_of(error)])
        if not isinstance(error, StateError):
            fields = {
                "action": action,
                "source": source,
                "error": type(error).__name__,
                "message": str(error),
            }
            if action in ("call", "bind", "read"):  # A model can repeat these without end.
                self._audit.count(source, "refusal", **fields)
            else:
                self._audit.record("refusal", **fields)
        return error


def finding_of(error: UnreadablePackage) -> Finding:
    return Finding(error.rule, "error", error.cause[0].upper() + error.cause[1:], file=error.file)


def _spellings(paths: list[str]) -> list[str]:
    """Each real path, and the place of each link on the way to one, which could be pointed elsewhere."""
    paths = list(dict.fromkeys(paths))
    links = [link for path in paths for link, _ in links_along(path, os.readlink)]
    return list(dict.fromkeys([*map(os.path.realpath, paths), *links]))
