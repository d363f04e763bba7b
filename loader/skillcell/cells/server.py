"""A jailed server and its sealed relay, which live and end as one cell."""

from contextlib import ExitStack
from typing import Any

from msgspec import to_builtins

from skillcell.base.errors import CellError
from skillcell.base.steps import Steps
from skillcell.cells import launching
from skillcell.cells.channel import Cell, Failure, Undelivered
from skillcell.cells.jail.host import Jail
from skillcell.cells.jail.machine import greet
from skillcell.cells.jail.running import Lasting, socket_pair
from skillcell.cells.pool import Pools
from skillcell.cells.tenant import Tenant
from skillcell_protocol import limits
from skillcell_protocol.messages.servers import Launch, Relayed

_FAULTS = {
    "flood": ("The server wrote more than one request allows, and was ended.", "output"),
    "list": (
        f"The server lists over {limits.TOOLS} tools or pages, or {limits.MANIFEST_BYTES // limits.MIB} MiB.",
        "output",
    ),
    "version": ("The server speaks no version of MCP that skillcell knows. Add another release.", "protocol"),
    "refused": ("The server refused to start or to list its tools. `skillcell trial` shows why.", "protocol"),
    "protocol": ("The server's answer is not one that MCP allows.", "protocol"),
}


class ServerCell(Cell):
    def __init__(self, relay: Cell, process: Lasting) -> None:
        super().__init__(relay.server, relay.number, relay.sock, "relay")
        self.process = process
        self.said = ""
        """The server's own words for a fault."""

    def request(
        self, name: str, arguments: tuple[object, ...], deadline: float, limit: int = limits.BULK_BYTES
    ) -> Steps[Any]:
        """A call gives its result, and `list` the tool list's file."""
        self.process.values = arguments[2:]  # Kept out of the audit log.
        try:
            reply: Relayed = yield from super().request(name, arguments, deadline, limit)
        except Failure as failure:
            if failure.kind == "drift":
                self.close()
            yield from self._look()
            raise
        if reply.fault:
            self.said = reply.detail
            self.close()
            yield from self.process.ended()
            raise self._error(reply.fault)
        yield from self._look()
        if reply.result is None:
            return reply.listing
        structured = reply.result.structured_content
        content = {"content": to_builtins(reply.result.content)}
        return content if structured is None else content | {"structuredContent": structured}

    def _look(self) -> Steps[None]:
        """Log what the walls stopped."""
        try:
            yield from self.process.look()
        except BaseException:
            self.close()
            raise

    def _error(self, fault: str) -> CellError:
        if fault in _FAULTS:
            return CellError(*_FAULTS[fault])
        if fault == "undelivered":
            self.process.log_unheard()
            return Undelivered("The server had ended before it was asked.")
        status = self.process.returncode
        how = "" if status is None or status < 0 else f" with status {status}"
        return self.process.error or CellError(f"The server ended{how}. `skillcell trial` shows its log.")

    def kill(self) -> None:
        self.process.kill()
        super().kill()

    def close(self) -> None:
        try:
            self.process.close()
        finally:
            super().close()


def start(pools: Pools, jail: Jail, launch: Launch, tenant: Tenant) -> Steps[ServerCell]:
    """The host makes the socket between the two, and keeps neither end."""
    command, env = launching.filled(launch, jail.variables(tenant.env))
    ours, theirs = socket_pair()
    with ours, theirs, ExitStack() as undo:
        process = yield from jail.spawn(command, theirs.fileno(), env, tenant)
        undo.enter_context(process)
        relay = undo.enter_context((yield from pools.take("relay")))
        greet(relay, ours.fileno())
        undo.pop_all()
    return ServerCell(relay, process)
