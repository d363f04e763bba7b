"""A fork server's folder, which holds its jails' scratch folders and the host's copies of snapshots."""

import fcntl
import os
import stat
from collections.abc import Iterator
from contextlib import suppress
from itertools import count

from skillcell_worker.jail import kernel

_ENTRY_BYTES = 4096


def claim(folder: str) -> None:
    """Make the folder, locked for as long as this process lives, and remove those of dead servers."""
    parent = os.path.dirname(folder)
    os.makedirs(os.path.dirname(parent), 0o700, exist_ok=True)
    os.makedirs(parent, 0o700, exist_ok=True)
    guard = _lock(parent, fcntl.LOCK_EX)
    try:
        for name in os.listdir(parent):
            remove_if_abandoned(f"{parent}/{name}")
        os.mkdir(folder, 0o700)
        _lock(folder, fcntl.LOCK_EX)
    finally:
        os.close(guard)


def remove_if_abandoned(folder: str) -> None:
    with suppress(OSError):
        descriptor = _lock(folder, fcntl.LOCK_EX | fcntl.LOCK_NB)
        remove(folder)
        os.close(descriptor)


def _lock(folder: str, how: int) -> int:
    descriptor = os.open(folder, os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW)
    try:
        fcntl.flock(descriptor, how)
    except OSError:
        os.close(descriptor)
        raise
    return descriptor


def remove(top: str) -> None:
    """Remove a tree of any depth and modes. `shutil.rmtree` manages neither."""
    try:
        os.rmdir(top)
        return
    except FileNotFoundError:
        return
    except OSError:
        pass
    # Each folder moves to the top before it is emptied, so that no path grows long.
    names = map(f"{top}/{os.urandom(8).hex()}-{{}}".format, count())
    for _ in range(3):  # A process that was just killed may finish one last call.
        pending = [top]
        while pending:
            with suppress(OSError):
                _unlock(folder := pending.pop())
                for entry in _entries(folder):
                    with suppress(OSError):
                        if entry.is_dir(follow_symlinks=False):
                            _unlock(entry.path)
                            os.rename(entry.path, name := next(names))
                            pending.append(name)
                        else:
                            os.unlink(entry.path)
                if folder != top:
                    os.rmdir(folder)
        with suppress(OSError):
            os.rmdir(top)
            return


def exceeds(top: str, limit: int) -> bool:
    """Whether a tree takes more than `limit` bytes. One too deep to measure does."""
    pending = [top]
    while pending:
        try:
            for entry in _entries(pending.pop()):
                with suppress(FileNotFoundError):
                    status = entry.stat(follow_symlinks=False)
                    limit -= max(status.st_blocks * 512 // max(status.st_nlink, 1), _ENTRY_BYTES)
                    if stat.S_ISDIR(status.st_mode):
                        pending.append(entry.path)
        except (FileNotFoundError, NotADirectoryError):
            continue
        except OSError:
            return True
        if limit < 0:
            return True
    return limit < 0


def below(top: str) -> Iterator[os.DirEntry[str]]:
    """Every entry at any depth. No link is followed, and a folder that cannot be listed is an error."""
    pending = [top]
    while pending:
        for entry in list(os.scandir(pending.pop())):
            yield entry
            if entry.is_dir(follow_symlinks=False):
                pending.append(entry.path)


def _entries(folder: str) -> list[os.DirEntry[str]]:
    if not os.access(folder, os.R_OK | os.X_OK):
        _unlock(folder)
    return list(os.scandir(folder))


def _unlock(folder: str) -> None:
    # A body may swap any part of the path for a link meanwhile.
    descriptor = kernel.open_without_links(folder)
    try:
        os.chmod(kernel.handle(descriptor), 0o700)
    finally:
        os.close(descriptor)
