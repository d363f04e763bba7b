"""What the layers around the cells need of Linux."""

import fcntl
import os
from contextlib import suppress

from skillcell.base.errors import SandboxUnavailable


def require_proc() -> None:
    if not os.path.isdir("/proc/self/fd"):
        raise SandboxUnavailable("No cell can be confined here: /proc is not mounted. Mount it.")


def cores() -> int:
    return len(os.sched_getaffinity(0))


def widen_pipe(descriptor: int, size: int) -> None:
    with suppress(OSError):  # It may be a socket, or over the user's allowance.
        fcntl.fcntl(descriptor, fcntl.F_SETPIPE_SZ, size)


def hold(name: str, folder: int) -> int:
    """A descriptor for where a name leads, which opens nothing."""
    return os.open(name, os.O_PATH, dir_fd=folder)


def path_to(descriptor: int) -> str:
    """A link to an open file, whatever becomes of its name."""
    return f"/proc/self/fd/{descriptor}"
