"""Functions that run in a jail."""

import socket
from contextlib import ExitStack
from typing import Any

from skillcell.base import forking
from skillcell.base.errors import CellError
from skillcell.base.steps import Steps
from skillcell.cells.cell import Cell, Failure, Undelivered
from skillcell.cells.channel import Channel
from skillcell.cells.jail import machine
from skillcell.cells.jail.running import RunningJail, socket_pair
from skillcell.cells.kind import Kind
from skillcell.cells.tenant import Tenant
from skillcell.cells.terms import Watch
from skillcell_protocol import limits


class JailedKind(Kind):
    def prepare(self) -> None:
        machine.require(self._pools)

    def start(
        self, tenant: Tenant, deadline: float, watch: Watch, spare: Channel | None = None
    ) -> Steps[Cell]:
        ours, theirs = socket_pair()
        with ExitStack() as undo:
            undo.callback(ours.close)
            with theirs:
                running = yield from self.jail.spawn(theirs.fileno(), tenant)
            cell = undo.enter_context(JailedCell(running, ours))
            watch(cell)
            yield from cell.request("bind", (self._examination.program,), deadline)
            undo.pop_all()
        return cell


class JailedCell(Channel):
    """Takes `bind` and `call` over a socket of its own, so the body never speaks for its supervisor."""

    def __init__(self, jail: RunningJail, sock: socket.socket) -> None:
        super().__init__(jail.supervisor.server, jail.supervisor.number, sock, "runner")
        sock.setblocking(False)
        self._jail = jail
        forking.watch(self)

    def after_fork(self) -> None:
        self.sock.close()

    def request(
        self, name: str, arguments: tuple[object, ...], deadline: float, limit: int = limits.BULK_BYTES
    ) -> Steps[Any]:
        self._jail.values = arguments[2:]
        try:
            result = yield from super().request(name, arguments, deadline, limit)
        except Failure:
            yield from self._check()
            raise
        except CellError as error:
            self.close()
            yield from self._jail.ended()
            if isinstance(error, Undelivered):
                self._jail.log_idle_limit()
                raise
            raise self._jail.error or error from None
        yield from self._check()
        return result

    def _check(self) -> Steps[None]:
        try:
            yield from self._jail.look()
            if self._jail.error:
                raise self._jail.error
        except BaseException:  # With its supervisor gone, the body's last calls may have failed.
            self.close()
            raise

    def exit_status(self) -> int | None:
        self._jail.close()
        return self._jail.returncode

    def kill(self) -> None:
        self._jail.kill()

    def close(self) -> None:
        self.closed = True
        with self.sock:
            self._jail.close()
