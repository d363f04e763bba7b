"""What a body means by a path. Its folder is held open, so that what is checked is what is used."""

import errno
import os
import stat
from typing import NamedTuple

from skillcell_protocol.rules.paths import MOST_LINKS, resolve
from skillcell_worker.jail import kernel
from skillcell_worker.jail.notices import Notice

# For each call: the arguments that are paths, each with the one that is its starting folder.
_PLAIN, _AT = ((0, None),), ((1, 0),)
_PATHS: dict[str, tuple[tuple[int, int | None], ...]] = {
    **dict.fromkeys(("rename", "link"), ((0, None), (1, None))),
    **dict.fromkeys(("renameat", "renameat2", "linkat"), ((1, 0), (3, 2))),
    "symlink": ((1, None),),
    "symlinkat": ((2, 1),),
    **dict.fromkeys(("openat", "mkdirat", "mknodat", "unlinkat", "newfstatat", "statx", "execveat"), _AT),
    **dict.fromkeys(("faccessat", "faccessat2"), _AT),
}


class Entry(NamedTuple):
    folder: int
    parent: str
    """The folder's real path."""
    name: str
    mode: int | None
    """None if there is no such entry yet."""
    slash: str
    """The `/` that the caller put after the name, if any."""

    @property
    def path(self) -> str:
        return f"{self.parent.rstrip('/')}/{self.name}"

    @property
    def is_folder(self) -> bool:
        return stat.S_ISDIR(self.mode or 0)

    @property
    def marked(self) -> str:
        """The path as `guarded` takes it."""
        return self.path + "/" * self.is_folder

    @property
    def at(self) -> tuple[int, bytes]:
        """The two arguments by which a system call such as `unlinkat` names it."""
        return self.folder, os.fsencode(self.name + self.slash)

    def close(self) -> None:
        os.close(self.folder)


def real(path: str) -> str:
    """As `os.path.realpath`, which a long chain of links would overflow. That is an OSError here."""
    if (found := resolve(path, os.readlink)[0]) is None:
        raise OSError(errno.ELOOP, "")
    return found


def paths(notice: Notice) -> list[tuple[int, int]]:
    """Which arguments are paths, each with the descriptor that it starts from."""
    return [
        (index, kernel.AT_FDCWD if start is None else notice.integer(start))
        for index, start in _PATHS.get(notice.call, _PLAIN)
    ]


def locate(notice: Notice, text: str, start: int, follow: bool) -> Entry:
    """`follow` is for a link in the last place. Raises OSError, also for a path that ends in no name."""
    route = notice.route(text, start)
    for _ in range(MOST_LINKS):
        if text.rstrip("/").rpartition("/")[2] in ("", ".", ".."):
            raise OSError(errno.EISDIR, "")
        head, _, name = route.rstrip("/").rpartition("/")
        folder = os.open(head, os.O_PATH | os.O_DIRECTORY)
        try:
            parent = os.readlink(kernel.handle(folder))
            try:
                mode = os.lstat(name, dir_fd=folder).st_mode
            except FileNotFoundError:
                mode = None
            if not (follow and stat.S_ISLNK(mode or 0)):
                return Entry(folder, parent, name, mode, "/" * text.endswith("/"))
            text = os.readlink(name, dir_fd=folder)
        except OSError:
            os.close(folder)
            raise
        os.close(folder)
        if parent.startswith("/proc/") and not os.path.lexists(text):  # A pipe, or a file with no name left.
            raise OSError(errno.ENOENT, "")
        route = notice.route(text) if text.startswith("/") else f"{head}/{text}"
    raise OSError(errno.ELOOP, "")
