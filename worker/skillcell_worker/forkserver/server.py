"""The fork server: single-threaded, with no secret and no package's bytes in it."""

import importlib
import os
import select
import signal
import socket
import sys
import time
from collections import deque
from contextlib import suppress
from typing import Any, NoReturn

from skillcell_protocol import control
from skillcell_worker import serving
from skillcell_worker.confine import descriptors, rlimits, seccomp
from skillcell_worker.forkserver import heap

# The control link carries bytes, so multiprocess has no use for dill, which would make each fork dearer.
sys.modules["dill"] = None  # type: ignore[assignment]
from multiprocess.connection import Connection  # noqa: E402

# While the host has spares left, a fork waits for the load that took one to get out of the way.
_PATIENCE = 0.002
# Orders closer together than this are a burst.
_BURST = 0.008
_REMEMBERED = 1024
_PROMPTS = (signal.SIGCHLD, signal.SIGCONT)


class Server:
    def __init__(self, role: Any, link: Any, spares: socket.socket, host: int) -> None:
        self.role = role
        self.link = link
        self.spares = spares
        self.host = host
        self.pid = os.getpid()
        self.made = 0
        self.owed: deque[float] = deque()
        self.in_burst = False
        self.last_due = 0.0
        self.pids: dict[int, int] = {}
        self.numbers: dict[int, int] = {}
        self.statuses: dict[int, int] = {}

    def run(self) -> None:
        woken, waker = os.pipe2(os.O_NONBLOCK)
        signal.set_wakeup_fd(waker, warn_on_full_buffer=False)
        for number in _PROMPTS:
            signal.signal(number, lambda *_: None)
        # This signal follows the host's thread, not the host, so it only prompts a look at our parent.
        # It is the one that also reaches a server that someone has stopped.
        seccomp.signal_on_parent_death(signal.SIGCONT)
        events = select.poll()
        events.register(woken, select.POLLIN)
        events.register(self.link, select.POLLIN)
        while os.getppid() == self.host:
            wait = max(0.0, self.owed[0] - time.monotonic()) * 1000 if self.owed else None
            if self.in_burst:
                wait = 0
            ready = events.poll(wait)
            for descriptor, _ in ready:
                if descriptor == woken:
                    os.read(woken, 4096)
                    while self.numbers and self.reap(-1, os.WNOHANG):
                        pass
                else:
                    self.obey(*control.ORDER.unpack(self.link.recv_bytes()))
            if self.owed and not ready:
                self.owed.popleft()
                self.deliver()
                self.in_burst &= bool(self.owed)

    def obey(self, order: int, number: int) -> None:
        if order in (control.FORK, control.RUSH):
            due = time.monotonic() + _PATIENCE
            self.owed += [due] * (number - self.made - len(self.owed))
            if self.owed:  # Only a delivery ends a burst, and a repeated order may leave none to make.
                self.in_burst |= order == control.RUSH or (bool(self.made) and due - self.last_due < _BURST)
            self.last_due = due
            return
        if pid := self.pids.get(number):
            self.stop(pid)
        if order == control.STATUS_OF:
            if pid:
                self.reap(pid)
            self.link.send_bytes(control.STATUS.pack(self.statuses.get(number, 0)))

    def deliver(self) -> None:
        number, self.made = self.made, self.made + 1
        try:
            ours, pid = self.fork(number, warm=not self.in_burst)
            self.pids[number], self.numbers[pid] = pid, number
            with ours:  # This too can fail: a user may have only so many descriptors in transit.
                # Not multiprocess's `sendfds`, which from Python 3.14 waits for the host to take the spare.
                socket.send_fds(self.spares, [b"\0"], [ours.fileno()])
        except OSError:
            self.spares.send(b"\0")

    def fork(self, number: int, warm: bool) -> tuple[socket.socket, int]:
        ours, theirs = socket.socketpair()
        with theirs:
            theirs.send(control.NUMBER.pack(number))
            pid: int = getattr(self.role, "fork", heap.fork)()
            if pid == 0:
                self.become_cell(theirs, warm)
        return ours, pid

    def become_cell(self, sock: socket.socket, warm: bool) -> NoReturn:
        try:
            serving.attach(sock)
            seccomp.signal_on_parent_death(getattr(self.role, "STOP_SIGNAL", signal.SIGKILL))
            signal.set_wakeup_fd(-1)
            if hasattr(self.role, "fork"):  # A sealed cell has no children, and no way to see a handler.
                for number in _PROMPTS:
                    signal.signal(number, signal.SIG_DFL)
            descriptors.close_all_but(sock.fileno())
            if os.getppid() in (self.pid, 0):  # 0 in a namespace, which hides the parent.
                self.role.serve(sock, warm)
            os._exit(0)
        except seccomp.Unconfinable as error:
            serving.abort("unconfined", str(error))
        except MemoryError:
            pass  # Reported below, once the traceback has let go of the memory.
        except BaseException as error:
            serving.abort("internal", type(error).__name__)
        serving.abort("memory")

    def stop(self, pid: int) -> None:
        # Only this process reaps its cells, so the number cannot have passed to another process.
        os.kill(pid, getattr(self.role, "STOP_SIGNAL", signal.SIGKILL))
        if hasattr(self.role, "STOP_SIGNAL"):
            os.kill(pid, signal.SIGCONT)  # A stopped process runs no handler.

    def reap(self, pid: int, options: int = 0) -> bool:
        pid, status = os.waitpid(pid, options)
        if (number := self.numbers.pop(pid, None)) is not None:
            del self.pids[number]
            self.statuses[number] = os.waitstatus_to_exitcode(status)
            if len(self.statuses) > _REMEMBERED:
                del self.statuses[next(iter(self.statuses))]
            if hasattr(self.role, "reaped"):
                self.role.reaped(pid)
        return pid != 0

    def finish(self) -> None:
        for pid in self.numbers:
            self.stop(pid)
        while self.numbers:
            self.reap(-1)
        if hasattr(self.role, "finish"):
            self.role.finish()


def _reset_inherited(*sockets: int) -> None:
    """Undo what an exec lets through from the host: ignored and blocked signals, and socket timeouts."""
    for number in signal.valid_signals() - {signal.SIGPIPE, signal.SIGXFSZ}:  # Python ignores these itself.
        if signal.getsignal(number) == signal.SIG_IGN:
            signal.signal(number, signal.default_int_handler if number == signal.SIGINT else signal.SIG_DFL)
    signal.pthread_sigmask(signal.SIG_SETMASK, ())
    for descriptor in sockets:
        os.set_blocking(descriptor, True)


def main(role_module: str, settings: str, *numbers: str) -> NoReturn:
    link_fd, spares_fd, host, memory = map(int, numbers)
    link = Connection(link_fd)
    _reset_inherited(link_fd, spares_fd)
    # From Python 3.13 the text of `-c` is kept, and a cell's tracebacks would quote it for any "<string>".
    for name in ("cache", "_interactive_cache"):
        getattr(sys.modules.get("linecache"), name, {}).clear()
    try:
        seccomp.require()
        role = importlib.import_module(role_module)
        role.prepare(*[settings] if settings else [])
    except seccomp.Unconfinable as error:
        link.send_bytes(str(error).encode())
        os._exit(1)
    rlimits.install(memory)
    os.dup2(0, 2)  # Until now, a failure to start went to the host.
    server = Server(role, link, socket.socket(fileno=spares_fd), host)
    heap.compact()
    try:
        with suppress(EOFError, ConnectionError):
            link.send_bytes(b"")
            server.run()
    finally:
        server.finish()
    os._exit(0)
