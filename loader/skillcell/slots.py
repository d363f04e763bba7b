"""The cell behind a pin or a session: one call at a time, and replaced when it is dead or evicted."""

import resource
import threading
import time
from collections.abc import Callable
from functools import partial
from time import monotonic
from weakref import ref

from skillcell import forking
from skillcell.cell import Cell
from skillcell.errors import CellError
from skillcell.steps import Steps
from skillcell.turn import Turn

Start = Callable[[float, str | None], Steps[Cell]]
"""Makes a bound cell from the pinned bytes, before a deadline, with its grants narrowed to a folder."""


class Slot:
    __slots__ = ("__weakref__", "_live", "cell", "cwd", "evictable", "retired", "turn", "used")

    def __init__(self, live: "LiveCells", evictable: bool = True, cwd: str | None = None) -> None:
        self._live = live
        self.cwd = cwd
        self.evictable = evictable
        self.cell: Cell | None = None
        self.turn = Turn()
        self.retired = False
        self.used = 0.0

    def fill(self, start: Start, deadline: float) -> Steps[Cell]:
        """A new cell, for the holder of the turn."""
        while not self._live.admit(self):
            if monotonic() > deadline:
                raise CellError(
                    f"All {self._live.most} cells were busy until the deadline. Close sessions, or raise the "
                    "policy's max_cells and `ulimit -n`.",
                    "resources",
                )
            yield partial(time.sleep, 0.005)
        self.cell = yield from start(deadline, self.cwd)
        return self.cell

    def adopt(self, cell: Cell) -> bool:
        """Take a bound cell, before anyone else knows of this slot. If there is no room, the cell ends."""
        self.cell, self.used = cell, monotonic()
        if self._live.admit(self):
            return True
        self.empty()
        return False

    def leave(self, who: object) -> None:
        """End a turn, or the wait for one. After an interruption, call it again."""
        self.used = monotonic()
        if self.turn.holder is who and (self.cell is None or self.cell.closed):
            self.empty()
        self.turn.give(who)
        if self.retired:
            self.empty_if_idle()

    def retire(self) -> None:
        """End the cell once the calls that are under way have finished."""
        self.retired = True
        self.empty_if_idle()

    def empty_if_idle(self) -> bool:
        who = object()
        try:
            if idle := self.turn.take_now(who):
                self.empty()
            self.turn.give(who)
        except BaseException:
            self.turn.give(who)
            raise
        return idle

    def empty(self) -> None:
        cell, self.cell = self.cell, None
        if cell:
            cell.close()
        self._live.discard(self)


class LiveCells:
    """Holds the number of cells under a cap, by evicting the idle one that was used longest ago."""

    def __init__(self, most: int) -> None:
        descriptors = resource.getrlimit(resource.RLIMIT_NOFILE)[0]
        self.most = most if descriptors < 0 else max(1, min(most, descriptors // 4))
        self.slots: set[ref[Slot]] = set()  # A session that is dropped unclosed gives up its place.
        self._mutex = threading.RLock()
        forking.watch(self)

    def admit(self, slot: Slot) -> bool:
        with self._mutex:
            slots = self.slots
            if len(slots) >= self.most and ref(slot) not in slots and not self._evict():
                return False
            slots.add(ref(slot, slots.discard))
            return True

    def discard(self, slot: Slot) -> None:
        with self._mutex:
            self.slots.discard(ref(slot))

    def _evict(self) -> bool:
        oldest_first = sorted(self._living(), key=lambda slot: slot.used)
        return any(slot.evictable and slot.empty_if_idle() for slot in oldest_first)

    def _living(self) -> list[Slot]:
        return [slot for held in self.slots.copy() if (slot := held())]

    def after_fork(self) -> None:
        self._mutex = threading.RLock()
        for slot in self._living():
            slot.cell, slot.turn = None, Turn()
        self.slots = set()
