"""One admitted package, held as the bytes that were hashed. Nothing on disk can change it."""

import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from functools import cached_property, partial
from hashlib import sha256
from time import monotonic
from types import MappingProxyType
from typing import TYPE_CHECKING, Any, NoReturn

from skillcell.admission.admitter import Core
from skillcell.base import background, steps
from skillcell.base.errors import (
    Busy,
    CellError,
    FolderFull,
    ManifestBindingDriftError,
    SkillcellError,
    StateError,
    ToolError,
    UntrustedManifestError,
)
from skillcell.base.steps import Steps
from skillcell.cells import overtime
from skillcell.cells.channel import Cell, Failure, Undelivered, Unsendable
from skillcell.cells.slots import LiveCells, Slot
from skillcell.cells.tenant import LOADING, Tenant
from skillcell.trust.approvals import Approvals
from skillcell.trust.fence import fence
from skillcell.trust.gate import Admission
from skillcell.trust.recheck import Examination
from skillcell.trust.report import refusal
from skillcell.trust.snapshot import Snapshot
from skillcell_protocol import limits, wire
from skillcell_protocol.messages.package import Prose
from skillcell_protocol.rules.text import inert

if TYPE_CHECKING:
    from skillcell.cells.jail.host import Jail
    from skillcell.live.skill import Skill
    from skillcell.trust.approvals import RuntimeSpec

