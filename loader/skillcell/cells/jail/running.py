"""Jailed cells that last: a server's, and one that serves functions."""

import socket
import threading
from collections.abc import Callable
from concurrent.futures import Future
from contextlib import ExitStack, suppress
from functools import partial
from time import monotonic
from typing import Any, NamedTuple

from skillcell.base import background, forking, steps
from skillcell.base.errors import CellError, SkillcellError
from skillcell.base.steps import Queued, Steps
from skillcell.cells.channel import Cell, Failure, Undelivered
from skillcell.cells.forkserver import out_of_resources
from skillcell.cells.jail.log import Log
from skillcell_protocol import limits
from skillcell_protocol.messages.jail import Progress

ANSWER_SECONDS = 5.0
_HASTE_SECONDS = 0.4
"""A supervisor that has not stopped its jail by then is told to by a signal."""
_KEPT = 64 * limits.KIB


def socket_pair() -> tuple[socket.socket, socket.socket]:
    """Both ends block, whatever the host's default timeout."""
    try:
        pair = socket.socketpair()
    except OSError as error:
        raise out_of_resources(error.strerror) from None
    for end in pair:
        end.setblocking(True)
    return pair


class Supervised(NamedTuple):
    supervisor: Cell
    review: Callable[[Progress, object], CellError | None]
    """Logs what the supervisor saw, apart from the given values, and returns the error for a limit."""
    log: Log
    release: Callable[[], None]


class Lasting(Cell):
    """A process that runs until this is closed."""

    def __init__(self, supervised: Supervised) -> None:
        supervisor, self._review, self._log, self._release = supervised
        super().__init__(supervisor.server, supervisor.number, supervisor.sock, "done")
        self._supervisor = supervisor
        self._asking = threading.Lock()
        """Held while the supervisor is spoken to. A revocation comes from another thread."""
        self._claim = threading.Lock()
        self._ended: Future[None] = Future()
        self._ended.set_running_or_notify_cancel()
        self.values: object = ()
        self.returncode: int | None = None
        self.error: CellError | None = None
        """The limit that ended it."""
        self.stderr = b""
        """The end of what it wrote there, as of the last `look`."""

    def look(self) -> Steps[None]:
        """Bring this object and the audit log up to date."""
        if self._claim.locked() or not self._asking.acquire(blocking=False):
            yield from self.ended()
            return
        try:
            yield from self._ask("look", ANSWER_SECONDS)
        finally:
            self._asking.release()

    def _ask(self, how: str, seconds: float) -> Steps[None]:
        if self._supervisor.closed:
            return
        try:
            progress: Progress = yield from self._supervisor.request(how, (), monotonic() + seconds)
        except Undelivered as error:  # That is true of this look. The call before it has run.
            raise CellError(str(error)) from None
        self.returncode = progress.returncode
        self.stderr = (self.stderr + progress.stderr)[-_KEPT:]
        self.error = self._review(progress, self.values)

    def log_unheard(self) -> None:
        """If it broke a limit between calls, no caller hears of that."""
        if self.error:
            self._log.lost(self.error)

    def ended(self) -> Steps[None]:
        """Wait until its processes are gone and their last acts are logged, once it is closed or killed."""
        if not self._ended.done():
            yield Queued(self._ended, monotonic() + 2 * ANSWER_SECONDS)

    def kill(self) -> None:
        if self._claim.acquire(blocking=False):
            background.end(partial(self._stop, _HASTE_SECONDS), wait=False)

    def close(self) -> None:
        """On an event loop this only begins the end."""
        self.closed = True
        if self._claim.acquire(blocking=False):
            background.end(partial(self._stop, ANSWER_SECONDS))
        elif not background.on_event_loop():
            steps.run(self.ended())

    def _stop(self, seconds: float) -> None:
        with ExitStack() as stack:
            stack.callback(self._ended.set_result, None)
            stack.callback(self._release)
            stack.callback(self._supervisor.kill)
            if self._asking.acquire(timeout=_HASTE_SECONDS):
                stack.callback(self._supervisor.close)
                with suppress(SkillcellError):
                    steps.run(self._ask("stop", seconds))


class Functions(Lasting):
    """Takes `bind` and `call` over a second socket, so the body never speaks for its supervisor."""

    def __init__(self, supervised: Supervised, sock: socket.socket) -> None:
        super().__init__(supervised)
        Cell.__init__(self, self.server, self.number, sock, "runner")
        forking.watch(self)

    def after_fork(self) -> None:
        self.sock.close()

    def request(
        self, name: str, arguments: tuple[object, ...], deadline: float, limit: int = limits.BULK_BYTES
    ) -> Steps[Any]:
        if name == "call":
            self.values = arguments[2:]
        try:
            result = yield from super().request(name, arguments, deadline, limit)
        except Failure:
            yield from self._check()
            raise
        except CellError as error:
            self.close()
            yield from self.ended()
            if isinstance(error, Undelivered):
                self.log_unheard()
                raise
            raise self.error or error from None
        yield from self._check()
        return result

    def _check(self) -> Steps[None]:
        try:
            yield from self.look()
        except BaseException:  # With its supervisor gone, the body's last calls may have failed.
            self.close()
            raise
        if self.error:
            self.close()
            raise self.error

    def explain(self) -> int | None:
        Lasting.close(self)
        return self.returncode

    def close(self) -> None:
        try:
            super().close()
        finally:
            self.sock.close()
