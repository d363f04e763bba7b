"""The system calls that Python has no function for."""

import ctypes
import os
import struct
from functools import cache

from skillcell_worker.confine import seccomp
from skillcell_worker.confine.seccomp import libc

AT_FDCWD = -100
_PR_SET_CHILD_SUBREAPER = 36
_CAPABILITY_HEADER = struct.pack("Ii", 0x20080522, 0)
_RESOLVE_NO_SYMLINKS = 0x04

number = cache(seccomp.number)


class Descriptor(int):
    """One that `closing` can take."""

    def close(self) -> None:
        os.close(self)


def checked(result: int) -> int:
    if result < 0:
        error = ctypes.get_errno()
        raise OSError(error, os.strerror(error))
    return result


def call(name: str, *arguments: int | bytes | None) -> int:
    words = [ctypes.c_long(each) if isinstance(each, int) else each for each in arguments]
    return checked(libc.syscall(number(name), *words))


def drop_capabilities() -> None:
    """For good, given no_new_privs: with it, exec gives root nothing back."""
    call("capset", _CAPABILITY_HEADER, bytes(24))


def adopt_orphans() -> None:
    checked(libc.prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0))


def open_without_links(path: str) -> int:
    """An O_PATH descriptor. Fails with ELOOP if any part of the path is a link."""
    how = struct.pack("QQQ", os.O_PATH | os.O_CLOEXEC, 0, _RESOLVE_NO_SYMLINKS)
    return call("openat2", AT_FDCWD, os.fsencode(path), how, len(how))


def handle(descriptor: int) -> str:
    """A path that leads to an open file, whatever becomes of its name."""
    return f"/proc/self/fd/{descriptor}"


def read(path: str) -> bytes:
    descriptor = os.open(path, os.O_RDONLY | os.O_CLOEXEC)
    try:
        return os.read(descriptor, 4096)
    finally:
        os.close(descriptor)
