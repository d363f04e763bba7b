"""Hot reload: a thread that decides trust afresh when a loaded source or the lock changes."""

import logging
import os
import threading
from collections.abc import Callable
from typing import Literal, NamedTuple

import watchfiles

from skillcell.admission.admitter import Admitter
from skillcell.base.closing import Closing
from skillcell.base.errors import SkillcellError
from skillcell.live.loading import Loading
from skillcell.live.skill import Skill
from skillcell.live.table import Table
from skillcell.trust.approvals import Approvals
from skillcell_protocol.rules.paths import within

_log = logging.getLogger("skillcell")
_TICK_MS = 200


class Change(NamedTuple):
    name: str
    outcome: Literal["reloaded", "quarantined", "revoked"]
    """While it is quarantined, the old pin keeps serving."""
    error: SkillcellError | None = None


class Watcher(Closing):
    def __init__(
        self, admitter: Admitter, loading: Loading, table: Table, on_change: Callable[[Change], object] | None
    ) -> None:
        self._admitter = admitter
        self._loading = loading
        self._table = table
        self._on_change = on_change
        self._stop = threading.Event()
        self._reported: dict[str, tuple[str, str | None]] = {}
        self._approvals: Approvals | None = None
        self._thread = threading.Thread(target=self._run, name="skillcell-watch", daemon=True)
        self._thread.start()

    def close(self) -> None:
        self._stop.set()
        if threading.current_thread() is not self._thread:
            self._thread.join()

    def _run(self) -> None:
        while not self._stop.is_set():
            try:
                self._watch(self._places())
            except (OSError, SkillcellError, RuntimeError) as error:
                _log.warning("The watch over loaded skills starts again: %s", error)
                self._stop.wait(1)

    def _places(self) -> dict[str, tuple[str, int]]:
        """Where each source leads now. A source that was swapped whole shows here, and in no event."""
        places = {}
        for skill in list(self._table.skills.values()):
            try:
                places[skill.source] = (os.path.realpath(skill.source), os.stat(skill.source).st_ino)
            except OSError:
                places[skill.source] = ("", 0)
        return places

    def _watch(self, places: dict[str, tuple[str, int]]) -> None:
        """Until the set of places is another."""
        paths = [path for path, _ in places.values() if path]
        if paths:
            ticks = watchfiles.watch(
                *paths,
                watch_filter=None,
                stop_event=self._stop,
                rust_timeout=_TICK_MS,
                yield_on_timeout=True,
                raise_interrupt=False,
            )
        for number, events in enumerate(ticks if paths else iter(self._idle, None)):
            approvals = self._admitter.gate().approvals
            before, self._approvals = self._approvals, approvals
            for skill in list(self._table.skills.values()):
                place = places.get(skill.source, ("", 0))[0]
                name = skill._pin.admission.approval.name
                # The first tick looks at everything, for what changed before the watch was in place.
                touched = number == 0 or (place and any(within(path, place) for _, path in events))
                if touched or (before is not approvals and _terms(before, name) != _terms(approvals, name)):
                    self._reload(skill)
            if self._places() != places:
                return

    def _idle(self) -> set[tuple[watchfiles.Change, str]] | None:
        return None if self._stop.wait(_TICK_MS / 1000) else set()

    def _reload(self, skill: Skill) -> None:
        old = skill._dispatcher
        try:
            self._loading.load(skill.source, self._table.find(old.name))
        except SkillcellError as error:
            if old.unloaded or self._reported.get(skill.source) == (
                report := (str(error), old.revocation_reason())
            ):
                return
            self._reported[skill.source] = report
            change = Change(old.name, "revoked" if report[1] else "quarantined", error)
            _log.warning("%s", error)
        else:
            if self._reported.pop(skill.source, None) is None and skill._dispatcher is old:
                return
            change = Change(skill.name, "reloaded")
        try:
            if self._on_change:
                self._on_change(change)
        except Exception:
            _log.exception("The host's on_change raised")


def _terms(approvals: Approvals | None, name: str) -> object:
    return approvals and (approvals.by_name.get(name), len(approvals.revoked))
