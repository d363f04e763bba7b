"""Sealed cells that speak to an MCP server.

Before its first request the host sends one byte, which carries the socket to the server.
"""

import socket

from skillcell_worker import serving
from skillcell_worker.confine import sealing, seccomp
from skillcell_worker.forkserver import proving
from skillcell_worker.relay.link import Link
from skillcell_worker.relay.relay import Relay
from skillcell_worker.runner import conversions

_walls: seccomp.Filter


def prepare() -> None:
    global _walls
    _walls = sealing.prepare()
    _validate()
    proving.prove(_walls, lambda _: _validate())


def _validate() -> None:
    conversions.validator({"type": "object"}).validate({})


def serve(sock: socket.socket, warm: bool) -> None:
    # A sealed cell cannot receive a descriptor. Nothing is read from this one until the walls are up.
    for descriptor in socket.recv_fds(sock, 1, 1)[1]:
        server = socket.socket(fileno=descriptor)
        server.setblocking(False)
        _walls.install()
        serving.serve(sock, "relay", Relay(Link(server)).handlers())
