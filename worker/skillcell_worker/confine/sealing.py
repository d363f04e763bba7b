"""The walls of a sealed cell: no path, socket or process call."""

import ctypes
import errno
import mmap
import signal
import sys
import types
from contextlib import suppress

from skillcell_worker import serving
from skillcell_worker.confine import seccomp
from skillcell_worker.confine.seccomp import Masked, Rule, equal, fail

LAZY: type | None = getattr(types, "LazyImportType", None)
"""From Python 3.15, what a module holds in place of an import that it has put off."""

# A Python that was built against an old C library has no names for these.
_MADV_FREE, _MADV_HUGEPAGE = 8, 14
_NOT_EXECUTABLE = Masked(2, mmap.PROT_EXEC, 0)
_ANONYMOUS = Masked(3, mmap.MAP_ANONYMOUS, mmap.MAP_ANONYMOUS)

RULES = (
    # The socket to the host. The only other descriptors are /dev/null.
    Rule("read write recvfrom sendto close"),
    # The allocators
    Rule("brk munmap mremap"),
    Rule("mmap", when=(_NOT_EXECUTABLE, _ANONYMOUS)),
    Rule("mprotect", when=(_NOT_EXECUTABLE,)),
    *(Rule("madvise", when=(equal(2, advice),)) for advice in (mmap.MADV_DONTNEED, _MADV_FREE)),
    # Python 3.15 asks for huge pages for each new arena, and does without them.
    Rule("madvise", fail(errno.EPERM), (equal(2, _MADV_HUGEPAGE),)),
    # time, datetime, and the waits of an event loop
    Rule("clock_gettime clock_getres gettimeofday time clock_nanosleep nanosleep restart_syscall"),
    Rule("poll ppoll select pselect6 sched_yield"),
    # random, uuid and hash tables
    Rule("getrandom"),
    # The interpreter's locks and signal handling
    Rule("futex getpid gettid rt_sigprocmask rt_sigreturn exit exit_group"),
    # CPython looks for a source file when it words an error, and must survive not finding it.
    Rule("open openat stat lstat fstat newfstatat statx access faccessat faccessat2", fail(errno.EPERM)),
    Rule("readlink readlinkat getcwd getdents64 lseek ioctl fcntl", fail(errno.EPERM)),
    # The C library asks these in passing (qsort, abort), and does without them.
    Rule("sysinfo prlimit64 sched_getaffinity prctl rt_sigaction tgkill", fail(errno.EPERM)),
)

_SA_SIGINFO = 4
_Handler = ctypes.CFUNCTYPE(None, ctypes.c_int, ctypes.c_void_p, ctypes.c_void_p)


class _SignalAction(ctypes.Structure):
    _fields_ = (
        ("handler", _Handler),
        ("mask", ctypes.c_ubyte * 128),
        ("flags", ctypes.c_int),
        ("restorer", ctypes.c_void_p),
    )


class _SystemCallInfo(ctypes.Structure):
    _fields_ = (("head", ctypes.c_int * 3), ("address", ctypes.c_void_p), ("call", ctypes.c_int))


def _report_violation(_signal: int, info: int, _context: int) -> None:
    serving.abort("violation", seccomp.name(_SystemCallInfo.from_address(info).call))


_ON_VIOLATION = _Handler(_report_violation)


def walls(architecture: str | None = None) -> seccomp.Filter:
    """A call outside the list traps. The kernel never runs it, and the cell names it as it ends."""
    return seccomp.Filter(RULES, seccomp.TRAP, architecture, one_thread=True)


def prepare() -> seccomp.Filter:
    """Build the filter, in the fork server, once its imports are done."""
    action = _SignalAction(handler=_ON_VIOLATION, flags=_SA_SIGINFO)
    seccomp.libc.sigaction(signal.SIGSYS, ctypes.byref(action), None)
    built = walls()
    _finish_lazy_imports()
    return built


def _finish_lazy_imports() -> None:
    """From Python 3.15 a module may put an import off until its first use, when no file can be opened."""
    done: set[str] = set()
    while LAZY and (names := sys.modules.keys() - done):
        done |= names
        for module in map(sys.modules.get, names):
            for name, value in list(getattr(module, "__dict__", {}).items()):
                if type(value) is LAZY:
                    with suppress(ImportError):
                        getattr(module, name)
