"""Allowlists as data, compiled to BPF once in a fork server and installed in each cell."""

import ctypes
import ctypes.util
import errno
import os
import sys
from collections.abc import Iterable
from contextlib import suppress
from typing import Any, NamedTuple

# Actions, as in <linux/seccomp.h>
ALLOW = 0x7FFF0000
NOTIFY = 0x7FC00000
TRAP = 0x00030000
KILL = 0x80000000
_KILL_THREAD = 0

_PR_SET_PDEATHSIG = 1
_PR_SET_NO_NEW_PRIVS = 38
_SET_MODE_FILTER = 1
_MFD_CLOEXEC = 1
_LEVEL_WITH_KILL = 3
_SONAME = "libseccomp.so.2"

libc = ctypes.CDLL(None, use_errno=True)
libc.prctl.argtypes = [ctypes.c_int] + [ctypes.c_ulong] * 4
libc.syscall.restype = ctypes.c_long


class Unconfinable(Exception):
    """This machine cannot confine a cell. The message says what to install or change."""


def fail(number: int) -> int:
    """The action that makes a call fail with this errno."""
    return 0x00050000 | number


class Masked(NamedTuple):
    """Holds when `argument[index] & mask == value`."""

    argument: int
    mask: int
    value: int


def equal(argument: int, value: int) -> Masked:
    """A test of an `int` argument, whose upper half the kernel ignores."""
    return Masked(argument, 0xFFFFFFFF, value)


class Rule(NamedTuple):
    calls: str
    """Names, apart by spaces. One that this architecture or libseccomp lacks is passed over."""
    action: int = ALLOW
    when: tuple[Masked, ...] = ()


class _Program(ctypes.Structure):
    _fields_ = (("length", ctypes.c_ushort), ("instructions", ctypes.c_char_p))


class Filter:
    def __init__(
        self, rules: Iterable[Rule], default: int, architecture: str | None = None, one_thread: bool = False
    ) -> None:
        """`architecture` names another one than this machine's, such as "AARCH64".

        `one_thread` says that the process has one thread, and that the rules let it start no other.
        """
        try:
            self.bpf = _compiled(list(rules), default, architecture, one_thread)
        except OSError as error:
            raise Unconfinable(
                f"this kernel or its libseccomp lacks part of a filter ({error.strerror}). A jail needs "
                "Linux 6.2 and libseccomp 2.5"
            ) from None
        self._program = _Program(len(self.bpf) // 8, self.bpf)
        self._arguments = (ctypes.c_long(number("seccomp")), ctypes.c_long(_SET_MODE_FILTER))

    def install(self, flags: int = 0) -> int:
        """Confine this process for good. Returns the listener's descriptor, if `flags` asks for one."""
        result: int = -1
        if libc.prctl(_PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) == 0:
            result = libc.syscall(*self._arguments, ctypes.c_long(flags), ctypes.byref(self._program))
        if result < 0:
            raise _refused()
        return result


def _compiled(rules: list[Rule], default: int, architecture: str | None, one_thread: bool) -> bytes:
    library = _library()
    builder = library.SyscallFilter(default)
    # gVisor, and Linux before 4.14, can kill only the thread. With one thread that is the same.
    by_thread = one_thread and library.get_api() < _LEVEL_WITH_KILL
    builder.set_attr(library.Attr.ACT_BADARCH, _KILL_THREAD if by_thread else KILL)
    if rules:
        # As a binary tree, a long filter installs in a third of the time. libseccomp 2.4 has none.
        with suppress(OSError):
            builder.set_attr(library.Attr.CTL_OPTIMIZE, 2)
    if architecture is not None and getattr(library.Arch, architecture) != library.system_arch():
        builder.add_arch(getattr(library.Arch, architecture))
        builder.remove_arch(library.Arch.NATIVE)
    for rule in rules:
        tests = [library.Arg(test.argument, library.MASKED_EQ, test.mask, test.value) for test in rule.when]
        for name in rule.calls.split():
            if number(name) != -1:
                builder.add_rule(rule.action, name, *tests)
    with open(_memory_file(), "w+b") as file:
        builder.export_bpf(file)
        file.seek(0)
        return file.read()


def _memory_file() -> int:
    """Some builds of Python have no `os.memfd_create`."""
    descriptor: int = libc.syscall(ctypes.c_long(number("memfd_create")), b"bpf", ctypes.c_long(_MFD_CLOEXEC))
    if descriptor < 0:
        raise Unconfinable(
            f"the kernel refused memfd_create ({os.strerror(ctypes.get_errno())}), which building a seccomp "
            "filter takes. Let the container's profile allow it"
        )
    return descriptor


def require() -> None:
    """Raise Unconfinable unless this machine takes filters."""
    # Given no program, a kernel that takes filters gets as far as finding that out.
    libc.syscall(ctypes.c_long(number("seccomp")), ctypes.c_long(_SET_MODE_FILTER), ctypes.c_long(0), None)
    if ctypes.get_errno() != errno.EFAULT:
        raise _refused()


def _refused() -> Unconfinable:
    return Unconfinable(
        f"the kernel refused a seccomp filter ({os.strerror(ctypes.get_errno())}). Use a kernel with "
        "CONFIG_SECCOMP_FILTER, and let the container's profile allow seccomp and prctl"
    )


def number(name: str) -> int:
    """A call's number on this machine: -1 if it is unknown, and less if the machine lacks it."""
    found: int = _library().resolve_syscall(_library().Arch.NATIVE, name)
    return found


def name(call: int) -> str:
    try:
        found: bytes = _library().resolve_syscall(_library().Arch.NATIVE, call)
    except ValueError:
        return str(call)
    return found.decode()


def signal_on_parent_death(signal: int) -> None:
    if libc.prctl(_PR_SET_PDEATHSIG, signal, 0, 0, 0):
        raise Unconfinable(
            f"the kernel refused to end a cell with its parent ({os.strerror(ctypes.get_errno())}). "
            "Let the container's profile allow prctl"
        )


def _library() -> Any:
    if "pyseccomp" in sys.modules:
        return sys.modules["pyseccomp"]
    # pyseccomp's search takes glibc's ldconfig or a compiler. A musl system has neither.
    search = ctypes.util.find_library
    with suppress(OSError):
        ctypes.CDLL(_SONAME)
        ctypes.util.find_library = lambda name: _SONAME if name == "seccomp" else None
    try:
        import pyseccomp
    except (RuntimeError, OSError):
        raise Unconfinable(
            "libseccomp is missing. Install it: `apt-get install libseccomp2`, `dnf install libseccomp` "
            "or `apk add libseccomp`"
        ) from None
    finally:
        ctypes.util.find_library = search
    return pyseccomp
