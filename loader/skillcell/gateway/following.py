"""Keeps what a loader has loaded equal to what the lock approves, as other processes change the lock."""

import asyncio
import logging
from collections.abc import Awaitable, Callable
from time import monotonic

from skillcell.errors import SkillcellError, StateError
from skillcell.loader import Loader
from skillcell.lock import Approval, Approvals
from skillcell.pin import Pin
from skillcell.terminal import visible

_log = logging.getLogger("skillcell")
_TICK_SECONDS = 0.2


class Follower:
    def __init__(self, loader: Loader, on_change: Callable[[], Awaitable[None]]) -> None:
        self._loader = loader
        self._on_change = on_change
        self._turn = asyncio.Lock()
        self._followed: Approvals | None = None
        self._pins: list[Pin] | None = None
        self._told: set[str] = set()
        # A lock can arrive before the files that it approves, so what was refused is tried again.
        # Each try is an entry in the audit log, so the pause doubles.
        self._pause = self._retry_at = 0.0

    async def run(self) -> None:
        while True:
            await self.catch_up()
            await asyncio.sleep(_TICK_SECONDS)

    async def catch_up(self) -> list[Pin]:
        """The pins that serve, by the lock as it is now."""
        async with self._turn:
            stale = self._followed is None or self._loader.core.lock.unchanged() is not self._followed
            if stale or 0 < self._retry_at < monotonic():
                before = self._pins
                self._pins = await asyncio.to_thread(self._follow)
                if before is not None and before != self._pins:
                    await self._on_change()
            return self._pins or []

    def _follow(self) -> list[Pin]:
        try:
            approvals = self._loader.core.gate().approvals
            if approvals is not self._followed:
                self._pause = 0.5
            faults = {fault for each in approvals.by_name.values() if (fault := self._load(each))}
            pins = self._loader.table.serving()
            for skill in self._loader.skills:
                if skill.pin.lapse():
                    self._loader.unload(skill.name)
            self._followed = approvals
        except StateError as error:  # The lock cannot be read, so nothing stands.
            self._followed, faults, pins = None, {str(error)}, []
        for fault in sorted(faults - self._told):
            _log.warning("%s", visible(fault))
        self._told = faults
        self._pause *= 2
        self._retry_at = monotonic() + self._pause if faults else 0.0
        return pins

    def _load(self, approval: Approval) -> str | None:
        """Why it did not load."""
        skill = self._loader.table.skills.get(approval.name)
        try:
            if not (skill and skill.pin.admission.approval == approval):
                self._loader.load(approval.source)
        except SkillcellError as error:
            return str(error)
        return None
