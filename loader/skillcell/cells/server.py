"""A jailed server and its sealed relay, which live and end as one cell."""

from contextlib import ExitStack
from typing import Any

from msgspec import to_builtins

from skillcell.base.errors import CellError
from skillcell.base.steps import Steps
from skillcell.cells import launching
from skillcell.cells.cell import Cell, Failure, Undelivered
from skillcell.cells.channel import Channel
from skillcell.cells.jail import machine
from skillcell.cells.jail.running import RunningJail, socket_pair
from skillcell.cells.kind import Kind
from skillcell.cells.tenant import Tenant
from skillcell.cells.terms import Watch
from skillcell.state import runtimes
from skillcell.trust.report import shell_word
from skillcell_protocol import limits
from skillcell_protocol.messages.servers import Relayed
from skillcell_protocol.rules.text import inert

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


class ServerKind(Kind):
    """Each cell is a new start of the server, whose tool list must be the approved one."""

    gives_content = True
    latest: "ServerCell | None" = None
    """For a trial, which shows what the server said."""

    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        self.launch = launching.launch_of(self._examination)
        self.terms = self.terms._replace(runtime=launching.pinned_runtime(self.launch) or self.terms.runtime)
        self.causes = Kind.causes | {
            "raised": "reported an error",
            "result": "returned something that is not an MCP tool result",
            "drift": "lists other tools than were approved, and was stopped. Capture its list again with the "
            f"same grants, and review it: skillcell trial {shell_word(self._snapshot.source)}",
        }

    def prepare(self) -> None:
        machine.require(self._pools)
        if self.terms.runtime:  # A machine's first load may download it.
            runtimes.ensure(self.terms.runtime, self._site.cache)

    def start(
        self, tenant: Tenant, deadline: float, watch: Watch, spare: Channel | None = None
    ) -> Steps[Cell]:
        bind = (self._examination.program, self._snapshot.digest)
        try:
            return (yield from self.open(tenant, deadline, watch, "bind", bind))[0]
        except CellError as error:
            granted = self.jail.variables(tenant.env)
            if names := ", ".join(
                inert(name) for name in self.launch.permissions.env[:5] if name not in granted
            ):
                error.args = (
                    f"{error} It asks for {names}, which must be both set here and granted with --env.",
                )
            raise

    def open(
        self, tenant: Tenant, deadline: float, watch: Watch, request: str, arguments: tuple[object, ...]
    ) -> Steps[tuple[Cell, Any]]:
        """A new cell and its first reply. The host keeps neither end of the socket between its halves."""
        command, env = launching.filled(self.launch, self.jail.variables(tenant.env))
        ours, theirs = socket_pair()
        with ours, ExitStack() as undo:
            with theirs:
                process = yield from self.jail.spawn(theirs.fileno(), tenant, command, env)
            undo.callback(process.close)

            def first(relay: Channel) -> Steps[tuple[Cell, Any]]:
                watch(cell := ServerCell(relay, process))
                self.latest = cell if self._trace else None
                relay.send_descriptor(ours.fileno())
                return cell, (yield from cell.request(request, arguments, deadline))

            opened = yield from self._pools.take("relay", first)
            undo.pop_all()
        return opened


class ServerCell(Cell):
    def __init__(self, relay: Channel, process: RunningJail) -> None:
        self._relay = relay
        self.process = process
        self.closed = False
        self.said = ""
        """The server's own words for a fault."""

    def request(
        self, name: str, arguments: tuple[object, ...], deadline: float, limit: int = limits.BULK_BYTES
    ) -> Steps[Any]:
        """A call gives its result, and `list` the tool list's file."""
        self.process.values = arguments[2:]  # Kept out of the audit log.
        try:
            reply: Relayed = yield from self._relay.request(name, arguments, deadline, limit)
        except Failure as failure:
            if failure.kind == "drift":
                self.close()
            yield from self._look()
            raise
        except BaseException as error:
            # A relay that died unused is replaced, and its server kept.
            if self._relay.closed and (name == "call" or not isinstance(error, Undelivered)):
                self.close()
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
            self.process.log_idle_limit()
            return Undelivered("The server had ended before it was asked.")
        status = self.process.returncode
        how = "" if status is None or status < 0 else f" with status {status}"
        return self.process.error or CellError(f"The server ended{how}. `skillcell trial` shows its log.")

    def kill(self) -> None:
        self.process.kill()
        self._relay.kill()

    def close(self) -> None:
        self.closed = True
        with self._relay:
            self.process.close()
