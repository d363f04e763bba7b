"""A head start for a load: a cell binds what the lock expects while the host reads what is there.

Only bytecode of an approved digest is sent, and only to a sealed cell, where it can affect nothing.
The cell is kept only if the snapshot turns out to have that digest, and the gate admits it.
"""

from skillcell.cell import Cell
from skillcell.core import Core
from skillcell.errors import CellError
from skillcell.examination import Examination
from skillcell.gate import Gate
from skillcell.lock import Approval


class HeadStart:
    __slots__ = ("approval", "cell", "examination")

    def __init__(self, core: Core, gate: Gate, approval: Approval) -> None:
        self.approval = approval
        self.examination: Examination | None = core.examiner.cached(
            approval.digest, gate.context_of(approval)
        )
        self.cell: Cell | None = None
        if self.examination and self.examination.program and not approval.jailed:
            try:
                self.cell = core.pools.take_now("runner")
                if self.cell:
                    self.cell.post("bind", (self.examination.program, approval.digest))
            except CellError:
                self.cell = None  # The load will get another in the usual way.
