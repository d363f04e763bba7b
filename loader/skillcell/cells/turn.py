"""Whose call a cell serves next, and which calls it could not serve in time."""

import threading
from collections import deque
from collections.abc import Iterable
from time import monotonic
from typing import TYPE_CHECKING, NamedTuple

from skillcell.base.steps import Queued, Steps

if TYPE_CHECKING:
    from concurrent.futures import Future

_SAMPLES, _FEWEST_SAMPLES = 64, 3
_MARGIN = 1.5
"""Calls vary, and a queue that is full to the deadline would make half of them late."""


class _Pace(NamedTuple):
    """The seconds that a tool's calls take."""

    mean: float = 0.0
    long: float = 0.0

    @classmethod
    def of(cls, durations: Iterable[float]) -> "_Pace":
        usual = sorted(durations)[:-1]  # One slow call, such as a first that imports, decides nothing.
        return cls(sum(usual) / len(usual), usual[len(usual) * 9 // 10])


class _Waiter:
    __slots__ = ("deadline", "future", "pace", "tool")

    def __init__(self, future: "Future[None]", tool: str, deadline: float, pace: _Pace) -> None:
        self.future = future
        self.tool = tool
        self.deadline = deadline
        self.pace = pace

    def fits(self, ahead: float, now: float) -> bool:
        """The first in the queue always may wait, so that the cell is never idle for a bad guess."""
        return ahead <= 0 or now + _MARGIN * ahead + 2 * self.pace.long < self.deadline


class Turn:
    """A lock that threads and tasks share, first come, first served.

    `who` is any object that stands for one caller. Whatever interrupts that caller, and wherever,
    `give` puts things right, and giving twice does no harm.
    """

    __slots__ = ("_backlog", "_durations", "_mutex", "_paces", "_waiters", "contended", "holder")

    def __init__(self) -> None:
        self._mutex = threading.Lock()
        self._waiters: dict[object, _Waiter] = {}
        self._durations: dict[str, deque[float]] = {}
        self._paces: dict[str, _Pace] = {}
        self._backlog = 0.0
        """The seconds of all who wait."""
        self.contended = False
        """Someone has had to wait, so it is worth knowing how long calls take."""
        self.holder: object = None

    @property
    def taken(self) -> bool:
        return self.holder is not None

    def take_now(self, who: object) -> bool:
        with self._mutex:
            if self.holder is None:
                self.holder = who
            return self.holder is who

    def take(self, who: object, deadline: float, tool: str = "") -> Steps[bool]:
        """False as soon as it is plain that the call would not be answered by the deadline."""
        from concurrent.futures import Future

        with self._mutex:
            if self.holder is None or self.holder is who:
                self.holder = who
                return True
            self.contended = True
            waiter = _Waiter(Future(), tool, deadline, self._paces.get(tool, _Pace()))
            if not waiter.fits(self._backlog, monotonic()):
                return False
            self._waiters[who] = waiter
            self._backlog += waiter.pace.mean
        yield Queued(waiter.future, deadline)
        # With others waiting, the cell's time is better spent on a call that is sure to be heard.
        needs = waiter.pace.long if self._waiters else waiter.pace.mean
        return self.holder is who and monotonic() + needs < deadline

    def hand(self, who: object, heir: object) -> None:
        """Pass the turn on, ahead of the queue."""
        with self._mutex:
            if self.holder is who:
                self.holder = heir

    def give(self, who: object) -> None:
        """Give up the turn, or the place in the queue."""
        with self._mutex:
            if waiters := self._waiters:
                self._dismiss(who)
            if self.holder is who:
                self.holder = next(iter(waiters)) if waiters else None
            if waiters:
                self._dismiss(self.holder)

    def note(self, tool: str, seconds: float) -> None:
        """How long a call took. If that changes the outlook, whoever now waits in vain is told."""
        with self._mutex:
            durations = self._durations.setdefault(tool, deque(maxlen=_SAMPLES))
            durations.append(seconds)
            if len(durations) < _FEWEST_SAMPLES:
                return
            pace = _Pace.of(durations)
            if 0.8 * pace.mean <= self._paces.get(tool, _Pace()).mean <= 1.2 * pace.mean:
                return
            self._paces[tool] = pace
            ahead, now = 0.0, monotonic()
            for who, waiter in list(self._waiters.items()):
                waiter.pace = self._paces.get(waiter.tool, _Pace())
                if waiter.fits(ahead, now):
                    ahead += waiter.pace.mean
                else:
                    self._dismiss(who)
            self._backlog = ahead

    def _dismiss(self, who: object) -> None:
        """Wake a waiter, which has the turn or never will."""
        if waiter := self._waiters.get(who):
            if not waiter.future.done():
                waiter.future.set_result(None)
            del self._waiters[who]
            self._backlog = self._backlog - waiter.pace.mean if self._waiters else 0.0
