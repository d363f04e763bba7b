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
        self.cell: Cell | None = None
        if approval.tools and not approval.jailed:
            self.cell = core.pools.nudged("runner")
        self.examination: Examination | None = core.examiner.cached(
            approval.digest, gate.context_of(approval)
        )
        if self.cell:
            try:
                if self.examination and self.examination.program:
                    self.cell.post("bind", (self.examination.program, approval.digest))
                    return
            except CellError:
                pass  # The load will get another in the usual way.
            self.cell.close()
            self.cell = None
