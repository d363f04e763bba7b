"""Sealed cells that run a package's functions."""

import socket

from skillcell_worker import calls, sealed, sealing, seccomp, serving

_walls: seccomp.Filter


def prepare() -> None:
    global _walls
    sealed.prepare()
    _walls = sealing.prepare()
    calls.warm_up()


def serve(sock: socket.socket, warm: bool) -> None:
    _walls.install()
    if warm:
        calls.warm_up()
    tools = calls.Calls()
    serving.serve(sock, "runner", {"bind": tools.bind, "call": tools.call})
