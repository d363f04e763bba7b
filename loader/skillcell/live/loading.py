"""From a path to a skill whose tools are live."""

import os
from functools import partial

from skillcell.admission.admitter import Admitter
from skillcell.admission.examiner import Examiner
from skillcell.base.errors import CellError, SkillcellError, UntrustedManifestError
from skillcell.base.places import StrPath
from skillcell.cells.slots import LiveCells
from skillcell.cells.terms import Site
from skillcell.live.dispatch import Dispatcher
from skillcell.live.headstart import Admitted, HeadStarts
from skillcell.live.skill import Skill
from skillcell.live.table import Table
from skillcell.state import snapshots
from skillcell.state.lock import canonical
from skillcell.trust.pin import Pin


class Loading:
    def __init__(
        self, admitter: Admitter, examiner: Examiner, site: Site, live: LiveCells, table: Table
    ) -> None:
        self._admitter = admitter
        self._audit = site.audit
        self._table = table
        self._dispatcher = partial(Dispatcher, admitter, site, live)
        self.head_starts = HeadStarts(admitter, examiner, site.pools, self._dispatcher)

    def load(self, source: StrPath, old: Skill | None = None) -> Skill:
        """In place of `old`, or of whatever is loaded under the same name."""
        skills, new, spare = self._table.skills, None, None
        try:
            admitted, spare = self.head_starts.admit(os.fspath(source), skills)
            new, entry = admitted or Admitted.of(
                self._dispatcher(self._admitter.admit(snapshots.locate(source)))
            )
            self._audit.append(entry)
            same = skills.get(new.pin.admission.approval.name)
            is_same = same and same._pin.admission == new.pin.admission and not same._dispatcher.unloaded
            if same and is_same and old in (None, same):
                return same
            skill = Skill(new, self._sibling)
            new.bind(spare)
            spare = None
            return self._table.enter(skill, old)
        except BaseException as error:
            if new:
                new.close()
            if isinstance(error, SkillcellError) and not (new and isinstance(error, CellError)):
                raise self._admitter.refused("load", snapshots.locate(source), error) from None
            raise
        finally:
            if spare:
                spare.close()

    def _sibling(self, path: str) -> tuple[Pin, str]:
        """The approved Agent Skill that holds `path`. Reading from it does not make its tools live."""
        sources, skills = self._admitter.gate().approvals.by_source, list(self._table.skills.values())
        folder, pin = path if path.isprintable() else "", None
        while pin is None and (folder := folder.rpartition("/")[0]):
            if loaded := next((skill._dispatcher for skill in skills if skill.source == folder), None):
                loaded.require_approved()
                pin = loaded.pin
            elif canonical(folder) in sources:
                with self._admitter.refusals("read", folder):
                    pin = self._admitter.admit(folder)
        if pin is None or not pin.examination.has_instructions:
            raise UntrustedManifestError(
                "That path leads out of the skill, and not into an approved Agent Skill. Approve that one."
            )
        return pin, path[len(folder) + 1 :]
