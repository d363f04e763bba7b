"""An admitted MCP server. Each of its cells is a new start, whose tool list must be the approved one."""

import os
from functools import cached_property, partial
from time import monotonic
from typing import Any

from skillcell import runtimes
from skillcell.cell import Cell, Failure
from skillcell.errors import CellError, ManifestBindingDriftError, SkillcellError, ToolError
from skillcell.pin import Arguments, Env, Pin
from skillcell.report import shell_word
from skillcell.runtimes.spec import RuntimeSpec
from skillcell.servers import cell as cells
from skillcell.servers import launching
from skillcell.slots import Slot
from skillcell.steps import Steps
from skillcell_protocol.servers import Launch
from skillcell_protocol.text import inert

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

    def start(self, deadline: float, cwd: str | None) -> Steps[Cell]:
        grants = self.admission.approval.grants
        cell = yield from cells.start(self.core.pools, self.jail, self.launch, grants, cwd)
        try:
            yield from cell.request("bind", (self.examination.program, self.snapshot.digest), deadline)
        except Failure as failure:
            cell.close()
            raise self._failed(self.name, failure) from None
        except CellError as error:
            raise CellError(f"{error}{self._lacking()}", error.reason) from None
        return cell

    def call(
        self, slot: Slot, tool: str, arguments: Arguments, timeout: float | None, env: Env = None
    ) -> Steps[Any]:
        if env:
            raise ToolError(f"{self.name} is a server, which reads its variables as it starts, not per call.")
        return super().call(slot, tool, arguments, timeout)

    def _lacking(self) -> str:
        granted = os.environ.keys() & self.admission.approval.grants.env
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
