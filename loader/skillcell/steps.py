"""Work that waits, written once.

Such work is a generator that yields what it waits for. `run` drives it in a blocking way, and
`aio.drive` in an event loop. Closing the generator ends the work.
"""

import select
import threading
from collections import deque
from collections.abc import Callable, Generator
from time import monotonic
from typing import TYPE_CHECKING, Any, TypeVar

if TYPE_CHECKING:
    from concurrent.futures import Future

T = TypeVar("T")

READ = select.POLLIN
WRITE = select.POLLOUT

Wait = tuple[int, int, float]
"""A descriptor, READ or WRITE, and a deadline on the monotonic clock. It is answered: ready or not."""


class Queued:
    """A wait for a future, until a deadline."""

    def __init__(self, future: "Future[None]", deadline: float) -> None:
        self.future = future
        self.deadline = deadline


Step = Wait | Queued | Callable[[], Any]
"""A callable is work that blocks. It is answered with its result."""
Steps = Generator[Step, Any, T]


def run(steps: Steps[T]) -> T:
    try:
        step = next(steps)
        while True:
            if isinstance(step, tuple):
                step = steps.send(ready(*step))
            elif isinstance(step, Queued):
                from concurrent.futures import wait

                step = steps.send(
                    wait([step.future], min(step.deadline - monotonic(), threading.TIMEOUT_MAX))
                )
            else:
                try:
                    result = step()
                except Exception as error:
                    step = steps.throw(error)
                else:
                    step = steps.send(result)
    except StopIteration as stop:
        value: T = stop.value
        return value
    finally:
        steps.close()


def ready(descriptor: int, events: int, deadline: float) -> bool:
    waiting = select.poll()
    waiting.register(descriptor, events)
    while (left := deadline - monotonic()) > 0:
        if waiting.poll(min(left, 3600) * 1000):
            return True
    return False


class Turn:
    """A lock that threads and tasks share, first come, first served."""

    __slots__ = ("_mutex", "_waiters", "taken")

    def __init__(self) -> None:
        self._mutex = threading.Lock()
        self._waiters: deque[Future[None]] | None = None
        self.taken = False

    def take_now(self) -> bool:
        with self._mutex:
            taken, self.taken = self.taken, True
        return not taken

    def take(self, deadline: float) -> Steps[bool]:
        from concurrent.futures import Future

        future: Future[None] = Future()
        with self._mutex:
            if not self.taken:
                self.taken = True
                return True
            self._waiters = self._waiters or deque()
            self._waiters.append(future)
        try:
            yield Queued(future, deadline)
        except BaseException:
            if not future.cancel():
                self.give()
            raise
        return not future.cancel()

    def give(self) -> None:
        with self._mutex:
            while self._waiters:
                future = self._waiters.popleft()
                if future.set_running_or_notify_cancel():
                    future.set_result(None)
                    return
            self.taken = False
