"""Work that waits, written once.

Such work is a generator that yields what it waits for. `run` drives it in a blocking way, and
`aio.drive` in an event loop. Closing the generator ends the work.
"""

import select
import threading
import time
from collections.abc import Callable, Generator
from os import sched_yield
from time import monotonic
from typing import TYPE_CHECKING, Any, Final, TypeVar

if TYPE_CHECKING:
    from concurrent.futures import Future

T = TypeVar("T")

_SPIN_SECONDS = 0.0002
_RESTS = 4
_rest = 0
"""How many waits to sleep through, since a spin was in vain. Threads may race on it harmlessly."""
_PAUSE_EVERY = 0.001
_paused = 0.0

READ = select.POLLIN
WRITE = select.POLLOUT

Wait = tuple[int, int, float]
"""A descriptor, READ or WRITE, and a deadline on the monotonic clock. It is answered: ready or not."""


class Queued:
    """A wait for a future, until a deadline."""

    def __init__(self, future: "Future[None]", deadline: float) -> None:
        self.future = future
        self.deadline = deadline


PAUSE: Final = None
"""Between pieces of long work, so that other work goes on. It is answered: in an event loop or not."""

Step = Wait | Queued | Callable[[], Any] | None
"""A callable is work that blocks. It is answered with its result."""
Steps = Generator[Step, Any, T]


def run(steps: Steps[T]) -> T:
    try:
        step = next(steps)
        while True:
            if isinstance(step, tuple):
                step = steps.send(ready(*step))
            elif step is PAUSE:
                _pause()
                step = steps.send(False)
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


def _pause() -> None:
    """Another thread would otherwise wait 5 ms each time that it needs the interpreter."""
    global _paused
    if monotonic() > _paused + _PAUSE_EVERY:
        time.sleep(0)  # Looked up now, since gevent replaces it.
        _paused = monotonic()


def ready(descriptor: int, events: int, deadline: float) -> bool:
    global _rest
    waiting = select.poll()
    waiting.register(descriptor, events)
    if _rest > 0:
        _rest -= 1
    elif (until := monotonic() + _SPIN_SECONDS) < deadline:
        # A core that sleeps is slow to wake: without this spin a call takes 66% longer, and a load 10%.
        while not waiting.poll(0):
            if monotonic() > until:
                _rest = _RESTS
                break
            sched_yield()
        else:
            return True
    while (left := deadline - monotonic()) > 0:
        if waiting.poll(min(left, 3600) * 1000):
            return True
    return False
