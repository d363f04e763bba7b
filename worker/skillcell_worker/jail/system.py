"""What every jail may read: system programs and a standard library, without anyone's Python packages."""

import os
import sys
from collections.abc import Iterable, Iterator
from glob import escape, glob
from typing import NamedTuple

from skillcell_protocol.messages.jail import SYSTEM_FOLDERS

PATH = "/usr/local/bin:/usr/bin:/bin:/usr/local/sbin:/usr/sbin:/sbin"
DEVICES = ("/dev/null", "/dev/zero", "/dev/full", "/dev/random", "/dev/urandom")

_SETTINGS = (
    "ld.so.cache localtime timezone os-release mime.types services protocols locale.alias magic papersize "
    "ssl/certs ssl/cert.pem ssl/openssl.cnf pki/tls/certs pki/tls/openssl.cnf pki/ca-trust ca-certificates "
    "crypto-policies fonts terminfo perl python3* ImageMagick-* java-* libreoffice ld-musl-*.path"
)
_MACHINE = (
    "/proc/cpuinfo /proc/meminfo /proc/stat /proc/loadavg /proc/uptime /sys/devices/system/cpu "
    "/var/cache/fontconfig"
)


class Readable(NamedTuple):
    """Real paths."""

    roots: list[str]
    hidden: list[str]
    """Folders under the roots that are left out."""

    def parts(self) -> Iterator[tuple[str, bool]]:
        """The fewest paths that make up the whole, each with whether it may only be listed."""
        pending = list(self.roots)
        while pending:
            path = pending.pop()
            if path in self.hidden:
                continue
            if not any(folder.startswith(path + "/") for folder in self.hidden):
                yield path, False
                continue
            # Landlock has no rule that takes a right away, so a folder is left out by naming its siblings.
            with os.scandir(path) as entries:
                pending += [entry.path for entry in entries if not entry.is_symlink()]
            if os.path.exists(f"{path}/os.py"):
                yield path, True


def within_any(path: str, roots: Iterable[str]) -> bool:
    """Whether a real path is one of `roots`, or lies under one."""
    return (path + "/").startswith(tuple(root.rstrip("/") + "/" for root in roots))


def outermost(paths: Iterable[str]) -> list[str]:
    kept: list[str] = []
    for path in sorted(set(paths)):
        if not within_any(path, kept):
            kept.append(path)
    return kept


def interpreter() -> str:
    """This Python, outside any virtual environment."""
    return os.path.realpath(getattr(sys, "_base_executable", sys.executable))


def own_search_path() -> list[str]:
    """The standard library's part of `sys.path`. The fork server's own folders follow it."""
    last = max(index for index, path in enumerate(sys.path) if path.endswith("lib-dynload"))
    return sys.path[: last + 1]


def installation(python: str) -> list[str]:
    """The parts of a Python installation that running it takes."""
    real = os.path.realpath(python)
    prefix = os.path.dirname(os.path.dirname(real))
    return [real, *(f"{prefix}/{part}" for part in ("lib", "lib64", "ssl", "share/zoneinfo"))]


def shared() -> Readable:
    settings = [path for name in _SETTINGS.split() for path in glob(f"/etc/{name}")]
    search_path = own_search_path()
    paths = [*SYSTEM_FOLDERS, *settings, *_MACHINE.split(), *installation(interpreter()), *search_path]
    return readable(paths, sys.path[len(search_path) :])


def readable(paths: Iterable[str], private: Iterable[str] = ()) -> Readable:
    roots = outermost(os.path.realpath(path) for path in paths if os.path.exists(path))
    libraries = [root for root in roots if os.path.basename(root).startswith("lib")]
    packages = [path for root in libraries for path in glob(f"{escape(root)}/python*/*-packages")]
    hidden = outermost(map(os.path.realpath, (*packages, *private)))
    return Readable(roots, [path for path in hidden if within_any(path, roots) and os.path.isdir(path)])
