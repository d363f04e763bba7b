"""What a forked process pays for is page faults. These keep them few, or take them early."""

import ctypes
import gc
import sys
from collections.abc import Callable
from functools import partial

from skillcell_protocol import limits

_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3
_SMALL = range(48, 513, 16)
_LARGE = (65536, 16384, 4096, 1024, 528)
_OVERHEAD = sys.getsizeof(b"")
_plugs: list[object] = []

# Holding the interpreter's lock, in a process with one thread, there is nothing for Python's own
# after-fork work to mend. Its page faults would add 11% to a burst of loads.
_libc = ctypes.PyDLL(None)
_fork = _libc.fork


def fork() -> int:
    pid: int = _fork()
    if pid < 0:
        raise OSError("no process is left")
    return pid


def compact() -> None:
    """In a fork server: fill the allocators' holes, so that a cell's objects share a few new pages.

    Without that a burst of loads takes 7 to 11% longer.
    """
    # Without this, glibc gives a large call's buffers back at once, and the next call faults them in again.
    if mallopt := getattr(_libc, "mallopt", None):
        mallopt(_M_MMAP_THRESHOLD, 4 * limits.MIB)
        mallopt(_M_TRIM_THRESHOLD, 16 * limits.MIB)
    gc.collect()
    gc.freeze()
    for size in (*_LARGE, *_SMALL):
        _fill(partial(bytes, size - _OVERHEAD), size)
    _fill(lambda: complex(len(_plugs)), 32)
    gc.freeze()
    gc.enable()


def _fill(make: Callable[[], object], size: int) -> None:
    """Until blocks come one after another, which they do not from holes."""
    last = run = 0
    while run * size < 4096 or run < 3:
        _plugs.append(block := make())
        run = run + 1 if 0 < id(block) - last <= size + 32 else 0
        last = id(block)
        if len(_plugs) > 100_000:
            return


def settle() -> None:
    """After a spare's rehearsal: fault in the pages that a real package's objects will land on."""
    gc.collect(1)  # Now, so that the package does not set it off.
    gc.freeze()
    blocks: list[object] = [bytes(size - _OVERHEAD) for size in _SMALL for _ in range(4096 // size)]
    blocks += [b"x" * 4000 for _ in range(16)]
    blocks += [sys.intern(f"<{number}>") for number in range(96)]
