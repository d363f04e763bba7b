"""One admitted package, held as the bytes that were hashed. Nothing on disk can change it."""

from collections.abc import Mapping
from functools import cached_property
from time import monotonic
from types import MappingProxyType
from typing import TYPE_CHECKING, Any, NoReturn

from skillcell import steps
from skillcell.cell import Cell, Failure, Undelivered, Unsendable
from skillcell.core import Core
from skillcell.errors import (
    CellError,
    ManifestBindingDriftError,
    SkillcellError,
    ToolError,
    UntrustedManifestError,
)
from skillcell.examination import Examination
from skillcell.fence import fence
from skillcell.gate import Admission
from skillcell.lock import Approvals
from skillcell.report import refusal
from skillcell.slots import LiveCells, Slot
from skillcell.snapshot import Snapshot
from skillcell.steps import Steps
from skillcell_protocol import limits, wire
from skillcell_protocol.messages import Prose
from skillcell_protocol.text import inert

if TYPE_CHECKING:
    from skillcell.jail import Jail
    from skillcell.runtimes.spec import RuntimeSpec

Arguments = Mapping[str, Any] | None
Env = Mapping[str, str] | None
"""Values for granted variables, for one call."""


class PinnedTool:
    """One tool of one digest. Call it with keyword arguments."""

    __slots__ = ("_pin", "_slot", "_tool", "implementation", "name")
    name: str
    implementation: str
    _pin: "Pin"
    _slot: Slot
    _tool: str

    def __init__(self, pin: "Pin", slot: Slot, tool: str) -> None:
        values = (pin, slot, tool, pin.examination.tools[tool], pin.admission.exposed[tool])
        for field, value in zip(self.__slots__, values, strict=True):
            object.__setattr__(self, field, value)

    def __setattr__(self, *_: object) -> NoReturn:
        raise AttributeError("a pinned tool cannot be changed")

    __delattr__ = __setattr__

    def __call__(self, /, **arguments: Any) -> Any:
        return steps.run(self.steps(arguments))

    def steps(self, arguments: Arguments) -> Steps[Any]:
        if self._pin.replaced:
            raise ManifestBindingDriftError(
                f"{self.name} was pinned to bytes that a reload has replaced. Take it from `tools` again."
            )
        return self._pin.call(self._slot, self._tool, arguments, None)

    def __repr__(self) -> str:
        return f"<PinnedTool {self.name} {self.implementation}>"


