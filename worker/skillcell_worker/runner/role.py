"""Sealed cells that run a package's functions."""

import socket
from contextlib import closing

from skillcell_worker import serving
from skillcell_worker.confine import sealing, seccomp
from skillcell_worker.forkserver import proving, warming
from skillcell_worker.runner import calls, dummy
from skillcell_worker.runner.sealed import standard

_walls: seccomp.Filter
# For a cell made in a burst. One with time makes its own, since `bind` would have to copy this one's pages.
_tools = calls.Calls()


def prepare() -> None:
    global _walls
    standard.prepare()
    _walls = sealing.prepare()
    warming.warm_up_server(_rehearse)
    proving.prove(_walls, _rehearse)


def serve(sock: socket.socket, warm: bool) -> None:
    warmed = warming.seal_and_warm(sock, warm, _walls, _rehearse)
    _serve(calls.Calls() if warmed else _tools, sock, warmed)


def _serve(tools: calls.Calls, sock: socket.socket, warmed: bool = True) -> None:
    handlers: serving.Handlers = {"bind": tools.bind, "call": tools.call}
    serving.serve(
        sock, "runner", handlers, warming.spin_after_bind(sock, tools.get_ready) if warmed else None
    )


def _rehearse(host: warming.FakeHost) -> None:
    with closing(calls.Calls()) as tools:
        # Not a partial, whose own C frames would leave the real ones on other pages of the stack.
        host.rehearse(lambda sock: _serve(tools, sock), *dummy.REQUESTS)
