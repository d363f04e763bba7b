"""Modes, owners and times. Landlock leaves them open, so the supervisor changes them in the body's stead."""

import errno
import os
import stat

from skillcell_worker.jail import kernel
from skillcell_worker.jail.attempts import Attempts
from skillcell_worker.jail.guards import Guards
from skillcell_worker.jail.notices import Notice

_AT_SYMLINK_NOFOLLOW = 0x100
_AT_EMPTY_PATH = 0x1000
_TIMES_BYTES = 32
_LISTABLE = stat.S_IRUSR | stat.S_IXUSR

# For each call, which argument is the descriptor, the path, the first value and the flags.
_LAYOUTS: dict[str, tuple[int | None, int | None, int, int | None]] = {
    "chmod": (None, 0, 1, None),
    "fchmod": (0, None, 1, None),
    "fchmodat": (0, 1, 2, None),
    "fchmodat2": (0, 1, 2, 3),
    "chown": (None, 0, 1, None),
    "lchown": (None, 0, 1, None),
    "fchown": (0, None, 1, None),
    "fchownat": (0, 1, 2, 4),
    "utimensat": (0, 1, 2, 3),
}


def change(notice: Notice, attempts: Attempts, guards: Guards) -> None:
    # The file is opened first and then checked, so the body cannot swap it in between.
    target = _open_target(notice)
    try:
        handle = kernel.handle(target)
        path = os.readlink(handle)
        if not attempts.allows(path, write=True):
            if path.startswith("/"):
                attempts.note("write", path)
            raise OSError(errno.EPERM, "")
        value, is_folder = _LAYOUTS[notice.call][2], os.path.isdir(handle)
        guards.require_open(path + "/" * is_folder, write=True)
        if is_folder and "chmod" in notice.call and ~notice.integer(value) & _LISTABLE:
            guards.require_none_below(path)  # The next jail would not find them.
        _apply(notice, handle, value)
    finally:
        os.close(target)
    notice.succeed()


def _open_target(notice: Notice) -> int:
    descriptor, path, _, flags = _LAYOUTS[notice.call]
    options = 0 if flags is None else notice.integer(flags)
    by_descriptor = path is None or (notice.call == "utimensat" and not notice.arguments[path])
    text = "" if path is None or by_descriptor else notice.text(path)
    if not (text or by_descriptor or options & _AT_EMPTY_PATH):
        raise OSError(errno.ENOENT, "")
    stay = text and (notice.call == "lchown" or options & _AT_SYMLINK_NOFOLLOW)
    route = notice.route(text, kernel.AT_FDCWD if descriptor is None else notice.integer(descriptor))
    return os.open(route, os.O_PATH | (os.O_NOFOLLOW if stay else 0))


def _apply(notice: Notice, handle: str, value: int) -> None:
    if "chmod" in notice.call:
        mode = notice.integer(value) & 0o7777
        os.chmod(handle, mode if os.path.isdir(handle) else mode & ~(stat.S_ISUID | stat.S_ISGID))
    elif "chown" in notice.call:
        user, group = notice.integer(value), notice.integer(value + 1)
        os.chown(handle, user & 0xFFFFFFFF, group & 0xFFFFFFFF)
    else:
        times = notice.memory(value, _TIMES_BYTES) if notice.arguments[value] else None
        if times is not None and len(times) < _TIMES_BYTES:
            raise OSError(errno.EFAULT, "")
        kernel.call("utimensat", kernel.AT_FDCWD, handle.encode(), times, 0)
