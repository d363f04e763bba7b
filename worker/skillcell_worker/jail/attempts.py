"""What a body tried that its grants do not allow. This informs the operator, and decides nothing."""

import errno
import os
import re
from collections.abc import Iterable
from contextlib import suppress
from typing import Any

from skillcell_protocol import limits
from skillcell_protocol.messages.jail import Attempt
from skillcell_protocol.rules.paths import resolve
from skillcell_worker.jail import entries, filters
from skillcell_worker.jail.notices import Notice
from skillcell_worker.jail.system import within_any

HINT = "skillcell."
WRITES = filters.WRITES | os.O_CREAT

# Programs look for these unasked, and do without them.
_ROUTINE = (
    r"/etc/(ld\.so\.|nsswitch\.conf|host\.conf|resolv\.conf|gai\.conf|gnutls/|gcrypt/|selinux/|gitattributes)"
    r"|/dev/tty$|/sys/|/proc/(?!.*/(environ|mem|cmdline)$)|/(var/)?run/(nscd|systemd)/"
    r"|.*/(pyvenv\.cfg|pybuilddir\.txt|python[\d.]*\._pth|openssl\.cnf)$"
)
# Node looks for these in each folder above a script.
_NODE_SEARCH = r"(.*?)/(package\.json|node_modules(/.*)?)"
_COMPLAINT = r"(?i)denied|not permitted|no such file|not found|not exist|cannot|can't|EACCES|ENOENT"
_WRITING = r"(?i)creat|writ|sav|mkdir|touch|remov"
_WORD = r"""'([^'\n]+)'|"([^"\n]+)"|‘([^’\n]+)’|([^\s:,'"]*/[^\s:,'"]+)"""
_TAIL = 8 * limits.KIB


class Attempts:
    def __init__(self, scratch: str) -> None:
        self.scratch = scratch
        self.readable: list[str] = []
        self.writable = [scratch]
        self.hidden: list[str] = []
        self._seen: set[tuple[str, str]] = set()
        self._new: list[Attempt] = []

    def note(self, kind: Any, target: str, advisory: bool = False) -> None:
        key = kind, target[: limits.PATH_BYTES]
        # Counted by kind, so that a flood of one kind cannot bury another.
        if key not in self._seen and sum(each == kind for each, _ in list(self._seen)) < limits.ATTEMPTS // 6:
            self._seen.add(key)
            self._new.append(Attempt(*key, advisory))

    def take(self) -> tuple[Attempt, ...]:
        return tuple(self._new.pop(0) for _ in range(len(self._new)))

    def allows(self, path: str, write: bool = False) -> bool:
        if within_any(path, self.writable):
            return True
        return not write and within_any(path, self.readable) and not within_any(path, self.hidden)

    def file(self, path: str, write: bool) -> None:
        if path.startswith(("/dev/", "/proc/self/fd/")) and not path.startswith("/dev/shm/"):
            return
        search = re.fullmatch(_NODE_SEARCH, path)
        if search and not write and within_any(self.scratch, [search[1]]):
            return
        if not path.startswith("/proc/"):
            path = resolve(path, os.readlink)[0] or path
        if not self.allows(path, write) and not re.match(_ROUTINE, path):
            self.note("write" if write else "read", path, advisory=True)

    def hint(self, notice: Notice) -> None:
        """The warm interpreter's word on a path that it is about to use."""
        if (name := notice.text(1)).startswith(HINT):
            path, write = notice.absolute(notice.text(0)), name.endswith("write")
            if write or os.path.exists(path):
                self.file(path, write)
        notice.fail(errno.ENOTSUP)

    def trace(self, notice: Notice) -> None:
        with suppress(OSError):
            paths = entries.paths(notice)
            for index, folder in paths[1:] if notice.call in ("link", "linkat") else paths:
                if text := notice.text(index):
                    self._traced(notice, notice.absolute(text, folder), index)

    def _traced(self, notice: Notice, path: str, index: int) -> None:
        call = notice.call
        if call in filters.PROGRAMS.split():
            self.note("program", os.path.basename(path), advisory=True)
            if os.path.isfile(path):
                self.file(path, False)
            return
        write = (
            bool(notice.integer(index + 1) & WRITES) if "open" in call else call not in filters.LOOKS.split()
        )
        if path.startswith(f"{self.scratch}/.") and not write and not os.path.lexists(path):
            # HOME is the scratch folder, so this is a look for the user's own settings.
            self.note("read", "~" + path.removeprefix(self.scratch), advisory=True)
        elif call.startswith("mkdir") and os.path.isdir(path):
            return
        elif write or "open" in call or os.path.isfile(path):
            self.file(path, write)

    def infer(self, output: bytes | bytearray, arguments: Iterable[str], cwd: str) -> None:
        """After a failure: the paths that were complained of or passed in, and that are walled off."""
        known = {target for _, target in list(self._seen)}
        lines = [
            line for line in os.fsdecode(bytes(output[-_TAIL:])).split("\n") if re.search(_COMPLAINT, line)
        ]
        named = [("".join(groups), line) for line in lines for groups in re.findall(_WORD, line)]
        for word, line in [*named, *((argument, "") for argument in arguments)][: limits.ATTEMPTS]:
            if "\0" in word or len(word) > limits.PATH_BYTES:
                continue
            path = resolve(os.path.join(cwd, word), os.readlink)[0] or "/"
            if path in known or (line.startswith(word) and self.allows(path)) or os.path.dirname(path) == "/":
                continue
            writing = re.search(_WRITING, line.replace(word, "")) is not None
            denied = "denied" in line.lower() and self.allows(path)
            if (writing or denied) and os.path.isdir(os.path.dirname(path)):
                self.file(path, True)
            elif os.path.exists(path):
                self.file(path, False)
