"""A thread that ends the cells of revoked packages, though no one calls them and no one watches."""

import threading
import time
from collections.abc import Callable
from weakref import WeakMethod, ref

from skillcell.base import forking
from skillcell.cells.forkserver import out_of_resources
from skillcell.state.audit import Audit
from skillcell.state.lock import Lock

_TICK_SECONDS = 0.1
_PATIENCE = 5
"""Ticks for which the lock may be missing or damaged, as it is while git or an editor replaces it."""


class Revocations:
    def __init__(self, end_revoked: Callable[[], None], lock: Lock, audit: Audit) -> None:
        self._end_revoked = WeakMethod(end_revoked)
        self._lock = lock
        self._audit = audit
        self._doubts = 0
        self._closed = False
        self.after_fork()
        forking.watch(self)

    def after_fork(self) -> None:
        self._mutex = threading.RLock()
        self._running = False

    def start(self) -> None:
        """Before any cell runs a package's code. A thread does not survive a fork."""
        if self._running:
            return
        with self._mutex:
            if not self._running:
                try:
                    threading.Thread(
                        target=_run, args=(ref(self),), name="skillcell-lock", daemon=True
                    ).start()
                except RuntimeError:
                    raise out_of_resources("no thread is left") from None
                self._running = True

    def close(self) -> None:
        with self._mutex:
            self._closed = True

    def look(self) -> bool:
        """False once there is nothing more to watch."""
        with self._mutex:
            if self._closed or not (end_revoked := self._end_revoked()):
                return False
            self._doubts = 0 if self._lock.is_sound() else self._doubts + 1
            if not 0 < self._doubts < _PATIENCE:
                end_revoked()
            self._audit.flush()
            return True


def _run(held: "ref[Revocations]") -> None:
    """It holds nothing between looks, so that a loader which is dropped unclosed still ends."""
    while True:
        time.sleep(_TICK_SECONDS)
        try:
            if not ((revocations := held()) and revocations.look()):
                return
        except Exception:
            import logging

            logging.getLogger("skillcell").exception("Could not end the cells of a revoked package")
        revocations = None
