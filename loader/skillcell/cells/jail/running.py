"""A jail that lasts, as a server's or a function's does."""

import socket
import threading
from collections.abc import Callable
from concurrent.futures import Future
from contextlib import ExitStack, suppress
from functools import partial
from time import monotonic

from skillcell.base import background, steps
from skillcell.base.errors import CellError, SkillcellError
from skillcell.base.steps import Queued, Steps
from skillcell.cells.cell import Undelivered
from skillcell.cells.channel import Channel
from skillcell.cells.forkserver import out_of_resources
from skillcell.cells.jail.log import Log, over_limit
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


class RunningJail:
    """Its body runs until this is closed."""

    def __init__(self, supervisor: Channel, log: Log, env: object, release: Callable[[], None]) -> None:
        self.supervisor = supervisor
        self._log = log
        self._env = env
        self._release = release
        self._asking = threading.Lock()
        """Held while the supervisor is spoken to. A revocation comes from another thread."""
        self._claim = threading.Lock()
        self._ended: Future[None] = Future()
        self._ended.set_running_or_notify_cancel()
        self.values: object = ()
        """The arguments of the latest call, which the log leaves out."""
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
        if self.supervisor.closed:
            return
        try:
            progress: Progress = yield from self.supervisor.request(how, (), monotonic() + seconds)
        except Undelivered as error:  # That is true of this look. The call before it has run.
            raise CellError(str(error)) from None
        self.returncode = progress.returncode
        self.stderr = (self.stderr + progress.stderr)[-_KEPT:]
        self._log.progress(progress, (self.values, self._env))
        self.error = over_limit(progress)

    def log_idle_limit(self) -> None:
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
        if self._claim.acquire(blocking=False):
            background.end(partial(self._stop, ANSWER_SECONDS))
        elif not background.on_event_loop():
            steps.run(self.ended())

    def _stop(self, seconds: float) -> None:
        with ExitStack() as stack:
            stack.callback(self._ended.set_result, None)
            stack.callback(self._release)
            stack.callback(self.supervisor.kill)
            if self._asking.acquire(timeout=_HASTE_SECONDS):
                stack.callback(self.supervisor.close)
                with suppress(SkillcellError):
                    steps.run(self._ask("stop", seconds))
