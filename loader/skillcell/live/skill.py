"""A program's handle on a loaded package."""

import os
import posixpath
from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

from skillcell.base import steps
from skillcell.base.closing import Closing
from skillcell.base.errors import ToolError
from skillcell.base.finding import Finding
from skillcell.base.places import StrPath, anchored
from skillcell.base.steps import Steps
from skillcell.cells.slots import Slot
from skillcell.cells.tenant import Tenant
from skillcell.live import presenting
from skillcell.live.dispatch import Arguments, Dispatcher, Env
from skillcell.live.tools import PinnedTool, pinned_tools
from skillcell.trust.gate import Standing
from skillcell.trust.pin import Pin

if TYPE_CHECKING:
    from skillcell.cells.jail.results import Completed

Sibling = Callable[[str], tuple[Pin, str]]
"""Finds the approved package that holds an absolute path, and the path inside it."""


class SkillFacts:
    """What is known of a skill without asking a cell. It follows the skill across reloads."""

    @property
    def _pin(self) -> Pin:
        return self._current().pin

    def _current(self) -> Dispatcher:
        raise NotImplementedError

    @property
    def name(self) -> str:
        """As a model sees it: `untrusted__NAME`, or `NAME` for a trusted package."""
        return self._pin.name

    @property
    def source(self) -> str:
        return self._pin.snapshot.source

    @property
    def digest(self) -> str:
        return self._pin.snapshot.digest

    @property
    def standing(self) -> Standing:
        return self._pin.admission.standing

    @property
    def findings(self) -> list[Finding]:
        """Its notes and warnings, and the errors of any halted tool."""
        return list(self._pin.examination.findings)

    @property
    def files(self) -> list[str]:
        """The paths that `read` serves."""
        return list(self._pin.prose.readable)

    @property
    def instructions(self) -> str | None:
        """An Agent Skill's body, checked and fenced."""
        (dispatcher := self._current()).require_approved()
        return presenting.instructions(dispatcher.pin)

    def __repr__(self) -> str:
        return f"<{type(self).__name__} {self.name} {self.digest}>"


class Skill(SkillFacts):
    def __init__(self, dispatcher: Dispatcher, sibling: Sibling) -> None:
        self._dispatcher = dispatcher
        self._sibling = sibling

    def _current(self) -> Dispatcher:
        return self._dispatcher

    @property
    def tools(self) -> Mapping[str, PinnedTool]:
        """By their own names."""
        return pinned_tools(dispatcher := self._dispatcher, dispatcher.slot)

    def call(
        self, tool: str, arguments: Arguments = None, *, timeout: float | None = None, env: Env = None
    ) -> Any:
        dispatcher = self._dispatcher
        return steps.run(dispatcher.call(dispatcher.slot, tool, arguments, timeout, env))

    def session(self, *, cwd: StrPath | None = None, env: Env = None) -> "Session":
        """A cell of the caller's own, which shares no module state with other callers.

        It starts in `cwd`, and the grant that holds `cwd` narrows to it.
        """
        folder = None if cwd is None else anchored(cwd)
        given = None if env is None else self._dispatcher.kind.jail.variables(env)
        return Session(self._dispatcher, Tenant(folder, given, folder))

    def read(self, path: StrPath) -> str:
        """One of its text files, checked and fenced. `../NAME/FILE` reads from an approved sibling."""
        (dispatcher := self._dispatcher).require_approved()
        pin, inside = dispatcher.pin, posixpath.normpath(path)
        if inside.startswith("../"):
            pin, inside = self._sibling(os.path.normpath(os.path.join(pin.snapshot.source, inside)))
        return presenting.file(pin, inside)

    def run(
        self,
        script: StrPath,
        args: Sequence[str] = (),
        *,
        cwd: StrPath | None = None,
        stdin: str | bytes | None = None,
        env: Env = None,
        timeout: float | None = None,
    ) -> "Completed":
        """Run one of its scripts in a fresh jailed cell."""
        return steps.run(
            self._dispatcher.run("run", script, args, cwd=cwd, stdin=stdin, env=env, timeout=timeout)
        )

    def exec(
        self,
        argv: Sequence[str],
        *,
        cwd: StrPath | None = None,
        stdin: str | bytes | None = None,
        env: Env = None,
        timeout: float | None = None,
    ) -> "Completed":
        """Run any command in a fresh jailed cell. It needs the `exec` grant."""
        return steps.run(self._dispatcher.run("exec", argv, cwd=cwd, stdin=stdin, env=env, timeout=timeout))


class Session(Closing):
    """It stays on the bytes that it started with, and its cell is never evicted."""

    def __init__(self, dispatcher: Dispatcher, tenant: Tenant) -> None:
        self._dispatcher = dispatcher
        self._slot = Slot(dispatcher.live, dispatcher, evictable=False, tenant=tenant)

    @property
    def tools(self) -> Mapping[str, PinnedTool]:
        return pinned_tools(self._dispatcher, self._slot)

    def call(
        self, tool: str, arguments: Arguments = None, *, timeout: float | None = None, env: Env = None
    ) -> Any:
        return steps.run(self._steps(tool, arguments, timeout, env))

    def _steps(self, tool: str, arguments: Arguments, timeout: float | None, env: Env = None) -> Steps[Any]:
        if self._slot.retired:
            raise ToolError("This session is closed. Start another with `skill.session()`.")
        return self._dispatcher.call(self._slot, tool, arguments, timeout, env)

    def close(self) -> None:
        self._slot.retire()
