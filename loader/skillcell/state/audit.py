"""The audit log: one JSON object on each line. It holds no argument, result or variable's value."""

import fcntl
import json
import os
import re
import stat
import threading
import time
from collections.abc import Iterator
from contextlib import ExitStack, suppress
from typing import Any, BinaryIO

import msgspec

from skillcell.base import forking
from skillcell.base.errors import StateError
from skillcell.state.tally import Tally
from skillcell_protocol import limits

VERSION = 1
_DAY = 86400


class Audit:
    def __init__(self, path: str) -> None:
        self.path = path
        self._mutex = threading.Lock()
        self._descriptor: int | None = None
        self._inode = 0
        self._end = 0
        self._day = _day(int(time.time()))
        self._tally = Tally()
        forking.watch(self)

    def record(self, event: str, **fields: object) -> None:
        """Append one whole line, or raise StateError."""
        self.append(draft(event, **fields))

    def count(self, package: str, event: str, **fields: object) -> None:
        """`record`, for what a package can cause at will. Repeats are counted, and so is any excess."""
        self.flush()
        line = draft(event, **fields)
        with self._mutex:
            admitted = self._tally.admits(package, event, (("event", event), *fields.items()), len(line))
        if admitted:
            self.append(line)

    def flush(self, everything: bool = False) -> None:
        """Write the counts that are due. No caller waits for these, so none is told if that fails."""
        with self._mutex:
            due = self._tally.due(everything)
        with suppress(StateError):
            for entry in due:
                self.record(str(entry.pop("event")), **entry)

    def append(self, entry: bytes) -> None:
        """`record`, for an entry that `draft` made earlier."""
        # By hand, since a datetime would add 5% to an approved load.
        seconds, micro = divmod(time.time_ns() // 1000, 1_000_000)
        day, clock = self._day, seconds % _DAY
        if day[0] != seconds - clock:
            day = self._day = _day(seconds)
        line = entry % (day[1], clock // 3600, clock // 60 % 60, clock % 60, micro, os.getuid(), os.getpid())
        with self._mutex:
            try:
                while not self._append(line):
                    self._forget()
            except OSError as error:
                self._forget()
                raise StateError(
                    f"The audit log {self.path} cannot be written: {error.strerror}. Nothing is approved or "
                    "loaded without it. Make room, or name another file with --audit or Loader(audit=...)."
                ) from None

    def _append(self, line: bytes) -> bool:
        """False if the file that is open is no longer the log."""
        if self._descriptor is None:
            os.makedirs(os.path.dirname(self.path), 0o700, exist_ok=True)
            self._descriptor = os.open(self.path, os.O_RDWR | os.O_APPEND | os.O_CREAT | os.O_NOCTTY, 0o600)
            self._inode, self._end = os.fstat(self._descriptor).st_ino, 0
        descriptor = self._descriptor
        fcntl.flock(descriptor, fcntl.LOCK_EX)
        try:
            try:
                status = os.stat(self.path)
            except FileNotFoundError:
                return False
            if status.st_ino != self._inode:
                return False
            size = status.st_size if stat.S_ISREG(status.st_mode) else 0
            if size >= limits.AUDIT_FILE_BYTES and not os.path.islink(self.path):
                with suppress(OSError):  # A file that is mounted alone cannot be renamed, and just grows.
                    os.rename(self.path, f"{self.path}.{max(_rotations(self.path), default=0) + 1}")
                    return False
            if size and size != self._end and os.pread(descriptor, 1, size - 1) != b"\n":
                line = b"\n" + line  # A writer was cut off by a power cut.
            self._end = size + len(line)
            try:
                while line:
                    line = line[os.write(descriptor, line) :]
            except OSError:
                with suppress(OSError):
                    os.ftruncate(descriptor, size)
                raise
            return True
        finally:
            fcntl.flock(descriptor, fcntl.LOCK_UN)

    def _forget(self) -> None:
        if self._descriptor is not None:
            descriptor, self._descriptor = self._descriptor, None
            os.close(descriptor)

    def close(self) -> None:
        self.flush(everything=True)
        with self._mutex:
            self._forget()

    def after_fork(self) -> None:
        # A lock on a shared descriptor would keep neither process out.
        self._mutex, self._tally = threading.Lock(), Tally()
        self._forget()


def draft(event: str, **fields: object) -> bytes:
    """A line with blanks for the time, the user and the process."""
    rest = _ascii_json({"event": event, **fields})[1:].replace(b"%", b"%%")
    return b'{"version":%d,' % VERSION + b'"time":"%bT%02d:%02d:%02d.%06dZ","uid":%d,"pid":%d,' + rest + b"\n"


def _day(seconds: int) -> tuple[int, bytes]:
    """When that day began, in UTC, and its date."""
    return seconds - seconds % _DAY, time.strftime("%Y-%m-%d", time.gmtime(seconds)).encode()


def _ascii_json(entry: dict[str, object]) -> bytes:
    """In ASCII, so that no path can steer the terminal of someone who reads the file."""
    try:
        if (line := msgspec.json.encode(entry)).isascii():
            return line
    except UnicodeEncodeError:
        pass
    return json.dumps(msgspec.to_builtins(entry), separators=(",", ":")).encode()


def entries(path: str) -> Iterator[dict[str, Any]]:
    """Every entry, oldest first, rotated files included. A damaged line is an entry that says so."""
    try:
        for file in _files(path):
            for number, line in enumerate(file, 1):
                try:
                    entry = json.loads(line)
                except (ValueError, RecursionError):
                    entry = None
                if isinstance(entry, dict):
                    yield entry
                elif line.strip():
                    yield {"event": "damaged", "file": file.name, "line": number}
    except OSError as error:
        raise StateError(
            f"The audit log {error.filename or path} cannot be read: {error.strerror}. Check its path."
        ) from None


def _files(path: str) -> Iterator[BinaryIO]:
    # The newest is opened first, so that a rotation during the reading hides no file.
    with ExitStack() as stack:
        newest = None
        with suppress(FileNotFoundError):
            newest = stack.enter_context(open(path, "rb"))
        for number in sorted(_rotations(path)):
            with suppress(FileNotFoundError), open(f"{path}.{number}", "rb") as file:
                if newest and os.path.sameopenfile(file.fileno(), newest.fileno()):
                    break
                yield file
        if newest:
            yield newest


def _rotations(path: str) -> list[int]:
    folder, name = os.path.split(path)
    pattern = re.compile(re.escape(name) + r"\.([0-9]+)")
    names = os.listdir(folder) if os.path.isdir(folder) else []
    return [int(match[1]) for match in map(pattern.fullmatch, names) if match]
