"""A head start for a load: a cell binds what the lock expects while the host reads what is there.

It halves an approved load. Only bytecode of an approved digest is sent, and only to a sealed cell, where it
can affect nothing. The cell is kept only if the source holds those bytes, and the gate admits them.
"""

import os
from collections.abc import Callable, Container
from itertools import islice
from typing import NamedTuple

from skillcell.admission.admitter import Admitter
from skillcell.admission.examiner import Examiner
from skillcell.base.errors import CellError, SkillcellError
from skillcell.cells.channel import Channel
from skillcell.cells.kind import SealedKind
from skillcell.cells.pool import Pools
from skillcell.live.dispatch import Dispatcher
from skillcell.state import snapshots
from skillcell.state.audit import draft
from skillcell.state.snapshots import OPEN, OPEN_ITSELF
from skillcell.trust.approvals import Approval
from skillcell.trust.gate import Gate
from skillcell.trust.pin import Pin
from skillcell.trust.snapshot import Snapshot
from skillcell_protocol import limits
from skillcell_protocol.messages.signatures import LEFT_OUT

_AHEAD_PACKAGES = 1000
_AHEAD_BYTES = 4 * limits.MIB

Tree = bytes | dict[str, "Tree"]
"""A file's content, or a folder's entries."""


class Admitted(NamedTuple):
    """What a load goes on with, by either path."""

    dispatcher: Dispatcher
    log_entry: bytes

    @classmethod
    def of(cls, dispatcher: Dispatcher) -> "Admitted":
        pin = dispatcher.pin
        facts = {
            "digest": pin.snapshot.digest,
            "standing": pin.admission.standing,
            "signed": pin.admission.signed,
        }
        return cls(dispatcher, draft("load", name=pin.name, source=pin.snapshot.source, **facts))


Expected = tuple[Gate, Admitted, Tree | None]
"""What one gate makes of an approval and its cache entry. It holds if the source has that tree."""


class HeadStarts:
    def __init__(
        self, admitter: Admitter, examiner: Examiner, pools: Pools, dispatcher: Callable[[Pin], Dispatcher]
    ) -> None:
        self._admitter = admitter
        self._examiner = examiner
        self._pools = pools
        self._dispatcher = dispatcher
        self._ahead: dict[str, Expected] = {}
        """By source. Each serves one load, and only if the lock has not changed meanwhile."""

    def read_ahead(self) -> None:
        """Fetch cache entries for the lock's packages. For when the host would only be waiting."""
        gate, room = self._admitter.gate(), _AHEAD_BYTES
        for approval in islice(filter(_is_sealed, gate.approvals.by_name.values()), _AHEAD_PACKAGES):
            source = approval.source
            if snapshots.locate(source) == source and (expected := self._expect(gate, approval)):
                pin = expected[1].dispatcher.pin
                parts = (pin.examination.program, pin.examination.packed_prose, *pin.snapshot.files.values())
                if (room := room - sum(map(len, parts))) < 0:
                    return
                self._ahead[source] = expected

    def admit(self, source: str, loaded: Container[str]) -> tuple[Admitted | None, Channel | None]:
        """The admission, and a cell that has been sent `bind`. With neither, the ordinary path decides."""
        if expected := self._ahead.pop(source, None):
            self._pools.nudge("runner")  # A core is slow to wake, so this comes before anything else.
        else:
            source = snapshots.locate(source)
        gate = self._admitter.gate()
        approval = gate.approvals.by_source.get(source)
        if approval is None or approval.name in loaded:
            return None, None
        if expected is None or expected[0] is not gate:
            if not _is_sealed(approval):
                return None, None
            self._pools.nudge("runner")
            if (expected := self._expect(gate, approval)) is None:
                return None, None
        _, admitted, tree = expected
        examination = admitted.dispatcher.pin.examination
        if cell := self._pools.ready_spare("runner"):
            try:
                cell.post("bind", (examination.program,))
            except CellError:
                cell = None  # The load will get another in the usual way.
        kept = False
        try:
            if not (tree and holds(source, tree)):
                admitted = Admitted.of(
                    self._dispatcher(self._admitter.admit(source, (approval, examination)))
                )
            kept = admitted.dispatcher.pin.examination is examination
            return admitted, cell if kept else None
        finally:
            if cell and not kept:
                cell.close()

    def _expect(self, gate: Gate, approval: Approval) -> Expected | None:
        source = approval.source
        if gate.approval(source, approval.digest) is not approval:
            return None
        entry = self._examiner.cached(approval.digest, gate.context_of(approval))
        if entry is None or not entry.examination.program:
            return None
        try:
            admission = gate.admit(source, "", entry.examination, approval)
            # With trusted roots, the standing depends on where the files turn out to be, so these are no use.
            snapshot = snapshots.of(source, {} if gate.policy.trusted_roots else entry.files)
            dispatcher = self._dispatcher(Pin(snapshot, entry.examination, admission, gate.approvals))
        except SkillcellError:
            return None  # The load will say why.
        if not isinstance(dispatcher.kind, SealedKind):
            return None
        return (
            gate,
            Admitted.of(dispatcher),
            _tree_of(snapshot) if snapshot.digest == approval.digest else None,
        )


def _is_sealed(approval: Approval) -> bool:
    return bool(approval.tools) and not approval.jailed


def _tree_of(snapshot: Snapshot) -> Tree:
    """For an unsigned snapshot."""
    if snapshot.files.keys() == {name := snapshot.source.rpartition("/")[2]}:
        return snapshot.files[name]
    root: dict[str, Tree] = {}
    for path, data in snapshot.files.items():
        *folders, name = path.split("/")
        folder = root
        for each in folders:
            folder = folder.setdefault(each, {})  # type: ignore[assignment]
        folder[name] = data
    return root


def holds(path: str, tree: Tree, parent: int | None = None) -> bool:
    """Read every byte at `path`, and list every folder. Equal bytes have an equal digest, so none is hashed.

    This can only confirm. At a link, an error or any other doubt it says no, and a new snapshot decides.
    """
    try:
        descriptor = os.open(path, OPEN if parent is None else OPEN_ITSELF, dir_fd=parent)
        try:
            if isinstance(tree, bytes):
                return os.pread(descriptor, len(tree) + 1, 0) == tree  # Unlike `read`, it refuses a pipe.
            missing = len(tree)
            for name in os.listdir(descriptor):
                if name in tree and holds(name, tree[name], descriptor):
                    missing -= 1
                elif name not in LEFT_OUT:
                    return False
            return not missing
        finally:
            os.close(descriptor)
    except OSError:
        return False
