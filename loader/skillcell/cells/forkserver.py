"""The host's handle on one fork server: starting it, and taking and ending its cells.

A signal handler may raise between any two statements here. That can cost a spare, and never the count.
"""

import os
import signal
import socket
import struct
import subprocess
import sys
import threading
from collections import deque
from contextlib import suppress
from functools import partial
from math import inf
from time import monotonic
from weakref import ref

from skillcell.base import installation, steps
from skillcell.base.errors import Busy, CellError, SandboxUnavailable
from skillcell_protocol import control, limits

PARSER = "skillcell_worker.parser.role"
START_SECONDS = 30.0
NO_SIGPIPE = int(socket.MSG_NOSIGNAL)
_LINK_SECONDS = 5
_POLL_SECONDS = 0.02
# The server's end of the link is a `multiprocess` Connection, and this is its framing. Importing it here
# would bring dill into the host, and its `write` would kill a host that has SIGPIPE at its default.
_LENGTH = control.ORDER.size.to_bytes(4)
_DESCRIPTOR = struct.Struct("i")
_RIGHTS = socket.CMSG_LEN(_DESCRIPTOR.size)
# The imports make little garbage, and `heap.compact` turns the collector on again.
_BOOT = (
    "import gc, sys; gc.disable(); sys.path += sys.argv[7:]; "
    "from skillcell_worker.forkserver.server import main; main(*sys.argv[1:7])"
)


