"""Which links a body may leave in a folder: those that lead nowhere else, whatever it does afterwards.

A *plain* target climbs only at its start, and no higher than the folder. Any number of plain links
stay inside, in any order. A `..` after a name would not: that name may become a link to `.`.
"""

import os
import stat

from skillcell_protocol.rules.paths import within
from skillcell_worker.jail import entries, folders
from skillcell_worker.jail.guards import Guards


class Links:
    def __init__(self, root: str, guards: Guards) -> None:
        self._root = root
        self._guards = guards
        self._contained: set[str] = set()
        """Folders from which no link leads out. No jail can change that."""

    def plain(self, link: str, target: str) -> str:
        """`target`, or else the plain way to where it leads now."""
        if self._is_plain(link, target):
            return target
        folder = os.path.dirname(link)
        return os.path.relpath(entries.real(os.path.join(folder, target)), folder)

    def allows(self, link: str, target: str) -> bool:
        if not self._is_plain(link, target) or self._guards.forbids_link(link):
            return False
        named = os.path.normpath(os.path.join(os.path.dirname(link), target))
        real = entries.real(named)
        if not self._is_ordinary(real):
            return False
        # Whoever writes to this link later would write to a guarded file, or to git's own in a folder.
        ends = [f"{real}/config"] if os.path.isdir(real) else [named, real]
        if any(self._guards.against(path, write=True) for path in ends):
            return False
        return not os.path.isdir(real) or self._is_contained(real)

    def _is_plain(self, link: str, target: str) -> bool:
        parts = [part for part in target.split("/") if part not in ("", ".")]
        climbs = parts.count("..")
        if target.startswith("/"):
            return not climbs and within("/" + "/".join(parts), self._root)
        return parts[:climbs] == [".."] * climbs and climbs < link[len(self._root) :].count("/")

    def _is_ordinary(self, real: str) -> bool:
        return within(real, self._root) and not (os.path.lexists(real) and is_special(os.lstat(real).st_mode))

    def _is_contained(self, folder: str) -> bool:
        """The host's own links may lead out. An older link could reach one of them through this one."""
        seen, pending = set[str](), [folder]
        while pending:
            if (folder := pending.pop()) in seen or folder in self._contained:
                continue
            seen.add(folder)
            for entry in folders.below(folder):
                if entry.is_dir(follow_symlinks=False):
                    seen.add(entry.path)
                elif not entry.is_file(follow_symlinks=False):
                    if not self._is_ordinary(real := entries.real(entry.path)):
                        return False
                    pending += [real] * os.path.isdir(real)
        self._contained |= seen
        return True


def is_special(mode: int) -> bool:
    """A pipe, a socket or a device: to open one may block."""
    return not (stat.S_ISREG(mode) or stat.S_ISDIR(mode) or stat.S_ISLNK(mode))
