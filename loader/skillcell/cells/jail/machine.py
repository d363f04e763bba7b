"""Whether this machine can confine a jailed cell."""

import socket
import struct
from contextlib import suppress
from weakref import WeakKeyDictionary

from skillcell.base import steps
from skillcell.base.errors import SandboxUnavailable
from skillcell.cells.channel import Cell
from skillcell.cells.forkserver import ForkServer
from skillcell.cells.pool import Pools
from skillcell_protocol.messages.jail import LEAST_ABI, Support

_supports: WeakKeyDictionary[ForkServer, Support] = WeakKeyDictionary()


def support(pools: Pools) -> Support:
    """What this machine can enforce in a jail."""
    server = pools.ready("jail")
    if server not in _supports:
        with steps.run(pools.take("jail")) as cell:
            greet(cell, None)
            _supports[server] = cell.ask("support")
    return _supports[server]


def require(pools: Pools) -> None:
    found = support(pools)
    if problem := found.problem:
        if found.abi >= LEAST_ABI:
            pools.ready("jail").close()  # The next server looks again: the disk may only have been full.
        raise SandboxUnavailable(f"No jailed cell can be confined here: {problem}.")


def greet(cell: Cell, descriptor: int | None) -> None:
    """Send the byte that opens a conversation with a supervisor or a relay, and with it a descriptor."""
    rights = (
        [] if descriptor is None else [(socket.SOL_SOCKET, socket.SCM_RIGHTS, struct.pack("i", descriptor))]
    )
    with suppress(OSError):  # The request that follows says why the cell has gone.
        cell.sock.sendmsg([b"\0"], rights, socket.MSG_NOSIGNAL)
