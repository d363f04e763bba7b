"""Closing what a forked process inherits."""

import ctypes
import os
from contextlib import suppress

from skillcell_worker.confine.seccomp import libc

_CLOSE_RANGE = ctypes.c_long(436)  # On every architecture
_END = 2**31 - 1
_syscall = libc.syscall


def close_all_but(*kept: int) -> None:
    """The standard streams stay open too.

    Where the kernel, the C library or Python's build lacks `close_range`, `os.closerange` would try each of
    two billion numbers.
    """
    first = 3
    for end in (*sorted(kept), _END):
        if first < end and _syscall(_CLOSE_RANGE, first, end - 1, 0):
            _close_listed(kept)
            return
        first = max(first, end + 1)


def _close_listed(kept: tuple[int, ...]) -> None:
    for descriptor in map(int, os.listdir("/proc/self/fd")):
        if descriptor > 2 and descriptor not in kept:
            with suppress(OSError):  # One was the listing's own. Linux frees any other whatever it reports.
                os.close(descriptor)
