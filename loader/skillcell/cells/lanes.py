"""Bounds the memory of replies, across all the callers in a process.

A reply can take forty times its size as Python objects. So a large one is received and decoded only in its
lane, of which there is one for each range of sizes. It waits only for replies of about its own size, and
meanwhile its bytes stay in the cell. A cell that sends slowly must step aside until it has finished.
"""

import threading
from bisect import bisect_left
from contextvars import ContextVar

from skillcell.base import forking
from skillcell.base.errors import CellError
from skillcell.base.steps import PAUSE, Steps, T
from skillcell.cells.turn import Turn
from skillcell_protocol import limits

WAIT_SECONDS = 0.01
"""The longest that the holder of a lane waits for its cell without calling `waited`."""
SLOW_SECONDS = limits.SLOW_REPLY_MS / 1000
_WIDTHS = [limits.SMALL_REPLY_BYTES * 4**lane for lane in range(1, limits.LANES)]
"""The largest reply of each lane but the last, which takes the rest."""
_BRISK_BYTES = 128 * limits.KIB
_PATIENCE = 0.02

_kept: ContextVar["tuple[int, list[Claim]] | None"] = ContextVar("kept", default=None)
"""The thread that runs `keeping`, and its claims. A thread that inherits this may outlive that work."""


claims: "set[Claim]" = set()
"""All that hold a lane, wait for one or have stepped aside."""


class _Lanes:
    def __init__(self) -> None:
        self.after_fork()
        forking.watch(self)

    def after_fork(self) -> None:
        self.turns = [Turn() for _ in range(limits.LANES)]
        claims.clear()


_lanes = _Lanes()


class Claim:
    """One large reply's place. Whatever interrupts its caller, `finish` puts things right, even twice."""

    def __init__(self, size: int) -> None:
        self.size = size
        self.aside = False
        """It has left its lane to others, and must take it again once its frame is whole."""
        self._turn = _lanes.turns[bisect_left(_WIDTHS, size)]
        self._thread = threading.get_ident()
        self._lost = 0.0
        self._waits = False

    @property
    def holds(self) -> bool:
        return self._turn.holder is self

    def take(self, deadline: float) -> Steps[bool]:
        """Whether it may go ahead. If not, the deadline has passed."""
        claims.add(self)
        if not self._turn.take_now(self):
            # A blocking call inside an event loop would wait for a task that it keeps from running.
            if not (yield PAUSE) and any(other._thread == self._thread for other in self._others()):
                return True
            self._waits = True
            taken = yield from self._turn.take(self, deadline)
            self._waits = False
            if not taken:
                self._turn.give(self)
                return False
        self.aside = False
        return True

    def waited(self, seconds: float, count: int) -> None:
        """Note a wait for the cell that brought `count` bytes. Raises CellError if the cell must end."""
        # After a full read it was the cell that waited, and past WAIT_SECONDS the host was busy.
        if count < _BRISK_BYTES:
            self._lost += min(seconds, WAIT_SECONDS)
        if self._lost < _PATIENCE:
            return
        others = self._others()
        if not any(other._turn is self._turn and other._waits for other in others):
            return
        self.aside = True  # Before the sum, so that two threads cannot both take the last room.
        if self.size + sum(other.size for other in others if other.aside) <= limits.SLOW_REPLY_BYTES:
            self._turn.give(self)
            return
        self.aside = False
        if self._lost > SLOW_SECONDS:
            raise CellError(
                "The cell sent its reply too slowly while others waited, and was ended.", "deadline"
            )

    def finish(self) -> None:
        """The reply is decoded, or never will be."""
        if self.holds and (held := kept()) is not None:
            held.append(self)
        else:
            self.release()

    def release(self) -> None:
        self._turn.give(self)
        claims.discard(self)

    def _others(self) -> "set[Claim]":
        return claims - {self}


def kept() -> list[Claim] | None:
    """The claims that the work under way has finished with, and that `keeping` still holds."""
    scope = _kept.get()
    return scope[1] if scope and scope[0] == threading.get_ident() else None


def keeping(work: Steps[T]) -> Steps[T]:
    """Do `work`, whose reply keeps its lane to the end, since the work makes text of it and then drops it."""
    held: list[Claim] = []
    outer = _kept.get()
    try:
        _kept.set((threading.get_ident(), held))
        return (yield from work)
    finally:
        try:
            _kept.set(outer)
            give_up(held)
        except BaseException:  # Ctrl-C, just then, must not close the lane for good.
            _kept.set(outer)
            give_up(held)
            raise


def give_up(held: list[Claim]) -> None:
    while held:
        held[-1].release()
        held.pop()
