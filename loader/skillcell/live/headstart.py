"""A head start for a load: a cell binds what the lock expects while the host reads what is there.

Only bytecode of an approved digest is sent, and only to a sealed cell, where it can affect nothing.
The cell is kept only if the source turns out to hold those bytes, and the gate admits them.
"""

import os
from itertools import islice

from msgspec import Struct

from skillcell.admission.admitter import Core, load_entry
from skillcell.base.errors import CellError, SkillcellError
from skillcell.base.places import StrPath
from skillcell.cells.channel import Cell
from skillcell.cells.slots import LiveCells
from skillcell.live.pin import Pin
from skillcell.state import snapshots
from skillcell.trust.approvals import Approval
from skillcell.trust.gate import Gate
from skillcell.unchanged import Tree, tree_of
from skillcell_protocol import limits

_AHEAD_PACKAGES = 1000
_AHEAD_BYTES = 4 * limits.MIB


class Expected(Struct, frozen=True):
    """What one gate makes of an approval and its cache entry."""

    gate: Gate
    pin: Pin
    log_entry: bytes
    tree: Tree | None
    """If the source holds these files, the pin and the entry stand. None if that would not settle it."""


class HeadStarts:
    def __init__(self, core: Core, live: LiveCells) -> None:
        self._core = core
        self._live = live
        self._ahead: dict[str, Expected] = {}
        """By source. Each serves one load, and only if the lock has not changed meanwhile."""

    def read_ahead(self) -> None:
        """Fetch cache entries for the lock's packages. For when the host would only be waiting."""
        gate, room = self._core.gate(), _AHEAD_BYTES
        for approval in islice(filter(_is_sealed, gate.approvals.by_name.values()), _AHEAD_PACKAGES):
            source = approval.source
            if snapshots.locate(source) == source and (expected := self._expect(gate, approval)):
                examination, files = expected.pin.examination, expected.pin.snapshot.files
                room -= sum(map(len, (examination.program, examination.packed_prose, *files.values())))
                if room < 0:
                    return
                self._ahead[source] = expected

    def locate(self, source: StrPath) -> str:
        """`snapshot.locate`. A core is slow to wake, so a spare is nudged before anything else."""
        path = os.fspath(source)
        if path not in self._ahead:
            return snapshots.locate(path)
        self._core.pools.nudge("runner")
        return path

    def begin(self, gate: Gate, approval: Approval) -> tuple[Expected | None, Cell | None]:
        """What `approval` comes to by the cache, and a cell that has been sent its `bind`."""
        pools, expected = self._core.pools, self._ahead.pop(approval.source, None)
        if expected is None or expected.gate is not gate:
            if not _is_sealed(approval):
                return None, None
            pools.nudge("runner")
            if (expected := self._expect(gate, approval)) is None:
                return None, None
        if cell := pools.at_hand("runner"):
            try:
                cell.post("bind", (expected.pin.examination.program,))
            except CellError:
                return expected, None  # The load will get another in the usual way.
        return expected, cell

    def _expect(self, gate: Gate, approval: Approval) -> Expected | None:
        source = approval.source
        if gate.approval(source, approval.digest) is not approval:
            return None
        entry = self._core.examiner.cached(approval.digest, gate.context_of(approval))
        if entry is None or not entry.examination.program or entry.examination.packed_launch:
            return None
        try:
            admission = gate.admit(source, "", entry.examination, approval)
        except SkillcellError:
            return None  # The load will say why.
        # With trusted roots, the standing depends on where the files turn out to be, so these are no use.
        snapshot = snapshots.of(source, {} if gate.policy.trusted_roots else entry.files)
        pin = Pin(self._core, self._live, snapshot, entry.examination, admission, gate.approvals)
        tree = tree_of(snapshot) if snapshot.digest == approval.digest else None
        return Expected(gate, pin, load_entry(source, admission), tree)


def _is_sealed(approval: Approval) -> bool:
    return bool(approval.tools) and not approval.jailed
