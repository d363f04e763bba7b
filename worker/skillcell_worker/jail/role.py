"""Jailed cells. The process that the fork server makes is the supervisor."""

import os
import signal
import socket
from contextlib import suppress
from itertools import count

import landlockpy

from skillcell_protocol.messages.jail import Support
from skillcell_protocol.rules import guarded
from skillcell_worker import serving
from skillcell_worker.jail import folders, kernel, namespaces
from skillcell_worker.jail.machine import Machine, survey
from skillcell_worker.jail.script import Interpreter
from skillcell_worker.jail.supervisor import Supervisor, rehearse
from skillcell_worker.runner import dummy

STOP_SIGNAL = signal.SIGTERM

_folder: str
_support: Support
_machine: Machine | None
_interpreter: Interpreter
_numbers = count()
_scratch: dict[int, str] = {}
"""By supervisor. In a supervisor, its own is under 0."""


def prepare(folder: str, highest_abi: int = landlockpy.flags.LATEST_ABI, hide: bool = True) -> None:
    """The fork server passes only `folder`. Tests reach the rest through a role module of their own."""
    global _folder, _support, _machine, _interpreter
    _folder = folder
    _support, _machine = survey(folder, highest_abi, hide)
    dummy.run()
    # Looked up and built once here, and not in every cell.
    for name in ("capset", "openat2", "landlock_restrict_self", "landlock_add_rule"):
        kernel.number(name)
    guarded.guards("/.env")
    rehearse()
    _interpreter = Interpreter()
    _interpreter.warm_up()


def fork() -> int:
    # Held back until the supervisor can clean up. The first process of a namespace would lose it.
    signal.pthread_sigmask(signal.SIG_BLOCK, [STOP_SIGNAL])
    pid = None
    try:
        if _support.namespaces:
            with suppress(OSError):  # The user's quota of namespaces may be spent.
                pid = namespaces.fork()
        pid = os.fork() if pid is None else pid
    finally:
        number = next(_numbers)
        if pid != 0:
            signal.pthread_sigmask(signal.SIG_UNBLOCK, [STOP_SIGNAL])
    _scratch[pid] = f"{_folder}/{number}"  # Short, as the path of a Unix socket in it must be.
    return pid


def serve(sock: socket.socket, warm: bool) -> None:
    handlers = {"support": lambda: _support}
    if _machine is not None:
        Supervisor(_machine, _interpreter, sock, _scratch[0]).serve(os.getpid() == 1, warm, handlers)
        return
    signal.pthread_sigmask(signal.SIG_SETMASK, ())
    sock.recv(1)
    serving.serve(sock, "jail", handlers)


def reaped(pid: int) -> None:
    folders.remove(_scratch.pop(pid))


def finish() -> None:
    folders.remove(_folder)
