"""The cell behind a pin or a session: one call at a time, and replaced when it is dead or evicted."""

import resource
import threading
import time
from collections.abc import Callable, Mapping
from functools import partial
from time import monotonic
from typing import Protocol
from weakref import ref

from skillcell.base import forking
from skillcell.base.errors import Busy
from skillcell.base.steps import Steps
from skillcell.cells.cell import Cell
from skillcell.cells.revocations import Revocations
from skillcell.cells.tenant import SHARED, Tenant
from skillcell.cells.turn import Turn
from skillcell.state.audit import Audit
from skillcell.state.lock import Lock


class Owner(Protocol):
    def is_unloaded(self) -> bool: ...
    def is_stopped(self) -> bool: ...


class Slot:
    __slots__ = (
        "__weakref__",
        "_live",
        "_others",
        "cell",
        "evictable",
        "owner",
        "retired",
        "tenant",
        "turn",
        "used",
    )

    def __init__(
        self, live: "LiveCells", owner: Owner, evictable: bool = True, tenant: Tenant = SHARED
    ) -> None:
        self._live = live
        self._others: dict[frozenset[tuple[str, str]], Slot] | None = None
        self.owner = ref(owner)
        self.tenant = tenant
        self.evictable = evictable
        self.cell: Cell | None = None
        self.turn = Turn()
        self.retired = False
        self.used = 0.0

    def given(self, env: Mapping[str, str], owner: Owner) -> "Slot":
        """The slot for calls with these variables. A module may read one as it is imported, and keep it."""
        if env == self.tenant.env:
            return self
        key, now = frozenset(env.items()), monotonic()
        with self._live.mutex:
            if (slot := (self._others or {}).get(key)) is None:
                # Of a session's cells only the first is kept for good, or each new token would pin another.
                evictable = self.evictable or bool(self.used or self._others)
                tenant = Tenant(self.tenant.cwd, dict(env), self.tenant.key or None)
                slot = Slot(self._live, owner, evictable, tenant)
                slot.retired = self.retired
                others = (self._others or {}).items()
                kept = {
                    key: each for key, each in others if each.cell or each.turn.taken or each.used > now - 1
                }
                self._others = kept | {key: slot}
            slot.used = now
            return slot

    def has_place(self) -> bool:
        """Whether it may hold a cell, for the holder of the turn. Raises Busy if waiting would not help."""
        return self._live.admit(self)

    def await_place(self, deadline: float) -> Steps[None]:
        while not self._live.admit(self):
            if monotonic() > deadline:
                raise Busy(
                    f"All {self._live.most} cells were busy until the deadline. Raise the policy's max_cells "
                    "and `ulimit -n`.",
                    "resources",
                )
            yield partial(time.sleep, 0.005)

    def adopt(self, cell: Cell) -> None:
        """Take a load's cell, before anyone else knows of this slot. If there is no room, the cell ends."""
        self.cell, self.used = cell, monotonic()
        if not self._live.admit(self):
            self.empty()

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
        for slot in (self._others or {}).values():
            slot.retire()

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
    """Holds the number of cells under a cap, by evicting the idle one that was used longest ago.

    Sessions are never evicted, and may fill the cap. So an eighth as many shared cells always have room.
    """

    def __init__(self, most: int, lock: Lock, audit: Audit) -> None:
        descriptors = resource.getrlimit(resource.RLIMIT_NOFILE)[0]
        self.most = most if descriptors < 0 else max(1, min(most, descriptors // 4))
        self.slots: set[ref[Slot]] = set()  # A session that is dropped unclosed gives up its place.
        self.underway: dict[tuple[Owner, object], Cell] = {}
        """The cells that run a package's code and are in no slot, by owner and work: a run, or a bind."""
        self.mutex = threading.RLock()
        self.revocations = Revocations(self.end_revoked, lock, audit)
        forking.watch(self)

    def admit(self, slot: Slot) -> bool:
        with self.mutex:
            slots = self.slots
            if len(slots) >= self.most and ref(slot) not in slots and not self._make_room(slot):
                return False
            slots.add(ref(slot, slots.discard))
            return True

    def discard(self, slot: Slot) -> None:
        with self.mutex:
            self.slots.discard(ref(slot))

    def end_idle(self) -> None:
        for slot in self._living():
            slot.empty_if_idle()

    def end_revoked(self) -> None:
        owners = {slot.owner() for slot in self._living()} | {owner for owner, _ in self.underway.copy()}
        if stopped := {owner for owner in owners if owner and owner.is_stopped()}:
            self.end_stopped(stopped.__contains__)

    def end_stopped(self, is_stopped: Callable[[Owner], bool]) -> None:
        """End each cell of those owners now, whatever it is doing."""
        slots = [slot for slot in self._living() if (owner := slot.owner()) and is_stopped(owner)]
        underway = [cell for (owner, _), cell in self.underway.copy().items() if is_stopped(owner)]
        for cell in (*underway, *(slot.cell for slot in slots)):
            if cell:
                cell.kill()
        for slot in slots:
            slot.empty_if_idle()

    def _make_room(self, slot: Slot) -> bool:
        living = self._living()
        shared = sorted((each for each in living if each.evictable), key=lambda each: each.used)
        reserve = max(1, self.most // 8)
        if slot.evictable and len(shared) < reserve:
            return True
        if not slot.evictable and len(living) - len(shared) >= self.most:
            raise Busy(
                f"All {self.most} cells belong to open sessions. Close sessions and conversations that are "
                "idle, or raise the policy's max_cells and `ulimit -n`.",
                "resources",
            )
        return any(each.empty_if_idle() for each in shared) or (not slot.evictable and len(shared) <= reserve)

    def _living(self) -> list[Slot]:
        return [slot for held in self.slots.copy() if (slot := held())]

    def after_fork(self) -> None:
        self.mutex = threading.RLock()
        for slot in self._living():
            slot.cell, slot.turn = None, Turn()
        self.slots, self.underway = set(), {}
