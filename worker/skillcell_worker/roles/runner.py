"""Sealed cells that run a package's functions."""

import socket
from contextlib import closing
from functools import partial

from skillcell_worker import calls, sealed, sealing, seccomp, serving, warming

_walls: seccomp.Filter
# Made in the server, where it costs once. Each cell has its own copy, by the fork.
_tools = calls.Calls()


def prepare() -> None:
    global _walls
    sealed.prepare()
    _walls = sealing.prepare()
    warming.practise(_rehearse)


def serve(sock: socket.socket, warm: bool) -> None:
    rested = warming.seal_and_warm(sock, warm, _walls, _rehearse)
    warming.await_nudge(sock, calls.stir if rested else None)
    _serve(_tools, sock, rested)


def _serve(tools: calls.Calls, sock: socket.socket, rested: bool = True) -> None:
    handlers: serving.Handlers = {"bind": tools.bind, "call": tools.call}
    serving.serve(sock, "runner", handlers, warming.stay_awake(sock, tools.get_ready) if rested else None)


def _rehearse(stage: warming.Stage) -> None:
    calls.stir()
    with closing(calls.Calls()) as dummy:
        stage.rehearse(
            partial(_serve, dummy), ("bind", (calls.WARM_UP_PROGRAM, "")), ("call", calls.WARM_UP_CALL)
        )
