"""A head start for a load: a cell binds what the lock expects while the host reads what is there.

Only bytecode of an approved digest is sent, and only to a sealed cell, where it can affect nothing.
The cell is kept only if the snapshot turns out to have that digest, and the gate admits it.
"""

from itertools import islice

from msgspec import Struct

from skillcell import snapshot as snapshots
from skillcell.cell import Cell
from skillcell.core import Core, load_entry
from skillcell.errors import CellError, SkillcellError
from skillcell.examination import Examination
from skillcell.gate import Admission, Gate
from skillcell.lock import Approval
from skillcell.snapshot import Snapshot
from skillcell_protocol import limits

_AHEAD_PACKAGES = 1000
_AHEAD_BYTES = 4 * limits.MIB


class Expected(Struct, frozen=True, gc=False):
    """What one gate makes of an approved source that is unchanged, unsigned and under no trusted root."""

    gate: Gate
    snapshot: Snapshot | None
    """None if the cache does not hold the approved files."""
    examination: Examination
    admission: Admission
    log_entry: bytes

    @property
    def size(self) -> int:
        files = self.snapshot.files.values() if self.snapshot else ()
        return sum(map(len, (self.examination.program, self.examination.packed_prose, *files)))


class HeadStarts:
    def __init__(self, core: Core) -> None:
        self._core = core
        self._ahead: dict[str, Expected] = {}
        """By source. An entry counts only for the reading of the lock that it was made from."""

    def read_ahead(self) -> None:
        """Fetch cache entries for the lock's packages. For when the host would only be waiting."""
        gate, room = self._core.gate(), _AHEAD_BYTES
        for approval in islice(filter(_is_sealed, gate.approvals.by_name.values()), _AHEAD_PACKAGES):
            if expected := self._expect(gate, approval):
                room -= expected.size
                if room < 0:
                    return
                self._ahead[approval.source] = expected

    def begin(self, gate: Gate, approval: Approval) -> tuple[Expected | None, Cell | None]:
        """What `approval` comes to by the cache, and a cell that has been sent its `bind`."""
        pools, expected = self._core.pools, self._ahead.get(approval.source)
        if expected is None or expected.gate is not gate:
            if not _is_sealed(approval):
                return None, None
            pools.nudge("runner")
            if (expected := self._expect(gate, approval)) is None:
                return None, None
        if cell := pools.at_hand("runner"):
            try:
                cell.post("bind", (expected.examination.program,))
            except CellError:
                return expected, None  # The load will get another in the usual way.
        return expected, cell

    def _expect(self, gate: Gate, approval: Approval) -> Expected | None:
        source = approval.source
        if gate.approval(source, approval.digest) is not approval:
            return None
        entry = self._core.examiner.cached(approval.digest, gate.context_of(approval))
        if entry is None or not entry.examination.program:
            return None
        try:
            admission = gate.admit(source, "", entry.examination, approval)
        except SkillcellError:
            return None  # The load will say why.
        snapshot = snapshots.of(source, entry.files)
        known = snapshot if snapshot.digest == approval.digest and snapshot.signature is None else None
        return Expected(gate, known, entry.examination, admission, load_entry(source, admission))


def _is_sealed(approval: Approval) -> bool:
    return bool(approval.tools) and not approval.jailed
