"""The host's handle on one fork server: starting it, and taking and ending its cells."""

import os
import socket
import struct
import subprocess
import sys
import threading
from contextlib import suppress
from importlib.util import find_spec
from time import monotonic
from typing import Any

from skillcell import steps
from skillcell.errors import CellError, SandboxUnavailable
from skillcell_protocol import control

START_SECONDS = 30.0
_LINK_SECONDS = 5
_BOOT = "import sys; sys.path += sys.argv[7:]; from skillcell_worker.server import main; main(*sys.argv[1:7])"


def _folder(package: str) -> str:
    spec = find_spec(package)
    assert spec and spec.origin
    return os.path.dirname(os.path.abspath(spec.origin))


OWN_CODE = [_folder(package) for package in ("skillcell", "skillcell_worker", "skillcell_protocol")]
# Only where packages are installed: the rest of the host's `sys.path` may hold anyone's files.
SEARCH_PATH = list(
    dict.fromkeys(
        [os.path.dirname(folder) for folder in (*OWN_CODE[1:], _folder("msgpack"))]
        + [os.path.abspath(path) for path in sys.path if path.endswith(("/site-packages", "/dist-packages"))]
    )
)


class ForkServer:
    def __init__(self, role_module: str, memory: int, spares: int, settings: str = "") -> None:
        """Start the process, and return without waiting for it."""
        self.wanted = spares
        self.settings = settings
        self.ready = False
        self.gone = False
        self._mutex = threading.RLock()
        self._ordered = 0
        self._taken = 0
        self._sockets: dict[int, socket.socket] = {}
        self._link: Any = None
        try:
            self._control, their_control = socket.socketpair()
            self._spares, their_spares = socket.socketpair()
            with their_control, their_spares:
                passed = (their_control.fileno(), their_spares.fileno())
                numbers = map(str, (settings, *passed, os.getpid(), memory))
                self._process = subprocess.Popen(
                    [
                        sys.executable,
                        "-I",
                        "-S",
                        "-X",
                        "utf8",
                        "-c",
                        _BOOT,
                        role_module,
                        *numbers,
                        *SEARCH_PATH,
                    ],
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
        self._control.setblocking(True)
        for option in (socket.SO_SNDTIMEO, socket.SO_RCVTIMEO):
            self._control.setsockopt(socket.SOL_SOCKET, option, struct.pack("ll", _LINK_SECONDS, 0))

    @property
    def pid(self) -> int:
        return self._process.pid

    def wait_until_ready(self) -> None:
        # Imported here, where the time that it takes is spent waiting anyway.
        from multiprocess.connection import Connection
        from multiprocess.reduction import recvfds

        with self._mutex:
            if self.ready or self.gone:
                return
            self._receive = recvfds
            self._link = self._link or Connection(self._control.detach())
            errors = self._process.stderr
            assert errors is not None
            problem = "the fork server did not start in time"
            if steps.ready(self._link.fileno(), steps.READ, monotonic() + START_SECONDS):
                try:
                    problem = self._link.recv_bytes(4096).decode()
                except (EOFError, OSError):
                    said = errors.read().decode(errors="replace").strip().rpartition("\n")[2]
                    problem = (
                        f"the fork server failed to start ({said}). Install skillcell again in {sys.prefix}"
                    )
            if problem:
                self.close()
                raise SandboxUnavailable(f"No cell can be confined here: {problem}.")
            errors.close()
            self.ready = True
            self.refill(idle=True)

    def take(self) -> tuple[int, socket.socket] | None:
        """A spare's number and socket, or None if there is none yet."""
        with self._mutex:
            try:
                (descriptor,) = self._receive(self._spares, 1)
            except BlockingIOError:
                self.refill(waiting=True)
                return None
            except (EOFError, OSError):
                self.close()
                return None
            except (RuntimeError, ValueError, AssertionError):
                self._taken += 1
                self._order(control.STOP, self._taken - 1)
                raise out_of_resources("no process or descriptor is left") from None
            number, self._taken = self._taken, self._taken + 1
            os.set_inheritable(descriptor, False)
            sock = self._sockets[number] = socket.socket(socket.AF_UNIX, socket.SOCK_STREAM, 0, descriptor)
        sock.setblocking(False)
        return number, sock

    def await_spare(self, deadline: float) -> None:
        # In short spells, since another thread may take the spare or close the socket meanwhile.
        with suppress(ValueError):
            steps.ready(self._spares.fileno(), steps.READ, min(deadline, monotonic() + 0.02))

    def refill(self, idle: bool = False, waiting: bool = False) -> None:
        with self._mutex:
            while (left := self._ordered - self._taken) < (self.wanted or waiting):
                self._ordered += 1
                self._order(control.FORK, 0 if waiting else left or idle)

    def release(self, number: int) -> None:
        with self._mutex:
            if sock := self._sockets.pop(number, None):
                self._order(control.STOP, number)
                sock.close()

    def explain(self, number: int) -> int | None:
        """End a cell and give its exit status, or None if the server is gone."""
        with self._mutex:
            self._order(control.EXPLAIN, number)
            try:
                status: int = control.STATUS.unpack(self._link.recv_bytes(control.STATUS.size))[0]
            except (EOFError, OSError):
                self.close()
                return None
            return status

    def _order(self, order: int, number: int) -> None:
        try:
            self._link.send_bytes(control.ORDER.pack(order, number))
        except OSError:
            self.close()

    def close(self) -> None:
        """End the server and all its cells, and wait for that."""
        with self._mutex:
            if self.gone:
                return
            self._hang_up()
        if not self.ready:
            self._process.kill()
        # The server closes the socket of spares only by exiting, which `Popen.wait` would poll for.
        steps.ready(self._spares.fileno(), 0, monotonic() + _LINK_SECONDS)
        self._process.kill()
        self._process.wait()
        self._spares.close()

    def abandon(self) -> None:
        """In a forked host: let go of the parent's server and cells without touching them."""
        self._mutex = threading.RLock()
        self._hang_up()
        self._spares.close()
        for sock in self._sockets.values():
            sock.close()
        self._sockets.clear()
        self._process.returncode = 0

    def _hang_up(self) -> None:
        self.gone = True
        (self._link or self._control).close()
        if self._process.stderr:
            self._process.stderr.close()


def out_of_resources(cause: str | None) -> CellError:
    return CellError(
        f"A cell could not be started: {cause}. Raise `ulimit -n` or `ulimit -u`, or lower max_cells.",
        "resources",
    )
