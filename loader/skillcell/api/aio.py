"""The async API: the same core as `Loader`, driven by an event loop."""

import asyncio
import logging
from collections.abc import Awaitable, Callable, Coroutine, Mapping, Sequence
from functools import partial, wraps
from time import monotonic
from typing import TYPE_CHECKING, Any, Concatenate, ParamSpec, Self, TypeVar

from skillcell.api.loader import Loader
from skillcell.base.errors import SkillcellError
from skillcell.base.places import StrPath
from skillcell.base.steps import PAUSE, READ, Queued, Steps
from skillcell.live.dispatch import Arguments, Dispatcher, Env
from skillcell.live.skill import Session, Skill, SkillFacts
from skillcell.live.tools import PinnedTool
from skillcell.trust.policy import Policy

if TYPE_CHECKING:
    from skillcell.api.watching import Change, Watcher
    from skillcell.cells.jail.results import Completed

T = TypeVar("T")
P = ParamSpec("P")


async def drive(steps: Steps[T]) -> T:
    """Do the work without blocking the loop. Cancelling this ends the work."""
    try:
        step = next(steps)
        while True:
            if isinstance(step, tuple):
                step = steps.send(await _ready(*step))
            elif step is PAUSE:
                await asyncio.sleep(0)
                step = steps.send(True)
            elif isinstance(step, Queued):
                step = steps.send(
                    await asyncio.wait(
                        [asyncio.wrap_future(step.future)], timeout=step.deadline - monotonic()
                    )
                )
            else:
                try:
                    result = await asyncio.to_thread(step)
                except Exception as error:
                    step = steps.throw(error)
                else:
                    step = steps.send(result)
    except StopIteration as stop:
        value: T = stop.value
        return value
    finally:
        steps.close()


async def _ready(descriptor: int, events: int, deadline: float) -> bool:
    left = deadline - monotonic()
    if left <= 0:
        return False
    loop = asyncio.get_running_loop()
    add, remove = (
        (loop.add_reader, loop.remove_reader) if events == READ else (loop.add_writer, loop.remove_writer)
    )
    answer: asyncio.Future[bool] = loop.create_future()

    def settle(ready: bool) -> None:
        if not answer.done():
            answer.set_result(ready)

    add(descriptor, settle, True)
    timer = loop.call_later(left, settle, False)
    try:
        return await answer
    finally:
        timer.cancel()
        remove(descriptor)


def _threaded(
    method: Callable[Concatenate[Loader, P], T],
) -> Callable[Concatenate["AsyncLoader", P], Coroutine[Any, Any, T]]:
    """A method of `Loader` that reads files or waits for a parsing cell, run in a thread."""

    @wraps(method)
    async def threaded(self: "AsyncLoader", /, *arguments: P.args, **options: P.kwargs) -> T:
        return await asyncio.to_thread(method, await self._started(), *arguments, **options)

    return threaded


def _awaitable(tools: Mapping[str, PinnedTool]) -> Mapping[str, Callable[..., Awaitable[Any]]]:
    async def call(tool: PinnedTool, /, **arguments: Any) -> Any:
        return await drive(tool._steps(arguments))

    return {name: partial(call, tool) for name, tool in tools.items()}


class AsyncSession:
    def __init__(self, session: Session) -> None:
        self._session = session

    @property
    def tools(self) -> Mapping[str, Callable[..., Awaitable[Any]]]:
        return _awaitable(self._session.tools)

    async def call(
        self, tool: str, arguments: Arguments = None, *, timeout: float | None = None, env: Env = None
    ) -> Any:
        return await drive(self._session._steps(tool, arguments, timeout, env))

    async def close(self) -> None:
        await asyncio.shield(asyncio.to_thread(self._session.close))

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()


