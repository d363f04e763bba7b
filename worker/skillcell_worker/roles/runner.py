"""Sealed cells that run a package's functions."""

import socket
from contextlib import closing
from functools import partial

from skillcell_worker import calls, heap, sealed, sealing, seccomp, serving

_walls: seccomp.Filter


def prepare() -> None:
    global _walls
    sealed.prepare()
    _walls = sealing.prepare()
    with serving.Stage() as stage:
        for _ in range(heap.REHEARSALS):
            _rehearse(stage)


def serve(sock: socket.socket, warm: bool) -> None:
    with serving.Stage() as stage:
        _walls.install()
        if serving.has_time(sock, warm):
            _rehearse(stage)
            heap.settle()
    _serve(calls.Calls(), sock)


def _serve(tools: calls.Calls, sock: socket.socket) -> None:
    handlers: serving.Handlers = {"bind": tools.bind, "call": tools.call}
    serving.serve(sock, "runner", handlers, serving.stay_awake(sock, tools.get_ready))


def _rehearse(stage: serving.Stage) -> None:
    with closing(calls.Calls()) as dummy:
        stage.rehearse(
            partial(_serve, dummy), ("bind", (calls.WARM_UP_PROGRAM, "")), ("call", calls.WARM_UP_CALL)
        )
