"""Keeps what a loader has loaded equal to what the lock approves, as other processes change the lock."""

import asyncio
import logging
from collections.abc import Awaitable, Callable
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass
from math import inf
from time import monotonic

from skillcell.api.loader import Loader
from skillcell.base.errors import SkillcellError, StateError
from skillcell.base.terminal import visible
from skillcell.trust.approvals import Approval, Approvals
from skillcell.trust.pin import Pin
from skillcell_protocol import limits

_log = logging.getLogger("skillcell")
_TICK_SECONDS = 0.2
_LOADS_AT_ONCE = 8


@dataclass
class _Attempts:
    """To load one approval.

    A lock can arrive before the files that it approves, so what was refused is tried again. Each try is an
    entry in the audit log, so the pause doubles.
    """

    approval: Approval
    retry_at: float = 0.0
    pause: float = 1.0
    last_error: str = ""


class Follower:
    def __init__(self, loader: Loader, on_change: Callable[[], Awaitable[None]]) -> None:
        self._loader = loader
        self._on_change = on_change
        self._mutex = asyncio.Lock()
        # A package can hang as it starts, and must not hold up the others.
        self._threads = ThreadPoolExecutor(_LOADS_AT_ONCE, "skillcell-load")
        self._loading: dict[str, Future[None]] = {}
        self._attempts: dict[str, _Attempts] = {}
        self._followed: Approvals | None = None
        self._pins: list[Pin] | None = None
        self._due = inf
        self._lock_error = ""

    async def run(self) -> None:
        try:
            while True:
                await self.catch_up()
                await asyncio.sleep(_TICK_SECONDS)
        finally:
            self._threads.shutdown(wait=False, cancel_futures=True)

    async def catch_up(self) -> list[Pin]:
        """The pins that serve, by the lock as it is now."""
        # A request may be cancelled, and its turn must still last until the thread has finished.
        return await asyncio.shield(self._catch_up())

    async def _catch_up(self) -> list[Pin]:
        async with self._mutex:
            stale = not self._loader._admitter.is_current(self._followed)
            if stale or self._due < monotonic() or any(load.done() for load in self._loading.values()):
                before = self._pins
                try:
                    self._pins, self._lock_error = await self._follow(), ""
                except StateError as error:  # The lock cannot be read, so nothing stands.
                    self._followed, self._pins = None, []
                    self._lock_error = _log_if_new(error, self._lock_error)
                if before is not None and before != self._pins:
                    await self._on_change()
            return self._pins or []

    async def _follow(self) -> list[Pin]:
        self._followed = approvals = (await asyncio.to_thread(self._loader._admitter.gate)).approvals
        self._attempts = {
            name: old for name, old in self._attempts.items() if old.approval == approvals.by_name.get(name)
        }
        if first_tries := self._start(approvals):
            await asyncio.wait(map(asyncio.wrap_future, first_tries), timeout=limits.GATEWAY_WAIT_SECONDS)
        self._loading = {name: load for name, load in self._loading.items() if not load.done()}
        self._due = min((each.retry_at for each in self._waiting(approvals)), default=inf)
        return await asyncio.to_thread(self._serving)

    def _waiting(self, approvals: Approvals) -> list[_Attempts]:
        """For each approval that is neither loaded nor being loaded."""
        loaded = {skill._pin.admission.approval.name: skill._pin.admission for skill in self._loader.skills}
        return [
            self._attempts.setdefault(name, _Attempts(approval))
            for name, approval in approvals.by_name.items()
            if name not in self._loading and (name not in loaded or loaded[name].approval != approval)
        ]

    def _start(self, approvals: Approvals) -> list[Future[None]]:
        """Start the loads that are due, and give those that are a first try."""
        first_tries = []
        for attempts in self._waiting(approvals):
            if attempts.retry_at < monotonic():
                is_first = not attempts.retry_at
                load = self._loading[attempts.approval.name] = self._threads.submit(self._load, attempts)
                if is_first:
                    first_tries.append(load)
        return first_tries

    def _load(self, attempts: _Attempts) -> None:
        try:
            self._loader.load(attempts.approval.source)
        except SkillcellError as error:
            if not self._loader._pools.closed:  # Else the client has left, which cut the load short.
                attempts.last_error = _log_if_new(error, attempts.last_error)
        except Exception:
            _log.exception("%s did not load", attempts.approval.name)
        attempts.retry_at = monotonic() + attempts.pause
        attempts.pause *= 2

    def _serving(self) -> list[Pin]:
        for skill in self._loader.skills:
            is_loading = skill._pin.admission.approval.name in self._loading
            if not is_loading and skill._dispatcher.revocation_reason():
                self._loader.unload(skill.name)
        return self._loader._table.serving()


def _log_if_new(error: SkillcellError, before: str) -> str:
    """Log an error, unless it is the same as the one before."""
    if str(error) != before:
        _log.warning("%s", visible(str(error)))
    return str(error)