class ForkServer:
    def __init__(self, role_module: str, memory: int, settings: str = "") -> None:
        """Start the process, and return without waiting for it."""
        self.wanted = 0
        """How many spares to keep."""
        self.settings = settings
        self.ready = False
        self.gone = False
        self._mutex = threading.RLock()
        self._ordered = 0
        self._taken = 0
        # Weak, so that a cell which nobody holds any more sees its socket close, and exits.
        self._sockets: dict[int, ref[socket.socket]] = {}
        self._received: deque[tuple[int, socket.socket]] = deque()
        self.needs_restock = False
        """No spare is at hand, and `restock` has yet to run."""
        self._due = monotonic() + START_SECONDS
        try:
            self._control, their_control = socket.socketpair()
            self._spares, their_spares = socket.socketpair()
            with their_control, their_spares:
                passed = (their_control.fileno(), their_spares.fileno())
                arguments = (role_module, settings, *passed, os.getpid(), memory, *installation.SEARCH_PATH)
                self._process = subprocess.Popen(
                    [sys.executable, "-I", "-S", "-X", "utf8", "-c", _BOOT, *map(str, arguments)],
                    stdin=subprocess.DEVNULL,
                    stdout=subprocess.DEVNULL,
                    stderr=subprocess.PIPE,
                    pass_fds=passed,
                    env={},
                    cwd="/",
                    start_new_session=True,
                )
        except OSError as error:
            raise out_of_resources(error.strerror) from None
        self._spares.setblocking(False)
        self._control.setblocking(False)

    @property
    def pid(self) -> int:
        return self._process.pid

    def wait_until_ready(self, deadline: float = inf) -> None:
        """Return once the server is ready or closed, or at the deadline. Raises SandboxUnavailable."""
        while not (self.ready or self.gone) and monotonic() < deadline:
            if self._poll_briefly(self._control, steps.READ, deadline) or monotonic() > self._due:
                self._read_readiness()

    def _read_readiness(self) -> None:
        with self._mutex:
            if self.ready or self.gone:
                return
            errors = self._process.stderr
            assert errors is not None
            try:
                try:
                    problem = self._answer().decode()
                except BlockingIOError:
                    problem = "the fork server did not start in time"
                except (EOFError, OSError):
                    said = errors.read().decode(errors="replace").strip().rpartition("\n")[2]
                    if not said:
                        raise CellError("The fork server was killed as it started.") from None
                    problem = (
                        f"the fork server failed to start ({said}). Install skillcell again in {sys.prefix}. "
                        f"If that does not help, report it with this version of Python: {sys.version}"
                    )
                if problem:
                    raise SandboxUnavailable(f"No cell can be confined here: {problem}.")
                errors.close()
                self.ready = True
            except BaseException:
                self.close()
                raise
            self.refill(idle=True)

    def take(self) -> tuple[int, socket.socket] | None:
        """A spare's number and socket, or None if there is none yet. Raises CellError for a failed one."""
        with self._mutex:
            if self._received:
                self.needs_restock = len(self._received) == 1
                return self._received.popleft()
            if self.needs_restock:
                self.refill()
            self.needs_restock = True
            if (spare := self._receive()) is None and not self.gone:
                self.refill(waiting=True)
            return spare

    def nudge(self) -> None:
        with self._mutex:
            try:
                self._received[0][1].send(control.NUDGE, NO_SIGPIPE)
            except (IndexError, OSError):
                return

    def restock(self) -> None:
        """Order spares, and fetch half of them. For when the host would only be waiting.

        Several at a time, since the first costs far more than the rest.
        """
        with self._mutex:
            self.needs_restock = False
            self.refill()
            with suppress(CellError):
                while len(self._received) < self.wanted // 2 and (spare := self._receive()):
                    self._received.append(spare)

    def _receive(self) -> tuple[int, socket.socket] | None:
        try:
            mark, rights, _, _ = self._spares.recvmsg(1, _RIGHTS, socket.MSG_CMSG_CLOEXEC)
            if not mark:
                raise EOFError
            if not rights:
                raise out_of_resources("no process or descriptor is left")
            sock = socket.socket(socket.AF_UNIX, socket.SOCK_STREAM, 0, *_DESCRIPTOR.unpack(rights[0][2]))
            sock.setblocking(False)
            (number,) = control.NUMBER.unpack(sock.recv(control.NUMBER.size))
            self._taken = number + 1
        except BlockingIOError:
            return None
        except (OSError, EOFError):
            self.close()
            return None
        except BaseException:
            self._taken += 1  # If that is one too many, the next spare's number corrects it.
            raise
        self._sockets[number] = ref(sock, partial(self._sockets.pop, number))
        return number, sock

    def await_spare(self, deadline: float) -> None:
        self._poll_briefly(self._spares, steps.READ, deadline)

    def _poll_briefly(self, sock: socket.socket, events: int, deadline: float) -> bool:
        """A short wait, since another thread may empty or close the socket meanwhile."""
        with suppress(ValueError):
            if steps.ready(sock.fileno(), events, min(deadline, monotonic() + _POLL_SECONDS)):
                return True
        self.wake()
        return False

    def _await(self, sock: socket.socket, events: int) -> None:
        deadline = monotonic() + _LINK_SECONDS
        while (
            sock.fileno() >= 0 and monotonic() < deadline and not self._poll_briefly(sock, events, deadline)
        ):
            if self._process.returncode is not None:  # gVisor reports no hang-up to a wait for nothing else.
                return

    def wake(self) -> None:
        """In case someone has stopped the server, which would then neither make nor end a cell."""
        self._process.send_signal(signal.SIGCONT)

    def refill(self, idle: bool = False, waiting: bool = False) -> None:
        with self._mutex:
            used = self._taken - len(self._received)
            if (total := used + (self.wanted or waiting)) > self._ordered:
                urgent = waiting or (used >= self._ordered and not idle)
                self._order(control.RUSH if urgent else control.FORK, total)
                self._ordered = total

    def stop(self, number: int) -> None:
        """End a cell, and leave its socket to whoever holds it."""
        with self._mutex:
            if number in self._sockets:
                self._order(control.STOP, number)

    def release(self, number: int) -> None:
        with self._mutex:
            if (held := self._sockets.get(number)) and (sock := held()):
                self._order(control.STOP, number)
                sock.close()
                del self._sockets[number]

    def exit_status(self, number: int) -> int | None:
        """End a cell and give its exit status, or None if the server is gone."""
        with self._mutex:
            try:
                self._order(control.STATUS_OF, number)
                self._await(self._control, steps.READ)
                status: int = control.STATUS.unpack(self._answer())[0]
            except (EOFError, OSError):
                self.close()
                return None
            except BaseException:
                self.close()  # The answer would pass for the next cell's.
                raise
            return status

    def _answer(self) -> bytes:
        if not (record := self._control.recv(4096)):
            raise EOFError
        return record[len(_LENGTH) :]

    def _order(self, order: int, number: int) -> None:
        record = _LENGTH + control.ORDER.pack(order, number)
        try:
            try:
                self._control.send(record, NO_SIGPIPE)
            except BlockingIOError:
                self._await(self._control, steps.WRITE)
                self._control.send(record, NO_SIGPIPE)
        except OSError:
            self.close()

    def close(self) -> None:
        """End the server and all its cells, and wait for that."""
        with self._mutex:
            self.gone = True
            with suppress(OSError):  # Closing is not enough, since a child of the host may hold a copy.
                self._control.shutdown(socket.SHUT_RDWR)
            if not self.ready:
                self._process.kill()
            # The server closes the socket of spares only by exiting, which `Popen.wait` would poll for.
            self._await(self._spares, 0)
            self._process.kill()
            self._process.wait()
            self._close_sockets()

    def abandon(self) -> None:
        """In a forked host: let go of the parent's server and cells without touching them."""
        self._mutex = threading.RLock()
        self.gone = True
        self._process.returncode = 0
        self._close_sockets()
        for held in list(self._sockets.values()):
            if sock := held():
                sock.close()
        self._sockets.clear()

    def _close_sockets(self) -> None:
        while self._received:
            self._received.pop()[1].close()
        for each in (self._control, self._spares, self._process.stderr):
            if each:
                each.close()


started_early: dict[str, ForkServer] = {}
"""By role module, for the first pool that needs one."""


def start_parser_early() -> None:
    """For a command, whose own imports then take place while the server's do."""
    started_early[PARSER] = ForkServer(PARSER, limits.PARSE_MEMORY)


def out_of_resources(cause: str | None) -> CellError:
    return Busy(
        f"A cell could not be started: {cause}. Raise `ulimit -n` or `ulimit -u`, or lower max_cells.",
        "resources",
    )
