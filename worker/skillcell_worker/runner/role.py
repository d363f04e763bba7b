"""Sealed cells that run a package's functions."""

import socket
from contextlib import closing

from skillcell_worker import serving
from skillcell_worker.confine import sealing, seccomp
from skillcell_worker.forkserver import proving, warming
from skillcell_worker.runner import calls, dummy, sealed

_walls: seccomp.Filter
# For a cell made in a burst. One with time makes its own, since `bind` would have to copy this one's pages.
_tools = calls.Calls()


def prepare() -> None:
    global _walls
    sealed.prepare()
    _walls = sealing.prepare()
    warming.practise(_rehearse)
    proving.prove(_walls, _rehearse)


def serve(sock: socket.socket, warm: bool) -> None:
    rested = warming.seal_and_warm(sock, warm, _walls, _rehearse)
    _serve(calls.Calls() if rested else _tools, sock, rested)


def _serve(tools: calls.Calls, sock: socket.socket, rested: bool = True) -> None:
    handlers: serving.Handlers = {"bind": tools.bind, "call": tools.call}
    serving.serve(sock, "runner", handlers, warming.stay_awake(sock, tools.get_ready) if rested else None)


def _rehearse(stage: warming.Stage) -> None:
    with closing(calls.Calls()) as tools:
        # Not a partial, whose own C frames would leave the real ones on other pages of the stack.
        stage.rehearse(lambda sock: _serve(tools, sock), *dummy.REQUESTS)
