"""Whose call a cell serves next."""

import threading
from time import monotonic
from typing import TYPE_CHECKING

from skillcell.steps import Queued, Steps

if TYPE_CHECKING:
    from concurrent.futures import Future


class Turn:
    """A lock that threads and tasks share, first come, first served.

    `who` is any object that stands for one caller. Whatever interrupts that caller, and wherever,
    `give` puts things right, and giving twice does no harm.
    """

    __slots__ = ("_mutex", "_waiters", "holder")

    def __init__(self) -> None:
        self._mutex = threading.Lock()
        self._waiters: dict[object, Future[None]] = {}
        self.holder: object = None

    @property
    def taken(self) -> bool:
        return self.holder is not None

    def take_now(self, who: object) -> bool:
        with self._mutex:
            if self.holder is None:
                self.holder = who
            return self.holder is who

    def take(self, who: object, deadline: float) -> Steps[bool]:
        from concurrent.futures import Future

        future: Future[None] = Future()
        with self._mutex:
            if self.holder is None:
                self.holder = who
                return True
            self._waiters[who] = future
        yield Queued(future, deadline)
        return self.holder is who and monotonic() < deadline

    def give(self, who: object) -> None:
        """Give up the turn, or the place in the queue."""
        with self._mutex:
            if waiters := self._waiters:
                waiters.pop(who, None)
            if self.holder is who:
                self.holder = next(iter(waiters)) if waiters else None
            if waiters and (future := waiters.get(self.holder)) and not future.done():
                future.set_result(None)
