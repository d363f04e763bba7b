"""A loader as a model meets it: tools to list and call, and no way to approve, grant or load."""

import asyncio
import os
import shutil
import threading
from functools import partial
from typing import Any, Self

from skillcell.api.aio import AsyncLoader, drive
from skillcell.api.loader import Loader
from skillcell.base import background, steps
from skillcell.base.closing import Closing
from skillcell.base.errors import SkillcellError, ToolError, UntrustedManifestError
from skillcell.base.places import StrPath, anchored
from skillcell.base.steps import Steps
from skillcell.cells import lanes
from skillcell.cells.tenant import SHARED, Tenant
from skillcell.live import answers, shared_tools
from skillcell.live.answers import Answer
from skillcell.live.dispatch import Arguments, Dispatcher, Env
from skillcell.live.presenting import Shape
from skillcell.live.skill import Session
from skillcell_protocol.rules import names
from skillcell_protocol.rules.text import inert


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
            if loader and (entry := loader._table.tools.get(name)):
                dispatcher, tool = entry
                result = yield from self._steps(dispatcher, tool, arguments, timeout)
                return (yield from answers.of_result(dispatcher.pin, result, dispatcher.kind.gives_content))
            if not loader or name not in names.SHARED_TOOLS:
                raise ToolError(f"There is no tool named {inert(name)}. Use one from the current list.")
            skill, asked = shared_tools.parse(loader._table, name, arguments)
            dispatcher = skill._dispatcher
            tenant = self._tenant(dispatcher) if name == "run_skill_script" else SHARED
            result = yield from shared_tools.do(skill, asked, tenant, timeout)
            # Text here is the skill's prose, which comes fenced, or as a trusted package wrote it.
            if isinstance(result, str):
                return Answer([result])
            answer = yield from answers.of_result(dispatcher.pin, result)
            return answer._replace(failed=answer.failed or result["returncode"] != 0)
        except SkillcellError as error:
            return answers.of_error(error)

    def _steps(
        self, dispatcher: Dispatcher, tool: str, arguments: Arguments, timeout: float | None
    ) -> Steps[Any]:
        return dispatcher.call(dispatcher.slot, tool, arguments, timeout)

    def _tenant(self, dispatcher: Dispatcher) -> Tenant:
        return SHARED


class Conversation(Toolbox, Closing):
    """One tenant's toolbox. Functions run in sessions of its own, and all grants are narrowed to `cwd`."""

    def __init__(self, loader: Loader | AsyncLoader, *, cwd: StrPath | None = None, env: Env = None) -> None:
        """A package gets those of `env` that it was granted. Only with no `env` does it get the host's."""
        super().__init__(loader)
        self._cwd = None if cwd is None else anchored(cwd)
        self._key = self._cwd or os.urandom(16).hex()
        self._env = None if env is None else dict(env)
        self._mutex = threading.Lock()
        self._sessions: dict[str, Session] = {}
        self._folders: set[str | None] = set()
        """With no `cwd`, no later conversation is this tenant's, so the packages' own folders end with it."""
        self._closed = False

    def _answer(self, name: str, arguments: Arguments, timeout: float | None) -> Steps[Answer]:
        self._require_open()
        return super()._answer(name, arguments, timeout)

    def _steps(
        self, dispatcher: Dispatcher, tool: str, arguments: Arguments, timeout: float | None
    ) -> Steps[Any]:
        with self._mutex:
            self._require_open()
            session = self._sessions.get(dispatcher.name)
            if session is None or session._dispatcher is not dispatcher:
                if session:
                    session.close()
                session = self._sessions[dispatcher.name] = Session(dispatcher, self._tenant(dispatcher))
        return session._steps(tool, arguments, timeout)

    def _tenant(self, dispatcher: Dispatcher) -> Tenant:
        pin = dispatcher.pin
        grants, env = pin.admission.approval.grants, self._env
        if self._cwd is None and grants.write:
            raise UntrustedManifestError(
                f"{pin.name} may write to a folder that other conversations share. Pass this tenant's own "
                "folder inside that grant: Conversation(loader, cwd=FOLDER)."
            )
        if env is not None:
            env = {name: env[name] for name in grants.env if name in env}
        tenant = Tenant(self._cwd, env, self._key)
        if self._cwd is None and (pin.admission.approval.jailed or pin.examination.has_instructions):
            self._folders.add(dispatcher.kind.jail.own_folder(tenant))
        return tenant

    def _require_open(self) -> None:
        if self._closed:
            raise SkillcellError("This conversation is closed. Start another.")

    def close(self) -> None:
        """End its cells. On an event loop this does not wait for that, as `aclose` does."""
        with self._mutex:
            self._closed = True
            while self._sessions:
                self._sessions.popitem()[1].close()
            for folder in filter(os.path.isdir, filter(None, self._folders)):
                background.end(partial(shutil.rmtree, folder, ignore_errors=True))
            self._folders.clear()

    async def aclose(self) -> None:
        await asyncio.shield(asyncio.to_thread(self.close))

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.aclose()
