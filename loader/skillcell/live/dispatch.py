"""The owner of one pin's cells: it starts them, gives calls their turn, and ends them."""

import os
from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import partial
from time import monotonic
from typing import TYPE_CHECKING, Any

from skillcell.admission.admitter import Admitter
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
from skillcell.base.steps import Steps, T
from skillcell.cells import kinds, overtime
from skillcell.cells.cell import Failure, Undelivered, Unsendable
from skillcell.cells.channel import Channel
from skillcell.cells.slots import LiveCells, Slot
from skillcell.cells.tenant import LOADING, SHARED
from skillcell.cells.terms import Site, Terms
from skillcell.trust.pin import Pin
from skillcell.trust.report import refusal
from skillcell_protocol import limits, wire
from skillcell_protocol.rules.text import inert

if TYPE_CHECKING:
    from skillcell.cells.jail.results import Completed

Arguments = Mapping[str, Any] | None
Env = Mapping[str, str] | None
"""Values for granted variables. Where it is given, the cell gets none of the host's."""


class Dispatcher:
    def __init__(self, admitter: Admitter, site: Site, live: LiveCells, pin: Pin) -> None:
        approval = pin.admission.approval
        self._admitter = admitter
        self._site = site
        self.live = live
        self.pin = pin
        self.name = pin.name
        terms = Terms(pin.name, approval.source, approval.grants, approval.runtime)
        self.kind = kinds.choose(site, pin.snapshot, pin.examination, terms)
        self.slot = Slot(live, self)
        """Of the cell that callers share."""
        self.successor: Callable[[], Dispatcher] | None = None
        """Once a reload has replaced this, gives the one that now serves in its place."""
        self.unloaded = False

    def revocation_reason(self) -> str | None:
        return self.pin.revocation_reason(self._admitter.gate())

    def is_unloaded(self) -> bool:
        """A session may still be on a pin that a reload has replaced."""
        return self.unloaded or (self.successor is not None and self.successor().unloaded)

    def is_stopped(self) -> bool:
        try:
            return self.is_unloaded() or self.revocation_reason() is not None
        except StateError:  # The lock cannot be read, so nothing is approved.
            return True

    def require_approved(self) -> None:
        if self.is_unloaded():
            raise ToolError(f"{self.name} was unloaded. Load it again.")
        if reason := self.revocation_reason():
            self.live.end_stopped(lambda owner: owner is self)
            error = UntrustedManifestError(f"{self.name} is stopped: {reason}.")
            with suppress(StateError):  # The caller must hear of the revocation, and not of the log.
                self._admitter.refused("call", self.pin.snapshot.source, error)
            raise error

    def check_approved(self) -> Steps[None]:
        """`require_approved`, which blocks only if something has changed."""
        if self.unloaded or self.successor or not self._admitter.is_current(self.pin.checked_against):
            yield self.require_approved

    def bind(self, spare: Channel | None) -> None:
        """For a load. `spare` has been sent `bind` already."""
        self.kind.prepare()
        if not self.pin.examination.tools:
            return
        grants, deadline = self.kind.terms.grants, monotonic() + self._site.policy.timeout
        # The shared cell would hold every tenant's folder, so only a call to it may start it.
        shallow = spare is None and any(map(os.path.isdir, (*grants.read, *grants.write)))
        try:
            cell = steps.run(
                self._underway(self.kind.start, LOADING if shallow else SHARED, deadline, spare=spare)
            )
        except FolderFull:
            return
        except (CellError, Failure) as error:
            background.settle()
            if (
                shallow
                and self.kind.jail.log.has_withheld
                and not (self._site.pools.closed or self.is_stopped())
            ):
                return  # It may only have lacked its folders, and its first call will tell.
            raise self._error(self.name, error) from None
        cell.close() if shallow else self.slot.adopt(cell)

    def run(self, how: str, *arguments: Any, **options: Any) -> "Steps[Completed]":
        """`Jail.run` or `Jail.exec`."""
        yield from self.check_approved()
        start: Callable[..., Steps[Completed]] = getattr(self.kind.jail, how)
        try:
            return (yield from self._underway(start, *arguments, **options))
        except CellError as error:
            raise self._error(self.name, error) from None

    def _underway(self, work: Callable[..., Steps[T]], *arguments: Any, **options: Any) -> Steps[T]:
        """Work whose cell is in no slot, done so that a revocation still finds it. It takes a `watch`."""
        underway, key = self.live.underway, (self, object())
        self.live.revocations.start()
        try:
            return (yield from work(*arguments, watch=partial(underway.__setitem__, key), **options))
        finally:
            underway.pop(key, None)

    def call(
        self, slot: Slot, tool: str, arguments: Arguments, timeout: float | None, env: Env = None
    ) -> Steps[Any]:
        seconds = self._site.policy.timeout if timeout is None else timeout
        deadline = monotonic() + seconds
        if tool not in self.pin.examination.tools:
            tool = self._own_name(tool)
        request = (tool, self.pin.examination.tools[tool], _plain(arguments))
        if env is not None and (env or self.pin.admission.approval.grants.env):
            slot = slot.given(self.kind.jail.variables(env), self)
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
            return (yield from overtime.until(deadline, work, partial(_finish_without_caller, slot, who)))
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
            yield from self.check_approved()
            for is_last_try in (False, True):
                if cell is None:
                    cell = slot.cell = yield from self._underway(self.kind.start, slot.tenant, deadline)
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
                    yield from self.check_approved()
        except (CellError, Failure) as error:
            raise self._error(self.pin.admission.exposed[tool], error) from None
        except Unsendable as error:
            raise ToolError(
                f"The arguments for {self.pin.admission.exposed[tool]} cannot be sent: {error}."
            ) from None
        finally:
            if slot.turn.contended and cell and not cell.closed:
                slot.turn.note(tool, monotonic() - began)

    def close(self) -> None:
        self.slot.retire()
        self.kind.close()

    def _own_name(self, name: str) -> str:
        for tool, exposed in self.pin.admission.exposed.items():
            if name == exposed:
                return tool
        if halts := [each for each in self.pin.examination.findings if each.halts_tool and each.tool == name]:
            raise refusal(self.pin.snapshot.source, halts)
        tools = ", ".join(list(self.pin.examination.tools)[:20]) or "none"
        raise ToolError(f"{self.name} has no tool named {inert(str(name))}. Its tools: {tools}.")

    def _error(self, name: str, error: CellError | Failure) -> SkillcellError:
        """What a caller is told. It is logged if it is the package's doing."""
        if isinstance(error, Failure):
            if error.kind == "drift":
                drift = ManifestBindingDriftError(f"{name} {self.kind.causes['drift']}")
                return self._admitter.refused("bind", self.pin.snapshot.source, drift)
            if cause := self.kind.causes.get(error.kind):
                detail = self.pin.fenced(error.detail)
                return ToolError(f"{name} {cause}. The error's detail has what it said.", detail)
            error = CellError(
                f"The result is over the limit of {limits.REPLY_BYTES // limits.MIB} MiB.", "output"
            )
        if self._site.pools.closed:
            return CellError(f"{name}: The loader was closed, which ended the cell.")
        self.require_approved()  # If a revocation or an unload ended the cell, that is the error.
        if not isinstance(error, Busy | Undelivered):
            fields = {"digest": self.pin.snapshot.digest, "reason": error.reason, "message": str(error)}
            self._site.audit.count(self.name, "violation", name=name, **fields)
        return CellError(f"{name}: {error}", error.reason)


def _finish_without_caller(slot: Slot, who: object, rest: Steps[Any]) -> None:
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