class AsyncSkill(SkillFacts):
    """`Skill`, with `call`, `read`, `run` and `exec` as coroutines."""

    def __init__(self, skill: Skill) -> None:
        self._skill = skill

    def _current(self) -> Dispatcher:
        return self._skill._dispatcher

    @property
    def tools(self) -> Mapping[str, Callable[..., Awaitable[Any]]]:
        return _awaitable(self._skill.tools)

    async def call(
        self, tool: str, arguments: Arguments = None, *, timeout: float | None = None, env: Env = None
    ) -> Any:
        dispatcher = self._current()
        return await drive(dispatcher.call(dispatcher.slot, tool, arguments, timeout, env))

    def session(self, *, cwd: StrPath | None = None, env: Env = None) -> AsyncSession:
        return AsyncSession(self._skill.session(cwd=cwd, env=env))

    async def read(self, path: StrPath) -> str:
        return await asyncio.to_thread(self._skill.read, path)

    async def run(self, script: StrPath, args: Sequence[str] = (), **options: Any) -> "Completed":
        return await drive(self._current().run("run", script, args, **options))

    async def exec(self, argv: Sequence[str], **options: Any) -> "Completed":
        return await drive(self._current().run("exec", argv, **options))


class AsyncLoaded(list[AsyncSkill]):
    refused: dict[str, SkillcellError]


class AsyncLoader:
    """`Loader`, with each method as a coroutine. It starts at `async with`, or on first use."""

    def __init__(self, policy: Policy | StrPath | None = None, **options: Any) -> None:
        self._make = partial(Loader, policy, **options)
        self._loader: Loader | None = None
        self._starting: asyncio.Future[Loader] | None = None

    @classmethod
    def sharing(cls, loader: Loader) -> Self:
        """The async face of a loader that is already running."""
        self = cls()
        self._loader = loader
        return self

    async def _started(self) -> Loader:
        if self._loader is None:
            self._starting = self._starting or asyncio.ensure_future(asyncio.to_thread(self._make))
            try:
                self._loader = await asyncio.shield(self._starting)
            except Exception:
                self._starting = None  # The next use tries again, and `close` has nothing to close.
                raise
        return self._loader

    @property
    def blocking(self) -> Loader | None:
        """The loader behind this one, once it has started."""
        return self._loader

    @property
    def policy(self) -> Policy | None:
        """Once it has started."""
        return self._loader.policy if self._loader else None

    @property
    def skills(self) -> list[AsyncSkill]:
        return [AsyncSkill(skill) for skill in self._loader.skills] if self._loader else []

    inspect = _threaded(Loader.inspect)
    review = _threaded(Loader.review)
    trial = _threaded(Loader.trial)
    approve = _threaded(Loader.approve)
    revoke = _threaded(Loader.revoke)
    unload = _threaded(Loader.unload)
    tools = _threaded(Loader.tools)
    catalog = _threaded(Loader.catalog)

    async def load(self, source: StrPath) -> AsyncSkill:
        return AsyncSkill(await asyncio.to_thread((await self._started()).load, source))

    async def reload(self, name: str) -> AsyncSkill:
        return AsyncSkill(await asyncio.to_thread((await self._started()).reload, name))

    async def load_all(self) -> AsyncLoaded:
        skills = await asyncio.to_thread((await self._started()).load_all)
        loaded = AsyncLoaded(map(AsyncSkill, skills))
        loaded.refused = skills.refused
        return loaded

    async def watch(self, on_change: "Callable[[Change], object] | None" = None) -> "Watcher":
        """`on_change` runs in this event loop, and may be a coroutine function."""
        loop = asyncio.get_running_loop()

        async def tell(change: "Change") -> None:
            try:
                if on_change and isinstance(result := on_change(change), Awaitable):
                    await result
            except Exception:  # Nothing waits for this coroutine, so nothing else would say so.
                logging.getLogger("skillcell").exception("The host's on_change raised")

        loader = await self._started()
        return await asyncio.to_thread(
            loader.watch, lambda change: asyncio.run_coroutine_threadsafe(tell(change), loop)
        )

    async def call(
        self, name: str, arguments: Arguments = None, *, timeout: float | None = None, env: Env = None
    ) -> Any:
        return await drive((self._loader or await self._started())._steps(name, arguments, timeout, env))

    async def close(self) -> None:
        if self._loader or self._starting:
            await asyncio.to_thread((await self._started()).close)

    async def __aenter__(self) -> Self:
        await self._started()
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()
