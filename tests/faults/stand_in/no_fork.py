"""The runner, whose forks fail while the last folder of the search path holds a file named `short`."""

import errno
import os
import sys

from skillcell_worker.runner.role import prepare, serve  # noqa: F401


def fork():
    if os.path.exists(f"{sys.path[-1]}/short"):
        raise OSError(errno.EAGAIN, "")
    return os.fork()
