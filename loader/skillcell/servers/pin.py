"""An admitted MCP server. Each of its cells is a new start, whose tool list must be the approved one."""

from functools import cached_property, partial
from time import monotonic

from skillcell.base.errors import CellError, ManifestBindingDriftError, SkillcellError, ToolError
from skillcell.base.steps import Steps
from skillcell.cells import launching
from skillcell.cells import server as cells
from skillcell.cells.channel import Cell, Failure
from skillcell.cells.tenant import Tenant
from skillcell.live.pin import Pin
from skillcell.state import runtimes
from skillcell.trust.approvals import RuntimeSpec
from skillcell.trust.report import shell_word
from skillcell_protocol.messages.servers import Launch
from skillcell_protocol.rules.text import inert

_CAUSES = {"raised": "reported an error", "result": "returned something that is not an MCP tool result"}


class ServerPin(Pin):
    @cached_property
    def launch(self) -> Launch:
        return launching.launch_of(self.examination)

    @property
    def runtime(self) -> RuntimeSpec | None:
        return launching.pinned_runtime(self.launch) or super().runtime

    def bind(self, deadline: float) -> Steps[None]:
        # A machine's first load may download the runtime, which is not the server's time.
        seconds = deadline - monotonic()
        if runtime := self.runtime:
            yield partial(runtimes.ensure, runtime, self.core.cache.path)
        yield from super().bind(monotonic() + seconds)

    def start(self, deadline: float, tenant: Tenant) -> Steps[Cell]:
        cell = yield from cells.start(self.core.pools, self.jail, self.launch, tenant)
        try:
            with self.underway(cell):
                yield from cell.request("bind", (self.examination.program, self.snapshot.digest), deadline)
        except Failure as failure:
            cell.close()
            raise self._failed(self.name, failure) from None
        except CellError as error:
            raise CellError(f"{error}{self._lacking(tenant)}", error.reason) from None
        return cell

    def _lacking(self, tenant: Tenant) -> str:
        granted = self.jail.variables(tenant.env)
        names = ", ".join(inert(name) for name in self.launch.permissions.env[:5] if name not in granted)
        return names and f" It asks for {names}, which must be both set here and granted with --env."

    def _failed(self, name: str, failure: Failure) -> SkillcellError:
        if failure.kind == "drift":
            error = ManifestBindingDriftError(
                f"{self.name} lists other tools than were approved, and was stopped. Capture its list again "
                f"with the same grants, and review it: skillcell trial {shell_word(self.snapshot.source)}"
            )
            return self.core.refused("bind", self.snapshot.source, error)
        if cause := _CAUSES.get(failure.kind):
            detail = self.fenced(failure.detail)
            return ToolError(f"{name} {cause}. The error's detail has what it said.", detail)
        return super()._failed(name, failure)
