"""The guarded files under one jail's grants: which there are, and which the body made itself.

A folder's path ends in `/` here, as `guarded` takes it.
"""

import errno
import os
from collections.abc import Iterable, Sequence

from skillcell_protocol import limits
from skillcell_protocol.rules import guarded
from skillcell_protocol.rules.guarded import Guard
from skillcell_protocol.rules.paths import resolve, within
from skillcell_worker.jail import folders
from skillcell_worker.jail.attempts import Attempts
from skillcell_worker.jail.system import within_any

# Installers fill and empty these, and no program looks there for the user's settings.
_INSTALLED = frozenset({"node_modules", "site-packages", "__pycache__"})
_ALIAS_COST = 5000
"""In entries. Each alias makes every later check slower."""


class Guards:
    def __init__(self, read: Sequence[str], write: Sequence[str], attempts: Attempts) -> None:
        self._granted = {False: (*read, *write), True: tuple(write)}
        self._attempts = attempts
        self._room = limits.GUARD_ENTRIES
        self._linked: list[Guard] = []
        """Where guarded links lead."""
        self._aliases: list[tuple[str, str]] = []
        """Each real folder that goes by a name such as `.config` or `.git`, with that name."""
        self._own: set[str] = set()
        self._own_folders: set[str] = set()
        self._told: set[str] = set()
        self.created: list[str] = []
        self.closed: set[str] = set()
        """What Landlock must not let the body read: credentials, and folders that could not be searched."""
        self.holders: set[str] = set()
        """Those, and each folder above them."""

    def search(self, root: str, deepest: int = limits.GUARD_DEPTH) -> bool:
        """Find the credentials and the guarded links in a granted folder. False if it holds too much."""
        pending = [(root, 0)]
        while pending:
            folder, depth = pending.pop()
            aliases = len(self._aliases)
            try:
                with os.scandir(folder) as entries:
                    for entry in entries:
                        self._room -= 1
                        if self._room < 0:
                            return False
                        if self._look_at(entry) and depth < deepest:
                            pending.append((entry.path, depth + 1))
            except OSError:
                self._close(folder)
            # What they hold has just got another name.
            pending += [(real, depth) for real, _ in self._aliases[aliases:] if os.path.isdir(real)]
        return True

    def _look_at(self, entry: os.DirEntry[str]) -> bool:
        """Whether it is a folder to search."""
        path, is_folder = entry.path, entry.is_dir(follow_symlinks=False)
        if entry.is_symlink():
            self._follow(path, path)
        elif self.against(path + "/" * is_folder, write=False):
            self._close(path)
        elif entry.name == ".git" and entry.is_file(follow_symlinks=False):
            with open(os.open(path, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK), "rb") as file:
                named = file.read(limits.PATH_BYTES).removeprefix(b"gitdir: ").rstrip().partition(b"\0")[0]
            self._follow(path, os.path.join(os.path.dirname(path), os.fsdecode(named)))
        return is_folder and entry.name not in _INSTALLED and not path.endswith("/.git/objects")

    def _follow(self, name: str, way: str) -> None:
        """What a guarded name leads to is guarded too, as is each link on the way there."""
        is_alias = guarded.is_on_the_way(name)
        if not (is_alias or self._named(name, write=True) or self._named(f"{name}/", write=True)):
            return
        real, links = resolve(way, os.readlink)
        if real is None or not within_any(real, self._granted[False]):
            return
        marked = name + "/" * os.path.isdir(real)
        if (
            is_alias
            and (real, name) not in self._aliases
            and not guarded.is_on_the_way(real)
            and "/.git/" not in real
        ):
            self._room -= _ALIAS_COST
            self._aliases.append((real, name))
            self._linked += [Guard(path, False) for path, _ in links]
        if not is_alias and self.against(marked, write=True):
            secret = bool(self.against(marked, write=False))
            self._linked += [*(Guard(path, False) for path, _ in links if path != name), Guard(real, secret)]
            if secret and self.against(real, write=False):
                self._close(real)

    def _close(self, path: str) -> None:
        self.closed.add(path)
        while path not in self.holders:
            self.holders.add(path)
            path = os.path.dirname(path)

    def is_closed(self, folder: str) -> bool:
        while folder not in self.closed and folder != "/":
            folder = os.path.dirname(folder)
        return folder in self.closed

    def against(self, path: str, write: bool) -> list[Guard]:
        """The guards that forbid this use."""
        found = self._named(path, write)
        if self._linked:
            found += [each for each in self._linked if (write or each.secret) and within(path, each.path)]
        return [guard for guard in found if self._holds(guard, path, write)] if found else found

    def _named(self, path: str, write: bool) -> list[Guard]:
        found = guarded.closing(path, write)
        for real, name in self._aliases:
            if path.startswith(f"{real}/"):
                for guard in guarded.closing(name + path[len(real) :], write):
                    if guard.path.startswith(f"{name}/"):
                        found.append(guard._replace(path=real + guard.path[len(name) :]))
        return found

    def forbids_link(self, path: str) -> bool:
        """Whether a link there would give other files a guarded name."""
        targets = (*(guard.path for guard in self._linked), *(real for real, _ in self._aliases))
        return guarded.is_on_the_way(path) or any(within(target, path) for target in targets)

    def _holds(self, guard: Guard, path: str, write: bool) -> bool:
        roots = [root for root in self._granted[False] if within(path, root)]
        if not roots or guard.path in self._own:
            return False
        if any(within(root, guard.path) for root in roots if root in self._granted[write]):
            return False  # It was granted by name.
        return _INSTALLED.isdisjoint(guard.path[max(map(len, roots)) :].split("/"))

    def require_open(self, path: str, write: bool) -> None:
        if self.against(path, write):
            raise self._refusal(path)

    def require_none_below(self, folder: str) -> None:
        if within_any(folder, self._granted[True]):
            for entry in folders.below(folder):
                self.require_open(entry.path + "/" * entry.is_dir(follow_symlinks=False), write=True)

    def new(self, path: str, arriving: str | None = None) -> list[str]:
        """The guarded paths that come to be if `path` is made, or is moved there in the folder `arriving`.

        Raises OSError if that would change one that is there.
        """
        found = self.against(path, write=True)
        for guard in found:
            if arriving and guard.path != arriving and within(guard.path, arriving):
                fresh = True
            else:
                settled = guard.nested and os.path.dirname(guard.path) not in self._own_folders
                fresh = guard.path == (arriving or path.rstrip("/")) and not settled
            if not fresh or guard in self._linked:
                raise self._refusal(path)
        # Git takes any folder with a HEAD for a repository, and obeys the `config` beside it.
        bare = path.endswith("/HEAD") and "/.git/" not in path
        return [guard.path for guard in found] + [path] * bare

    def require_room(self, new: Iterable[str]) -> None:
        """None is made that could not be reported."""
        if (untold := set(new) - self._told) and len(self._told) + len(untold) > limits.NEW_GUARDED:
            raise self._refusal(min(untold))

    def made(self, path: str, new: Iterable[str]) -> None:
        if path.endswith("/") and "/." in path:
            self._own_folders.add(path[:-1])
        for each in new:
            self._own.add(each)
            if each not in self._told:
                self._told.add(each)
                self.created.append(each[: limits.PATH_BYTES])

    def gone(self, path: str) -> None:
        """What someone else puts there later is not the body's."""
        self._own.discard(path)
        self._own_folders.discard(path)

    def take(self) -> tuple[str, ...]:
        created, self.created = self.created, []
        return tuple(created)

    def _refusal(self, path: str) -> OSError:
        self._attempts.note("guarded", path.rstrip("/"))
        return OSError(errno.EACCES, "")
