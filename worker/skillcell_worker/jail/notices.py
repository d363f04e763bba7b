"""The system calls that a body is stopped in until its supervisor answers."""

import errno
import fcntl
import os
import struct
from contextlib import suppress
from functools import cache

from skillcell_worker.confine import seccomp
from skillcell_worker.jail import kernel

_RECEIVE, _SEND, _STILL_WAITING, _ADD_DESCRIPTOR = 0xC0502100, 0xC0182101, 0x40082102, 0x40182103
_NOTICE = struct.Struct("=QIIiIQ6Q")
_ANSWER = struct.Struct("=QqiI")
_DESCRIPTOR = struct.Struct("=QIIII")
_SET_FLAGS = 0x40082104
_CONTINUE = _REPLACE = _SYNC_WAKE_UP = 1
_PATH_MAX = 4096
_ALIASES = (("/proc/self/", ""), ("/proc/thread-self/", ""), ("/dev/fd/", "fd/"))

_name = cache(seccomp.name)


def share_core(listener: int) -> None:
    """Have caller and supervisor take turns on one core, where the kernel can. Neither then waits to wake."""
    with suppress(OSError):
        fcntl.ioctl(listener, _SET_FLAGS, _SYNC_WAKE_UP)


class Notice:
    """Raises OSError if the caller has been killed meanwhile."""

    def __init__(self, listener: int) -> None:
        self._listener = listener
        fields = _NOTICE.unpack(fcntl.ioctl(listener, _RECEIVE, bytes(_NOTICE.size)))
        self._id, self.thread, _, call = fields[:4]
        self.arguments: tuple[int, ...] = fields[6:]
        self.call = _name(call)

    def integer(self, index: int) -> int:
        """An `int` argument, as the kernel reads it."""
        return ((self.arguments[index] + 2**31) & 0xFFFFFFFF) - 2**31

    def memory(self, index: int, size: int) -> bytes:
        """Up to `size` bytes that an argument points to. The caller can change them afterwards."""
        descriptor = os.open(f"/proc/{self.thread}/mem", os.O_RDONLY)
        try:
            # Otherwise the thread's number may have passed to another process.
            fcntl.ioctl(self._listener, _STILL_WAITING, struct.pack("=Q", self._id))
            return os.pread(descriptor, size, self.arguments[index])
        except (OSError, OverflowError):
            raise OSError(errno.EFAULT, "") from None
        finally:
            os.close(descriptor)

    def text(self, index: int) -> str:
        text, end, _ = self.memory(index, _PATH_MAX).partition(b"\0")
        if not end:
            raise OSError(errno.ENAMETOOLONG, "")
        return os.fsdecode(text)

    def route(self, path: str, folder: int = kernel.AT_FDCWD) -> str:
        """A path by which the supervisor reaches what the caller means by `path`."""
        own = f"/proc/{self.thread}"
        for alias, meaning in _ALIASES:
            if path.startswith(alias):
                return f"{own}/{meaning}{path.removeprefix(alias)}"
        if path.startswith("/"):
            return f"{own}/root{path}"
        start = f"{own}/cwd" if folder == kernel.AT_FDCWD else f"{own}/fd/{folder}"
        return f"{start}/{path}" if path else start

    def absolute(self, path: str, folder: int = kernel.AT_FDCWD) -> str:
        start = "/" if path.startswith("/") else os.readlink(self.route("", folder))
        return os.path.normpath(os.path.join(start, path))

    def replace(self, theirs: int, ours: int) -> None:
        """Put one of our sockets in the place of the caller's, with the same flags."""
        flags = int(kernel.read(f"/proc/{self.thread}/fdinfo/{theirs}").split()[3], 8)
        os.set_blocking(ours, not flags & os.O_NONBLOCK)
        request = _DESCRIPTOR.pack(self._id, _REPLACE, ours, theirs, flags & os.O_CLOEXEC)
        fcntl.ioctl(self._listener, _ADD_DESCRIPTOR, request)

    def give(self, ours: int, flags: int) -> None:
        """Complete an `open` with one of our descriptors, which this closes."""
        try:
            request = bytearray(_DESCRIPTOR.pack(self._id, 0, ours, 0, flags & os.O_CLOEXEC))
            theirs = fcntl.ioctl(self._listener, _ADD_DESCRIPTOR, request)
        finally:
            os.close(ours)  # Before the caller goes on: a file that is open for writing cannot be run.
        self.succeed(theirs)

    def umask(self) -> int:
        if not (rest := kernel.read(f"/proc/{self.thread}/status").partition(b"\nUmask:")[2]):
            raise OSError(errno.ESRCH, "")  # It has just been killed.
        return int(rest.split()[0], 8)

    def succeed(self, value: int = 0) -> None:
        self._answer(value, 0, 0)

    def fail(self, error: int | None) -> None:
        self._answer(0, -(error or errno.EIO), 0)

    def proceed(self) -> None:
        """Let the kernel run the call. Never on the strength of what `memory` gave."""
        self._answer(0, 0, _CONTINUE)

    def _answer(self, value: int, error: int, flags: int) -> None:
        with suppress(OSError):
            fcntl.ioctl(self._listener, _SEND, _ANSWER.pack(self._id, value, error, flags))
