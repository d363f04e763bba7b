"""A loader as a model meets it: tools to list and call, and no way to approve, grant or load."""

import threading
from typing import Any, Self

from skillcell import answers, lanes, shared_tools, steps
from skillcell.aio import AsyncLoader, drive
from skillcell.answers import Answer
from skillcell.errors import SkillcellError, ToolError
from skillcell.loader import Loader
from skillcell.pin import Arguments, Env, Pin
from skillcell.places import StrPath, anchored
from skillcell.presenting import Shape
from skillcell.skill import Session
from skillcell.steps import Steps
from skillcell.table import Table
from skillcell_protocol import names
from skillcell_protocol.text import inert


class Toolbox:
    """A call gives a fenced answer, and raises no SkillcellError. Callers share each package's cell."""

    def __init__(self, loader: Loader | AsyncLoader) -> None:
        self._given = loader

    @property
    def _loader(self) -> Loader | None:
        return self._given.blocking if isinstance(self._given, AsyncLoader) else self._given

    def tools(self, shape: Shape = "mcp") -> list[dict[str, Any]]:
        return self._loader.tools(shape) if self._loader else []

    def call(self, name: str, arguments: Arguments = None, *, timeout: float | None = None) -> Answer:
        return steps.run(lanes.keeping(self._answer(name, arguments, timeout)))

    async def acall(self, name: str, arguments: Arguments = None, *, timeout: float | None = None) -> Answer:
        return await drive(lanes.keeping(self._answer(name, arguments, timeout)))

    def _answer(self, name: str, arguments: Arguments, timeout: float | None) -> Steps[Answer]:
        loader = self._loader
        try:
            if loader and (entry := loader.table.tools.get(name)):
                pin, tool = entry
                result = yield from self._steps(loader.table, pin, tool, arguments, timeout)
                return (yield from answers.of_result(pin, result))
            if not loader or name not in names.SHARED_TOOLS:
                raise ToolError(f"There is no tool named {inert(name)}. Use one from the current list.")
            skill, asked = shared_tools.parse(loader.table, name, arguments)
            pin = skill.pin
            result = yield from shared_tools.do(skill, asked, timeout=timeout, **self._script_options(pin))
            # Text here is the skill's prose, which comes fenced, or as a trusted package wrote it.
            if isinstance(result, str):
                return Answer([result])
            answer = yield from answers.of_result(pin, result)
            return answer._replace(failed=answer.failed or result["returncode"] != 0)
        except SkillcellError as error:
            return answers.of_error(error)

    def _steps(
        self, table: Table, pin: Pin, tool: str, arguments: Arguments, timeout: float | None
    ) -> Steps[Any]:
        return pin.call(pin.slot, tool, arguments, timeout)

    def _script_options(self, pin: Pin) -> dict[str, Any]:
        return {}


class Conversation(Toolbox):
    """One tenant's toolbox. Functions run in sessions of its own, and all grants are narrowed to `cwd`."""

    def __init__(self, loader: Loader | AsyncLoader, *, cwd: StrPath | None = None, env: Env = None) -> None:
        """Of `env`, a package is given only the variables that it was granted."""
        super().__init__(loader)
        self._cwd = None if cwd is None else anchored(cwd)
        self._env = dict(env or {})
        self._mutex = threading.Lock()
        self._sessions: dict[str, tuple[Pin, Session]] = {}
        self._closed = False

    def _answer(self, name: str, arguments: Arguments, timeout: float | None) -> Steps[Answer]:
        self._require_open()
        return super()._answer(name, arguments, timeout)

    def _steps(
        self, table: Table, pin: Pin, tool: str, arguments: Arguments, timeout: float | None
    ) -> Steps[Any]:
        with self._mutex:
            self._require_open()
            held, session = self._sessions.get(pin.name, (None, None))
            if session is None or held is not pin:
                if session:
                    session.close()
                session = table.find(pin.name).session(cwd=self._cwd)
                self._sessions[pin.name] = (pin, session)
        return session.steps(tool, arguments, timeout, self._variables(pin))

    def _script_options(self, pin: Pin) -> dict[str, Any]:
        grants = pin.admission.approval.grants
        # A package that was granted no folder has nothing to narrow, and runs in its scratch folder.
        return {"cwd": self._cwd if grants.read or grants.write else None, "env": self._variables(pin)}

    def _variables(self, pin: Pin) -> Env:
        return {name: self._env[name] for name in pin.admission.approval.grants.env if name in self._env}

    def _require_open(self) -> None:
        if self._closed:
            raise SkillcellError("This conversation is closed. Start another.")

    def close(self) -> None:
        with self._mutex:
            self._closed = True
            while self._sessions:
                _, (_, session) = self._sessions.popitem()
                session.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()
