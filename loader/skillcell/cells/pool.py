"""Fresh cells, by role. Each role has a fork server, which keeps a few confined spares ready."""

import os
import threading
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from math import inf
from time import monotonic

from skillcell.base import forking
from skillcell.base.errors import CellError, SkillcellError
from skillcell.base.places import place
from skillcell.base.steps import Steps, T
from skillcell.cells import linux
from skillcell.cells.cell import Undelivered
from skillcell.cells.channel import Channel
from skillcell.cells.forkserver import START_SECONDS, ForkServer, out_of_resources, started_early
from skillcell.trust.policy import Policy
from skillcell_protocol import limits

ROLES = {role: f"skillcell_worker.{role}.role" for role in ("parser", "runner", "jail", "relay")}


class Pools:
    def __init__(self, policy: Policy, cache: str | None = None) -> None:
        linux.require_proc()
        self._cache = cache
        # A jail sets its own limits, on the processes that it starts.
        self._memory = {
            "parser": limits.PARSE_MEMORY,
            "relay": limits.PARSE_MEMORY,
            "runner": policy.memory_mb * limits.MIB,
        }
        self._spares = policy.spares
        self._mutex = threading.Lock()
        self.servers: dict[str, ForkServer] = {}
        self.closed = False
        forking.watch(self)
        _fill_standard_streams()

    def start(self, role: str) -> ForkServer:
        """The role's server, started if need be. It may not be ready yet."""
        with self._mutex:
            if self.closed:
                raise SkillcellError("This loader is closed. Make a new one.")
            server = self.servers.get(role)
            if server is None or server.gone:
                _fill_standard_streams()
                settings = self._jail_settings() if role == "jail" else ""
                server = started_early.pop(ROLES[role], None)
                server = server or ForkServer(ROLES[role], self._memory.get(role, 0), settings)
                server.wanted = self._spares
                self.servers[role] = server
            return server

    def _jail_settings(self) -> str:
        """A new folder for one server's jails. It lies in the cache, which no grant reaches."""
        return os.path.join(os.path.realpath(place("cache", self._cache)), "jails", os.urandom(4).hex())

    def ready(self, role: str, deadline: float = inf) -> ForkServer:
        """The role's server, once it can make cells or the deadline has come. Raises SandboxUnavailable."""
        server = self.start(role)
        server.wait_until_ready(deadline)
        return server

    def nudge(self, role: str) -> None:
        """Wake the next spare now, so that it is awake when its first request comes."""
        if server := self.servers.get(role):
            server.nudge()

    def ready_spare(self, role: str) -> Channel | None:
        """A spare, if that takes no wait. It may have died."""
        server = self.servers.get(role)
        try:
            if server and server.ready and not server.gone and (spare := server.take()):
                return Channel(server, spare[0], spare[1], role)
        except CellError:
            pass
        return None

    def restock(self) -> None:
        """For when no load or call is waiting."""
        for server in list(self.servers.values()):
            if server.ready and not server.gone:
                server.restock()

    def take(
        self,
        role: str,
        first: Callable[[Channel], Steps[T]],
        deadline: float | None = None,
        cell: Channel | None = None,
    ) -> Steps[T]:
        """Have `first` make the first request to a cell that has seen no package, such as `cell`.

        Any spare may be dead, or date from a shortage that has passed, so one that did not read the request
        is replaced. If `first` succeeds, the cell is its to close.
        """
        losses, failure = 0, None
        while losses <= self._spares + 3:
            if cell is None:
                deadline = deadline or monotonic() + START_SECONDS
                server = self.servers.get(role)
                if server is None or server.gone or not server.ready:
                    server = yield partial(self.ready, role, deadline)
                try:
                    spare = server.take() if server.ready else None
                except CellError as error:
                    losses, failure = losses + 1, error
                    continue
                if spare is None:
                    if monotonic() > deadline:
                        raise out_of_resources("none was ready before the deadline")
                    if server.gone:
                        losses += 1
                    else:
                        yield partial(server.await_spare, deadline)
                    continue
                cell = Channel(server, spare[0], spare[1], role)
            try:
                return (yield from first(cell))
            except BaseException as error:
                cell.close()
                if not isinstance(error, Undelivered):
                    raise
                cell, losses = None, losses + 1
        raise failure or out_of_resources("each one ends as it starts")

    def close(self) -> None:
        with self._mutex:
            self.closed = True
        for server in self.servers.values():
            server.close()

    def after_fork(self) -> None:
        self._mutex = threading.Lock()
        for server in self.servers.values():
            server.abandon()
        self.servers = {}


def _fill_standard_streams() -> None:
    """Where one is closed, a socket would get its number, and what the host prints would go to a cell."""
    with suppress(OSError):
        while (descriptor := os.open(os.devnull, os.O_RDWR)) <= 2:
            pass
        os.close(descriptor)
