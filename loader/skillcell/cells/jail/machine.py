"""Whether this machine can confine a jailed cell."""

from time import monotonic
from typing import Any
from weakref import WeakKeyDictionary

from skillcell.base import steps
from skillcell.base.errors import SandboxUnavailable
from skillcell.base.steps import Steps
from skillcell.cells.channel import Channel
from skillcell.cells.forkserver import START_SECONDS, ForkServer
from skillcell.cells.pool import Pools
from skillcell_protocol.messages.jail import LEAST_ABI, Support

_supports: WeakKeyDictionary[ForkServer, Support] = WeakKeyDictionary()


def support(pools: Pools) -> Support:
    """What this machine can enforce in a jail."""
    server = pools.ready("jail")
    if server not in _supports:
        _supports[server] = steps.run(pools.take("jail", _ask_support))
    return _supports[server]


def require(pools: Pools) -> None:
    found = support(pools)
    if problem := found.problem:
        if found.abi >= LEAST_ABI:
            pools.ready("jail").close()  # The next server looks again: the disk may only have been full.
        raise SandboxUnavailable(f"No jailed cell can be confined here: {problem}.")


def _ask_support(cell: Channel) -> Steps[Any]:
    with cell:
        cell.send_descriptor(None)
        return (yield from cell.request("support", (), monotonic() + START_SECONDS))
