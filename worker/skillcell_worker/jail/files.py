"""Opening and changing files under a grant, in the body's stead.

Landlock lets a body change nothing in a granted folder, and read no credential there. So a call that
is let through can do no harm, whatever its path has become by then.
"""

import errno
import os
import stat
import threading
from collections.abc import Callable
from contextlib import ExitStack, closing

from skillcell_protocol.rules.paths import within
from skillcell_worker.jail import entries, filters, folders, kernel, system
from skillcell_worker.jail.entries import Entry
from skillcell_worker.jail.layout import Layout
from skillcell_worker.jail.links import Links, is_special
from skillcell_worker.jail.notices import Notice

_NEW = os.O_CREAT | os.O_EXCL
_AT_REMOVEDIR, _AT_SYMLINK_FOLLOW = 0x200, 0x400
_NOREPLACE, _EXCHANGE = 1, 2


class _Elsewhere(Exception):
    """The call is not about a granted folder, so the kernel answers it."""


class Files:
    def __init__(self, layout: Layout) -> None:
        self._layout = layout
        self._guards = layout.guards
        self._links = {root: Links(root, self._guards) for root in system.outermost(layout.writable)}
        self._granted = [*layout.readable, *layout.writable]
        table: dict[str, Callable[[Notice], None]] = {
            "open openat creat": self._open,
            "truncate": self._truncate,
            "mknod mknodat": self._make_node,
            "mkdir mkdirat": self._make_folder,
            "rmdir unlink unlinkat": self._remove,
            "symlink symlinkat": self._make_link,
            "link linkat": self._make_hard_link,
            "rename renameat renameat2": self._move,
            filters.PROGRAMS: self._start,
        }
        if layout.shallow:
            table = dict.fromkeys(table, self._glance)
        self._answers = {call: answer for calls, answer in table.items() for call in calls.split()}

    def answer(self, notice: Notice) -> None:
        if not (self._granted and notice.call in self._answers):
            notice.proceed()
            return
        try:
            with ExitStack() as self._held:
                self._answers[notice.call](notice)
        except _Elsewhere:
            notice.proceed()

    def _entry(self, notice: Notice, which: int = 0, follow: bool = False) -> Entry:
        index, start = entries.paths(notice)[which]
        try:
            text = notice.text(index)
            if text.startswith(self._layout.fixed) and "/.." not in text and not self._is_granted(text):
                raise _Elsewhere
            return self._held.enter_context(closing(entries.locate(notice, text, start, follow)))
        except OSError:
            raise _Elsewhere from None

    def _is_granted(self, path: str) -> bool:
        return system.within_any(path, self._granted)

    def _root(self, entry: Entry) -> str:
        for root in self._links:
            if within(entry.parent, root):
                return root
        raise _Elsewhere

    def _value(self, notice: Notice, offset: int = 1) -> int:
        """An argument, counted from the last path."""
        return notice.integer(entries.paths(notice)[-1][0] + offset)

    def _open(self, notice: Notice) -> None:
        if notice.call == "creat":
            flags, mode = os.O_CREAT | os.O_WRONLY | os.O_TRUNC, self._value(notice)
        else:
            flags, mode = self._value(notice), self._value(notice, 2)
        if flags & filters.O_TMPFILE:
            index, start = entries.paths(notice)[0]
            if system.within_any(entries.real(notice.absolute(notice.text(index), start)), self._links):
                raise OSError(errno.EOPNOTSUPP, "")  # As on many file systems. Programs then use a name.
        if flags & (os.O_PATH | os.O_DIRECTORY):
            raise _Elsewhere
        entry = self._entry(notice, follow=not flags & os.O_NOFOLLOW and flags & _NEW != _NEW)
        if entry.slash or entry.is_folder or not self._is_granted(entry.parent):
            raise _Elsewhere
        if entry.mode is None:
            if not flags & os.O_CREAT:
                raise OSError(errno.ENOENT, "")
            notice.give(self._create(notice, entry, flags, mode), flags)
        elif flags & _NEW == _NEW:
            raise OSError(errno.EEXIST, "")
        elif is_special(entry.mode):
            self._require_usable(entry, flags)
            folder = os.dup(entry.folder)
            threading.Thread(target=_open_slowly, args=(notice, folder, entry, flags), daemon=True).start()
        else:
            self._require_usable(entry, flags)
            notice.give(_opened(entry, flags & ~os.O_CREAT), flags)

    def _require_usable(self, entry: Entry, flags: int) -> None:
        self._guards.require_open(entry.path, write=bool(flags & filters.WRITES))
        if flags & filters.WRITES:
            self._root(entry)
        elif not (self._guards.holders or flags & os.O_CREAT):
            raise _Elsewhere

    def _create(self, notice: Notice, entry: Entry, flags: int, mode: int) -> int:
        new = self._new(entry, entry.path)
        os.umask(notice.umask())
        descriptor = _opened(entry, flags | (os.O_EXCL if new else 0), mode & 0o1777)
        self._guards.made(entry.path, new)
        return descriptor

    def _new(self, entry: Entry, marked: str) -> list[str]:
        self._root(entry)
        if entry.mode is not None:
            raise OSError(errno.EEXIST, "")
        new = self._guards.new(marked)
        self._guards.require_room(new)
        return new

    def _truncate(self, notice: Notice) -> None:
        entry = self._entry(notice, follow=True)
        if entry.slash or entry.mode is None:
            raise _Elsewhere
        self._require_usable(entry, os.O_WRONLY)
        with closing(kernel.Descriptor(_opened(entry, os.O_WRONLY))) as file:
            os.ftruncate(file, notice.arguments[1])
        notice.succeed()

    def _make_node(self, notice: Notice) -> None:
        entry, mode = self._entry(notice), self._value(notice)
        self._root(entry)
        if stat.S_IFMT(mode) not in (0, stat.S_IFREG):
            raise self._refusal("pipe-in-folder")
        os.close(self._create(notice, entry, _NEW | os.O_WRONLY, mode))
        notice.succeed()

    def _make_folder(self, notice: Notice) -> None:
        entry = self._entry(notice)
        new = self._new(entry, f"{entry.path}/")
        os.umask(notice.umask())
        os.mkdir(entry.name, self._value(notice) & 0o7777, dir_fd=entry.folder)
        self._guards.made(f"{entry.path}/", new)
        notice.succeed()

    def _remove(self, notice: Notice) -> None:
        entry = self._entry(notice)
        self._root(entry)
        if entry.mode is None:
            raise OSError(errno.ENOENT, "")
        self._guards.require_open(entry.marked, write=True)
        flags = self._value(notice) if notice.call == "unlinkat" else _AT_REMOVEDIR * (notice.call == "rmdir")
        kernel.call("unlinkat", *entry.at, flags)
        self._guards.gone(entry.path)
        notice.succeed()

    def _make_link(self, notice: Notice) -> None:
        root = self._root(self._entry(notice))
        with self._layout.locks.rearranging(root):
            entry, links = self._entry(notice), self._links[root]  # Again, now that no other jail moves it.
            new = self._new(entry, entry.path)
            target = links.plain(entry.path, notice.text(0))
            if self._root(entry) != root or not links.allows(entry.path, target):
                raise self._refusal("link-out-of-folder")
            os.symlink(target, entry.name + entry.slash, dir_fd=entry.folder)
        self._guards.made(entry.path, new)
        notice.succeed()

    def _pair(self, notice: Notice, follow: bool = False) -> tuple[Entry, Entry]:
        """Both ends of a move, in one folder that no other jail rearranges until the answer."""
        ends = self._entry(notice, 0, follow), self._entry(notice, 1)
        roots = [next((root for root in self._links if within(end.parent, root)), None) for end in ends]
        if not any(roots) or not all(self._layout.attempts.allows(end.parent, write=True) for end in ends):
            raise _Elsewhere
        if roots[0] is None or roots[0] != roots[1]:
            raise OSError(errno.EXDEV, "")  # As between two disks. Programs then copy, and each step is seen.
        self._held.enter_context(self._layout.locks.rearranging(roots[0]))
        old, new = self._entry(notice, 0, follow), self._entry(notice, 1)
        if not self._root(old) == self._root(new) == roots[0]:
            raise OSError(errno.EXDEV, "")
        if old.mode is None:
            raise OSError(errno.ENOENT, "")
        return old, new

    def _make_hard_link(self, notice: Notice) -> None:
        old, new = self._pair(
            notice, notice.call == "linkat" and bool(self._value(notice) & _AT_SYMLINK_FOLLOW)
        )
        if new.mode is not None or old.is_folder:
            raise OSError(errno.EPERM if new.mode is None else errno.EEXIST, "")
        _, arrivals = self._moving(old, new)
        kernel.call("linkat", *old.at, *new.at, 0)
        self._guards.made(new.path, arrivals)
        notice.succeed()

    def _move(self, notice: Notice) -> None:
        flags = self._value(notice) if notice.call == "renameat2" else 0
        old, new = self._pair(notice)
        if flags & ~(_NOREPLACE | _EXCHANGE):
            raise OSError(errno.EINVAL, "")
        if new.mode is not None:
            if flags & _NOREPLACE:
                raise OSError(errno.EEXIST, "")
            self._guards.require_open(new.marked, write=True)
            self._guards.require_open(new.path + "/" * old.is_folder, write=True)
        departures, arrivals = self._moving(old, new)
        if flags & _EXCHANGE and new.mode is not None:
            arrivals += self._moving(new, old)[1]
        kernel.call("renameat2", *old.at, *new.at, flags)
        for path in departures:
            self._guards.gone(path)
        self._guards.made(new.path + "/" * old.is_folder, arrivals)
        notice.succeed()

    def _moving(self, old: Entry, new: Entry) -> tuple[list[str], list[str]]:
        """Check all that a move takes along. Gives the paths that go, and the guarded ones that come."""
        links, found = self._links[self._root(new)], [(old.path, old.mode or 0)]
        if old.is_folder:
            found += [
                (each.path, each.stat(follow_symlinks=False).st_mode) for each in folders.below(old.path)
            ]
        arrivals: list[str] = []
        for path, mode in found:
            there, mark = new.path + path[len(old.path) :], "/" * stat.S_ISDIR(mode)
            self._guards.require_open(path + mark, write=True)
            if is_special(mode):
                raise self._refusal("pipe-in-folder")
            if stat.S_ISLNK(mode) and not links.allows(there, os.readlink(path)):
                raise self._refusal("link-out-of-folder")
            arrivals += self._guards.new(there + mark, new.path)
        self._guards.require_room(arrivals)
        return [path for path, _ in found], arrivals

    def _glance(self, notice: Notice) -> None:
        """For a shallow job, which has no Landlock rule for its folders."""
        index, start = entries.paths(notice)[-1]
        flags = self._value(notice) if notice.call in ("open", "openat") else os.O_WRONLY
        path = entries.real(notice.absolute(notice.text(index), start))
        if flags & os.O_PATH or not self._is_granted(path):
            raise _Elsewhere
        if (
            not flags & (filters.WRITES | os.O_CREAT)
            and os.path.dirname(path) in self._granted
            and os.path.isfile(path)
        ):
            entry = self._entry(notice, follow=True)
            if entry.parent in self._granted and stat.S_ISREG(entry.mode or 0):
                self._guards.require_open(entry.path, write=False)
                notice.give(_opened(entry, flags), flags)
                return
        self.withhold(notice)

    def withhold(self, notice: Notice) -> None:
        self._layout.attempts.note("withheld", "")
        notice.fail(errno.EACCES)

    def _start(self, notice: Notice) -> None:
        """The kernel alone can start a program. This only says why Landlock is about to refuse one."""
        entry = self._entry(notice, follow=True)
        if stat.S_ISREG(entry.mode or 0) and (entry.mode or 0) & 0o111 and self._is_granted(entry.path):
            path = entry.path
            while path != "/" and os.path.dirname(path) not in self._guards.holders:
                path = os.path.dirname(path)
            if self._is_granted(os.path.dirname(path)) and path not in self._layout.runnable:
                self._layout.attempts.note("violation", "program-beside-credential")
        raise _Elsewhere

    def _refusal(self, what: str) -> OSError:
        self._layout.attempts.note("violation", what)
        return OSError(errno.EPERM, "")


def _opened(entry: Entry, flags: int, mode: int = 0) -> int:
    """It never blocks, even if the host has just put a pipe there."""
    descriptor = os.open(
        entry.name, flags | os.O_NOFOLLOW | os.O_NOCTTY | os.O_NONBLOCK, mode, dir_fd=entry.folder
    )
    if not flags & os.O_NONBLOCK:
        os.set_blocking(descriptor, True)
    return descriptor


def _open_slowly(notice: Notice, folder: int, entry: Entry, flags: int) -> None:
    """A pipe of the host's, which may wait for its other end."""
    try:
        how = flags & ~os.O_CREAT | os.O_NOFOLLOW | os.O_NOCTTY
        notice.give(os.open(entry.name, how, dir_fd=folder), flags)
    except OSError as error:
        notice.fail(error.errno)
    finally:
        os.close(folder)
