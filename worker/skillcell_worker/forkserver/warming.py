"""How a spare gets ready while no one is waiting for it: it is sealed here, and then warms up."""

import os
import select
import socket
import sys
from collections.abc import Callable
from time import monotonic
from typing import Any, Self

from skillcell_protocol import wire
from skillcell_protocol.phases import FATAL
from skillcell_worker import serving
from skillcell_worker.confine.seccomp import Filter
from skillcell_worker.forkserver import heap

# The interpreter rewrites code that has run this often, which a cell would pay for in page faults.
_SERVER_REHEARSALS = 10
_BURST_OVER_MS = 30
_AWAKE_SECONDS = 0.0005


class FakeHost:
    """A make-believe host to rehearse with. It must be made before the cell is sealed."""

    def __init__(self) -> None:
        self._host, self._cell = socket.socketpair(type=socket.SOCK_SEQPACKET)

    def rehearse(
        self, serve: Callable[[socket.socket], None], *requests: tuple[str, tuple[Any, ...]]
    ) -> None:
        """Have `serve` answer dummy requests, through all the code that real ones will take."""
        for sequence, (name, arguments) in enumerate(requests, 1):
            serving.send(self._host, wire.packer()((sequence, name, arguments)))
        self._host.send(b"\0")  # Too short for a header, so it ends the talk. gVisor drops an empty one.
        with serving.aside():
            serve(self._cell)
        for _ in requests:
            self._host.recv(wire.FIRST_READ)

    def attach(self) -> None:
        """Be this process's host, which hears why it ends."""
        serving.attach(self._cell)

    def abort_reason(self) -> tuple[str, str] | None:
        """The kind and detail with which a fork that shared this host aborted, if it did."""
        waiting = _watching(self._host)
        while waiting.poll(0):
            _, status, payload = wire.unpack_trusted(self._host.recv(wire.FIRST_READ)[wire.HEADER :])
            if status == FATAL:
                return payload[0], payload[1]
        return None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._host.close()
        self._cell.close()


def warm_up_server(rehearse: Callable[[FakeHost], None]) -> None:
    """In a fork server."""
    # A new entry in this cache lets go of an old one's name, which writes to that name's page.
    (getattr(sys, "_clear_internal_caches", None) or sys._clear_type_cache)()
    with FakeHost() as host:
        for _ in range(_SERVER_REHEARSALS):
            rehearse(host)


def seal_and_warm(
    sock: socket.socket, warm: bool, walls: Filter, rehearse: Callable[[FakeHost], None]
) -> bool:
    """Seal this cell, and say whether it had time to rehearse. It reads nothing from the host.

    One that was made in a burst rehearses only if the burst passes it by.
    """
    waiting = _watching(sock)
    host = None if waiting.poll(0) else FakeHost()
    walls.install()
    if host is None:
        return False
    with host:
        if waiting.poll(0 if warm else _BURST_OVER_MS):
            return False
        rehearse(host)
        heap.settle()
    return True


def spin_after_bind(sock: socket.socket, first: Callable[[], None]) -> Callable[[], None]:
    """To run after the first request. A call often follows sooner than a sleeping core would wake."""
    waiting = _watching(sock)
    done = False

    def idle() -> None:
        nonlocal done
        if not done:
            done = True
            first()
            until = monotonic() + _AWAKE_SECONDS
            os.sched_yield()
            while not waiting.poll(0) and monotonic() < until:
                os.sched_yield()

    return idle


def prefetching(sock: socket.socket, *chores: Callable[[], object]) -> Callable[[], None]:
    """Run the chores until a request comes. They fetch a spare's cold code: 13% of an inspection."""
    waiting = _watching(sock)

    def prefetch() -> None:
        for chore in chores:
            chore()
            if waiting.poll(0):
                return

    return prefetch


def _watching(sock: socket.socket) -> "select.poll":
    waiting = select.poll()
    waiting.register(sock, select.POLLIN)
    return waiting