Arguments = Mapping[str, Any] | None
Env = Mapping[str, str] | None
"""Values for granted variables. Where it is given, the cell gets none of the host's."""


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
        if self._pin.successor:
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
        self.live = live
        self.slot = Slot(live, self)
        self.successor: Skill | None = None
        """The skill whose newer pin has taken this one's place."""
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
        from skillcell.cells.jail.host import Jail
        from skillcell.state import runtimes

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

    def own_folder(self, tenant: Tenant) -> str | None:
        """Where its cells start if they were granted no folder. A later namesake gets another."""
        if tenant.key is None:
            return None
        approval = self.admission.approval
        key = os.path.realpath(tenant.key) if tenant.key.startswith("/") else tenant.key
        mark = sha256(os.fsencode(f"{approval.source}\0{key}")).hexdigest()[:16]
        return (
            f"{os.path.realpath(self.core.folders)}/{approval.name}-{'' if tenant.key else 'shared-'}{mark}"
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

    def is_unloaded(self) -> bool:
        """A session may still be on a pin that a reload has replaced."""
        return self.unloaded or (self.successor is not None and self.successor.pin.unloaded)

    def is_stopped(self) -> bool:
        try:
            return self.is_unloaded() or self.lapse() is not None
        except StateError:  # The lock cannot be read, so nothing stands.
            return True

    def require_standing(self) -> None:
        if self.is_unloaded():
            raise ToolError(f"{self.name} was unloaded. Load it again.")
        if why := self.lapse():
            self.live.end_stopped(lambda owner: owner is self)
            error = UntrustedManifestError(f"{self.name} is stopped: {why}.")
            with suppress(StateError):  # The caller must hear of the revocation, and not of the log.
                self.core.refused("call", self.snapshot.source, error)
            raise error

    def standing(self) -> Steps[None]:
        stood = self._stood
        if self.unloaded or self.successor or stood is None or self.core.lock.unchanged() is not stood:
            yield self.require_standing

    @contextmanager
    def underway(self, cell: Cell) -> Iterator[None]:
        """While a cell that is in no slot runs the package's code, so that a revocation finds it."""
        self.live.underway[cell] = self
        try:
            self.live.revocations.start()
            yield
        except CellError:
            self._blame_stop()
            raise
        finally:
            self.live.underway.pop(cell, None)

    def bind(self, deadline: float) -> Steps[None]:
        grants = self.admission.approval.grants
        if any(map(os.path.isdir, (*grants.read, *grants.write))):
            yield from self._bind_for_no_one(deadline)
            return
        try:
            self.slot.turn.take_now(self)
            seconds = deadline - monotonic()
            yield from self.slot.await_place(deadline)
            with suppress(FolderFull):
                yield from self.slot.fill(self.start, monotonic() + seconds)
        finally:
            self.slot.leave(self)

    def _bind_for_no_one(self, deadline: float) -> Steps[None]:
        """The shared cell holds every tenant's folder, so only a call to it may start it."""
        try:
            (yield from self.start(deadline, LOADING)).close()
        except (CellError, ToolError, ManifestBindingDriftError):
            background.settle()
            if not self.jail.has_withheld or self.core.pools.closed or self.is_stopped():
                raise  # Otherwise it may only have lacked its folders, and its first call will tell.

    def adopt(self, cell: Cell, deadline: float) -> Steps[None]:
        """Bind with a cell that has been sent `bind` as a head start, or failing that with another."""
        self.live.underway[cell] = self
        try:
            yield from cell.reply(deadline)
            if self.slot.adopt(cell):
                return
        except Undelivered:
            pass
        except Failure as failure:
            raise self._failed(self.name, failure) from None
        finally:
            self.live.underway.pop(cell, None)
        yield from self.bind(deadline)

    def start(self, deadline: float, tenant: Tenant) -> Steps[Cell]:
        jailed, pools = self.admission.approval.jailed, self.core.pools
        tries = 1 if jailed else self.core.policy.spares + 2  # Any spare may be dying as it is taken.
        while True:
            cell = yield from (
                self.jail.functions(tenant, self.own_folder(tenant))
                if jailed
                else pools.take("runner", deadline)
            )
            try:
                with self.underway(cell):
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
        seconds = self.core.policy.timeout if timeout is None else timeout
        deadline = monotonic() + seconds
        if tool not in self.examination.tools:
            tool = self._own_name(tool)
        request = (tool, self.examination.tools[tool], _plain(arguments))
        if env is not None and (env or self.admission.approval.grants.env):
            slot = slot.given(self.jail.variables(env), self)
        who = object()
        try:
            if slot.turn.take_now(who) and (slot.cell or slot.has_place()):
                return (yield from self._serve(slot, request, seconds, deadline))
            if not (yield from slot.turn.take(who, deadline, tool)):
                raise Busy(
                    f"{self.name} is too busy with other calls to answer before the deadline. This call was "
                    "not made. Try again later, or use sessions.",
                    "deadline",
                )
            yield from slot.await_place(deadline)
            work = self._serve(slot, request, seconds, deadline)
            return (yield from overtime.until(deadline, work, partial(_finish_unheard, slot, who)))
        except overtime.Overdue:
            raise Busy(
                f"{self.name} did not answer before the deadline, after the wait for its turn. The call may "
                "still take effect.",
                "deadline",
            ) from None
        finally:
            try:
                slot.leave(who)
            except BaseException:  # Ctrl-C, just then, must not leave the skill busy for good.
                slot.leave(who)
                raise

    def _serve(
        self, slot: Slot, request: tuple[str, Any, Any], seconds: float, wanted_by: float
    ) -> Steps[Any]:
        """For the holder of the turn. The cell has `seconds` from now, however long the call has waited."""
        deadline, cell, tool = (began := monotonic()) + seconds, slot.cell, request[0]
        try:
            yield from self.standing()
            for is_last_try in (False, True):
                if cell is None:
                    cell = yield from slot.fill(self.start, deadline)
                    if wanted_by < (began := monotonic()):
                        raise Busy(
                            "Its cell was not ready before the deadline. The call was not made.", "deadline"
                        )
                try:
                    return (yield from cell.request("call", request, deadline, limits.REPLY_BYTES))
                except Undelivered:
                    if is_last_try:
                        raise
                    cell = None
                    yield from self.standing()
        except Failure as failure:
            name = self.admission.exposed[tool]
            refused = self._failed(name, failure)
            raise self.lost(name, refused) if isinstance(refused, CellError) else refused from None
        except Unsendable as error:
            raise ToolError(
                f"The arguments for {self.admission.exposed[tool]} cannot be sent: {error}."
            ) from None
        except CellError as error:
            raise self.lost(self.admission.exposed[tool], error) from None
        finally:
            if slot.turn.contended and cell and not cell.closed:
                slot.turn.note(tool, monotonic() - began)

    def lost(self, name: str, error: CellError) -> CellError:
        """Log why a cell was lost, if that is the package's doing."""
        if self.core.pools.closed:
            return CellError(f"{name}: The loader was closed, which ended the cell.")
        self._blame_stop()
        if not isinstance(error, Busy | Undelivered):
            fields = {"digest": self.snapshot.digest, "reason": error.reason, "message": str(error)}
            self.core.audit.count(self.name, "violation", name=name, **fields)
        return CellError(f"{name}: {error}", error.reason)

    def _blame_stop(self) -> None:
        """Raises the error of a revocation or an unload, if one of those has ended the cell."""
        if not self.core.pools.closed and self.is_stopped():
            self.require_standing()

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


def _finish_unheard(slot: Slot, who: object, rest: Steps[Any]) -> None:
    """Take over the turn of a caller whose deadline has come, until the cell has answered."""

    def finish() -> None:
        try:
            with suppress(SkillcellError):  # Any that is the package's fault has been logged.
                steps.run(rest)
        finally:
            slot.leave(rest)

    slot.turn.hand(who, rest)
    background.start(finish)


def _plain(arguments: Arguments) -> dict[str, Any]:
    if type(arguments) is not dict:
        if arguments is not None and not isinstance(arguments, Mapping):
            raise ToolError("A tool's arguments are a mapping from names to values, as in a JSON object.")
        arguments = dict(arguments or {})
    if wire.misshapen(arguments):
        raise ToolError(f"A tool's arguments have strings as keys, and nest at most {limits.NESTING} deep.")
    return arguments
