"""Hiding what exists, where the machine allows it. Landlock and seccomp decide access either way."""

import ctypes
import os
import signal
import stat
from collections.abc import Iterable
from contextlib import suppress

from skillcell_worker.confine.seccomp import libc
from skillcell_worker.jail import kernel, system

_NEW = 0x10000000 | 0x20000000 | 0x00020000  # User, process and mount namespaces
_BIND_TREE = 0x1000 | 0x4000
_PRIVATE_TREE = 0x40000 | 0x4000
_INERT = 2 | 4 | 8  # nosuid, nodev and noexec

# A PyDLL keeps the interpreter's lock across the call, as `os.fork` does.
_locked = ctypes.PyDLL(None, use_errno=True)
_before, _in_parent, _in_child = (
    _locked.PyOS_BeforeFork,
    _locked.PyOS_AfterFork_Parent,
    _locked.PyOS_AfterFork_Child,
)
_clone = _locked.syscall


def fork() -> int:
    """As `os.fork`, but the child is the first process of new namespaces, which all end with it."""
    _before()
    pid: int = _clone(kernel.number("clone"), ctypes.c_long(_NEW | signal.SIGCHLD), None, None, None, None)
    (_in_parent if pid else _in_child)()
    return kernel.checked(pid)


def available(user: int, group: int) -> bool:
    try:
        pid = fork()
    except OSError:
        return False
    if pid == 0:
        try:
            View(user, group).show("/proc")
            View.enter()
            os._exit(0)
        finally:
            os._exit(1)
    return os.waitpid(pid, 0)[1] == 0


def _mount(source: str, target: str, kind: bytes | None, flags: int, options: bytes | None = None) -> None:
    kernel.checked(libc.mount(os.fsencode(source), os.fsencode(target), kind, flags, options))


class View:
    """A root that holds only what is shown. In the supervisor it is ".", and "/" stays the real one."""

    def __init__(self, user: int, group: int) -> None:
        maps = {"setgroups": "deny", "uid_map": f"{user} {user} 1", "gid_map": f"{group} {group} 1"}
        for name, text in maps.items():
            descriptor = os.open(f"/proc/self/{name}", os.O_WRONLY)
            os.write(descriptor, text.encode())
            os.close(descriptor)
        _mount("none", "/", None, _PRIVATE_TREE)
        _mount("proc", "/proc", b"proc", _INERT)
        # Landlock looks for rules in every folder above a mount, so this one must have none above it.
        _mount("tmpfs", "/", b"tmpfs", _INERT, b"mode=755,size=1m")
        os.chdir("/..")
        if os.path.samefile(".", "/"):
            raise OSError("the new root cannot be reached")
        self._shown: list[str] = []
        self._covered: list[str] = []
        self._made = {"/"}

    @staticmethod
    def enter() -> None:
        os.chroot(".")

    def show(self, path: str, descriptor: int | None = None) -> None:
        """Show a real path, or in its place the file that is open as `descriptor`."""
        covers = [each for each in self._covered if system.within_any(each, [path])]
        if self._is_real(path) and not covers:
            return
        source = path if descriptor is None else kernel.handle(descriptor)
        if stat.S_ISDIR(os.stat(source).st_mode):
            self.folder(path)
        else:
            self.folder(os.path.dirname(path))
            os.mknod("." + path)
        _mount(source, "." + path, None, _BIND_TREE)
        self._shown.append(path)
        self._covered = [each for each in self._covered if each not in covers]

    def _is_real(self, path: str) -> bool:
        """Whether the path leads to the real file, so that nothing may be made there."""
        while path and path not in self._covered:
            if path in self._shown:
                return True
            path = path.rpartition("/")[0]
        return False

    def cover(self, path: str) -> None:
        _mount("tmpfs", "." + path, b"tmpfs", _INERT, b"size=4k")
        self._covered.append(path)
        self._made.add(path)

    def folder(self, path: str) -> None:
        """Let a real folder exist, with nothing in it but what is shown."""
        if path not in self._made and not self._is_real(path):
            self.folder(os.path.dirname(path))
            os.mkdir("." + path)
            self._made.add(path)

    def link(self, links: Iterable[tuple[str, str]]) -> None:
        for path, target in links:
            if not self._is_real(path):
                self.folder(os.path.dirname(path))
                with suppress(FileExistsError):
                    os.symlink(target, "." + path)
