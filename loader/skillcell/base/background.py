"""Work that no caller should have to wait for."""

import os
import sys
import threading
from collections.abc import Callable
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from concurrent.futures import Future

_endings: "set[Future[None]]" = set()
os.register_at_fork(after_in_child=_endings.clear)


def on_event_loop() -> bool:
    try:
        return "asyncio" in sys.modules and bool(sys.modules["asyncio"].get_running_loop())
    except (RuntimeError, AttributeError):  # There is none, or another thread is still importing asyncio.
        return False


def start(work: Callable[[], object]) -> None:
    try:
        threading.Thread(target=work, name="skillcell", daemon=True).start()
    except RuntimeError:  # No thread is left, and the work must still be done.
        work()


def end(work: Callable[[], object], wait: bool = True) -> "Future[None]":
    """Let go of something, here if the caller can wait. An event loop never can."""
    from concurrent.futures import Future

    done: Future[None] = Future()
    done.set_running_or_notify_cancel()  # So that no waiter can cancel it.

    def run() -> None:
        try:
            work()
        finally:
            _endings.discard(done)
            done.set_result(None)

    _endings.add(done)
    run() if wait and not on_event_loop() else start(run)
    return done


def settle(seconds: float = 5) -> None:
    """Wait for what `end` has begun."""
    if pending := _endings.copy():
        from concurrent.futures import wait

        wait(pending, seconds)
