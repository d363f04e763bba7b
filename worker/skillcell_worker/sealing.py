"""The walls of a sealed cell: no path, socket or process call."""

import ctypes
import errno
import mmap
import signal

from skillcell_worker import seccomp, serving
from skillcell_worker.seccomp import Masked, Rule, equal, fail

_NOT_EXECUTABLE = Masked(2, mmap.PROT_EXEC, 0)
_ANONYMOUS = Masked(3, mmap.MAP_ANONYMOUS, mmap.MAP_ANONYMOUS)

RULES = (
    # The socket to the host. The only other descriptors are /dev/null.
    Rule("read write recvfrom sendto close"),
    # The allocators
    Rule("brk munmap mremap"),
    Rule("mmap", when=(_NOT_EXECUTABLE, _ANONYMOUS)),
    Rule("mprotect", when=(_NOT_EXECUTABLE,)),
    *(Rule("madvise", when=(equal(2, advice),)) for advice in (mmap.MADV_DONTNEED, mmap.MADV_FREE)),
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
    return seccomp.Filter(RULES, seccomp.TRAP, architecture)


def prepare() -> seccomp.Filter:
    """Build the filter, in the fork server."""
    action = _SignalAction(handler=_ON_VIOLATION, flags=_SA_SIGINFO)
    seccomp.libc.sigaction(signal.SIGSYS, ctypes.byref(action), None)
    return walls()