class Pin:
    def __init__(
        self,
        core: Core,
        live: LiveCells,
        snapshot: Snapshot,
        examination: Examination,
        admission: Admission,
        stood: Approvals | None = None,
    ) -> None:
        """`stood` is the reading of the lock that admitted it."""
        self.core = core
        self.snapshot = snapshot
        self.examination = examination
        self.admission = admission
        self.name = admission.name
        self.slot = Slot(live)
        self.replaced = False
        self.unloaded = False
        self._stood = stood

    @cached_property
    def prose(self) -> Prose:
        return self.examination.prose()

    @property
    def runtime(self) -> "RuntimeSpec | None":
        return self.admission.approval.runtime

    @cached_property
    def jail(self) -> "Jail":
        from skillcell import runtimes
        from skillcell.jail import Jail

        core, runtime = self.core, self.runtime
        return Jail(
            core.pools,
            self.snapshot,
            self.admission.approval.grants,
            name=self.name,
            policy=core.policy,
            audit=core.audit,
            runtime=lambda: runtimes.ensure(runtime, core.cache.path) if runtime else None,
            protected=core.protected.state,
        )

    def tools(self, slot: Slot) -> Mapping[str, PinnedTool]:
        return MappingProxyType({tool: PinnedTool(self, slot, tool) for tool in self.examination.tools})

    def fenced(self, text: str) -> str:
        return fence(text, self.name, self.snapshot.digest)

    def lapse(self) -> str | None:
        """Why this pin may serve no longer, by the lock as it is now."""
        gate = self.core.gate()
        if gate.approvals is self._stood:
            return None
        if (why := gate.lapse(self.admission)) is None:
            self._stood = gate.approvals
        return why

    def require_standing(self) -> None:
        if self.unloaded:
            raise ToolError(f"{self.name} was unloaded. Load it again.")
        if why := self.lapse():
            self.slot.retire()
            error = UntrustedManifestError(f"{self.name} is stopped: {why}.")
            raise self.core.refused("call", self.snapshot.source, error)

    def standing(self) -> Steps[None]:
        if self.unloaded or self._stood is None or self.core.lock.unchanged() is not self._stood:
            yield self.require_standing

    def bind(self, deadline: float) -> Steps[None]:
        try:
            self.slot.turn.take_now(self)
            yield from self.slot.fill(self.start, deadline)
        finally:
            self.slot.leave(self)

    def adopt(self, cell: Cell, deadline: float) -> Steps[None]:
        """Bind with a cell that has been sent `bind` as a head start, or failing that with another."""
        try:
            yield from cell.reply(deadline)
            if self.slot.adopt(cell):
                return
        except Undelivered:
            pass
        except Failure as failure:
            raise self._failed(self.name, failure) from None
        yield from self.bind(deadline)

    def start(self, deadline: float, cwd: str | None) -> Steps[Cell]:
        jailed, pools = self.admission.approval.jailed, self.core.pools
        tries = 1 if jailed else self.core.policy.spares + 2  # Any spare may be dying as it is taken.
        while True:
            cell = yield from (self.jail.functions(cwd) if jailed else pools.take("runner", deadline))
            try:
                yield from cell.request("bind", (self.examination.program,), deadline)
                return cell
            except Undelivered:
                if not (tries := tries - 1):
                    raise
            except Failure as failure:
                cell.close()
                raise self._failed(self.name, failure) from None

    def call(
        self, slot: Slot, tool: str, arguments: Arguments, timeout: float | None, env: Env = None
    ) -> Steps[Any]:
        deadline = monotonic() + (self.core.policy.timeout if timeout is None else timeout)
        if tool not in self.examination.tools:
            tool = self._own_name(tool)
        request: tuple[object, ...] = (tool, self.examination.tools[tool], _plain(arguments))
        if env:
            request += (self.jail.variables(env),)
        who, admitted = object(), False
        try:
            admitted = slot.turn.take_now(who) or (yield from slot.turn.take(who, deadline))
            if not admitted:
                raise CellError(
                    f"{self.name} was busy with other calls until the deadline. Use sessions.", "deadline"
                )
            yield from self.standing()
            try:
                cell = slot.cell or (yield from slot.fill(self.start, deadline))
                return (yield from cell.request("call", request, deadline, limits.REPLY_BYTES))
            except Undelivered:
                cell = yield from slot.fill(self.start, deadline)
                return (yield from cell.request("call", request, deadline, limits.REPLY_BYTES))
        except Failure as failure:
            name = self.admission.exposed[tool]
            refused = self._failed(name, failure)
            raise self.lost(name, refused) if isinstance(refused, CellError) else refused from None
        except Unsendable as error:
            raise ToolError(
                f"The arguments for {self.admission.exposed[tool]} cannot be sent: {error}."
            ) from None
        except CellError as error:
            raise self.lost(self.admission.exposed[tool], error) if admitted else error from None
        finally:
            try:
                slot.leave(who)
            except BaseException:  # Ctrl-C, just then, must not leave the skill busy for good.
                slot.leave(who)
                raise

    def lost(self, name: str, error: CellError) -> CellError:
        if self.core.pools.closed:
            return CellError(f"{name}: The loader was closed, which ended the cell.")
        digest = self.snapshot.digest
        self.core.audit.record("violation", name=name, digest=digest, reason=error.reason, message=str(error))
        return CellError(f"{name}: {error}", error.reason)

    def close(self) -> None:
        self.slot.retire()
        if "jail" in self.__dict__:
            self.jail.close()

    def _own_name(self, name: str) -> str:
        for tool, exposed in self.admission.exposed.items():
            if name == exposed:
                return tool
        if halts := [each for each in self.examination.findings if each.halts_tool and each.tool == name]:
            raise refusal(self.snapshot.source, halts)
        tools = ", ".join(list(self.examination.tools)[:20]) or "none"
        raise ToolError(f"{self.name} has no tool named {inert(str(name))}. Its tools: {tools}.")

    def _failed(self, name: str, failure: Failure) -> SkillcellError:
        if failure.kind == "size":
            return CellError(
                f"The result is over the limit of {limits.REPLY_BYTES // limits.MIB} MiB.", "output"
            )
        if failure.kind == "drift":
            error = ManifestBindingDriftError(f"{name} does not lead to the handler that was approved.")
            return self.core.refused("bind", self.snapshot.source, error)
        cause = {
            "arguments": "was given arguments that do not fit its schema",
            "raised": "raised an exception",
            "result": "returned something that is not JSON data",
        }[failure.kind]
        return ToolError(f"{name} {cause}. The error's detail has what it said.", self.fenced(failure.detail))


def _plain(arguments: Arguments) -> dict[str, Any]:
    if type(arguments) is not dict:
        if arguments is not None and not isinstance(arguments, Mapping):
            raise ToolError("A tool's arguments are a mapping from names to values, as in a JSON object.")
        arguments = dict(arguments or {})
    if wire.misshapen(arguments):
        raise ToolError(f"A tool's arguments have strings as keys, and nest at most {limits.NESTING} deep.")
    return arguments
