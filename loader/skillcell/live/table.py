"""The live toolset: which pin each exposed name leads to."""

import threading
from collections.abc import Collection

from skillcell.base import forking
from skillcell.base.errors import ManifestBindingDriftError, ToolError
from skillcell.base.terminal import one_line
from skillcell.live.dispatch import Dispatcher
from skillcell.live.skill import Skill
from skillcell.trust.pin import Pin
from skillcell.trust.report import approve_command
from skillcell_protocol.rules import names
from skillcell_protocol.rules.text import inert


class Table:
    def __init__(self) -> None:
        self.skills: dict[str, Skill] = {}
        """By the lock's name."""
        self.tools: dict[str, tuple[Dispatcher, str]] = {}
        """By exposed name. A call reads one entry, so it sees the old pin or the new, and never neither."""
        self._mutex = threading.Lock()
        forking.watch(self)

    def find(self, name: str) -> Skill:
        if not isinstance(name, str):
            raise TypeError("a skill is given by its name, as in `skill.name`")
        if skill := self.skills.get(name.removeprefix(names.UNTRUSTED)):
            return skill
        raise ToolError(f"No skill named {inert(name)} is loaded. Load it first.")

    def serving(self) -> list[Pin]:
        """The pins that the lock still approves, by name."""
        with self._mutex:
            loaded = [self.skills[name]._dispatcher for name in sorted(self.skills)]
        return [each.pin for each in loaded if each.revocation_reason() is None]

    def enter(self, skill: Skill, old: Skill | None) -> Skill:
        """Put all of a skill's tools in the table together, in place of `old`'s. Returns its handle."""
        new = skill._dispatcher
        name, exposed = new.pin.admission.approval.name, new.pin.admission.exposed
        entries = {}
        for tool in exposed:
            entries[exposed[tool]] = new, tool
        with self._mutex:
            holders: Collection[Dispatcher] = ()
            if old or name in self.skills or not self.tools.keys().isdisjoint(entries):
                holders = self._displaced(new.pin, old)
                skill = old or self.skills.get(name) or skill
            self.tools.update(entries)
            skill._dispatcher = new
            self.skills[name] = skill
            for holder in holders:
                holder.successor = skill._current
                self._drop(holder, kept=name)
        for holder in holders:
            holder.close()
        return skill

    def _displaced(self, pin: Pin, old: Skill | None) -> set[Dispatcher]:
        """Those that hold `pin`'s names. Raises ManifestBindingDriftError unless each gives way."""
        holders = {self.tools[each][0] for each in pin.admission.exposed.values() if each in self.tools}
        namesake = self.skills.get(pin.admission.approval.name)
        holders.update(each._dispatcher for each in (namesake, old) if each and not each._dispatcher.unloaded)
        for holder in holders:
            if not ((old and holder is old._dispatcher) or _succeeds(pin, holder)):
                raise ManifestBindingDriftError(
                    f"{one_line(pin.snapshot.source)} claims a name that is pinned to "
                    f"{one_line(holder.pin.snapshot.source)}. Unload that one, or choose another name: "
                    f"{approve_command(pin.snapshot.source, ['--as NAME'])}"
                )
        return holders

    def remove(self, dispatcher: Dispatcher) -> None:
        with self._mutex:
            dispatcher.unloaded = True
            self._drop(dispatcher)
        dispatcher.close()

    def _drop(self, dispatcher: Dispatcher, kept: str | None = None) -> None:
        """`kept` is the name of the skill that takes its place."""
        admission = dispatcher.pin.admission
        for exposed in admission.exposed.values():
            if self.tools.get(exposed, (None,))[0] is dispatcher:
                del self.tools[exposed]
        if admission.approval.name != kept:
            self.skills.pop(admission.approval.name, None)

    def after_fork(self) -> None:
        self._mutex = threading.Lock()


def _succeeds(pin: Pin, holder: Dispatcher) -> bool:
    """Whether `pin` may take `holder`'s place: it is the same package, or `holder` is revoked."""
    new, old = pin.admission.approval, holder.pin.admission.approval
    same = new.source == old.source or (new.name, new.digest) == (old.name, old.digest)
    return same or holder.revocation_reason() is not None
