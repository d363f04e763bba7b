"""The lock: what the operator approved, as sorted JSON that reads well in a pull request."""

import errno
import fcntl
import json
import os
import re
import stat
import threading
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import msgspec
from msgspec.structs import replace

from skillcell.base import forking
from skillcell.base.errors import StateError
from skillcell.base.places import real_path
from skillcell.trust.approvals import NO_GRANTS, Approval, Approvals, Digest
from skillcell_protocol import limits
from skillcell_protocol.rules import names
from skillcell_protocol.rules.paths import within
from skillcell_protocol.rules.text import decode, inert

VERSION = 1
_REVOKED = re.compile(r'"revoked"\s*:\s*\{')
_TOO_LARGE = f"over the limit of {limits.LOCK_BYTES // limits.MIB} MiB. Divide the packages among locks."


class _File(msgspec.Struct, forbid_unknown_fields=True):
    version: int
    packages: list[Approval]
    revoked: dict[Digest, str] = {}


class _Version(msgspec.Struct):
    version: int


class Lock:
    def __init__(self, path: str) -> None:
        self.path = path
        self._mutex = threading.Lock()
        self._read: tuple[object, Approvals] = (NotImplemented, Approvals([], {}))
        self._held: Any = None
        forking.watch(self)

    def unchanged(self) -> Approvals | None:
        """The last reading, if the file is still that one."""
        mark, approvals = self._read
        try:
            return approvals if _mark(os.stat(self.path)) == mark else None
        except OSError as error:
            return approvals if mark is None and isinstance(error, FileNotFoundError) else None

    def read(self) -> Approvals:
        if approvals := self.unchanged():
            return approvals
        with self._mutex:
            self.close()
            try:
                # While the file is held open, no later lock can be given its inode and pass for it.
                self._held = open(self.path, "rb", buffering=0, opener=_without_waiting)  # noqa: SIM115
                status = os.fstat(self._held.fileno())
                if not stat.S_ISREG(status.st_mode):
                    raise OSError(0, "it is not a file")
                if status.st_size > limits.LOCK_BYTES:
                    raise StateError(f"The lock {self.path} is {_TOO_LARGE}")
                self._read = (_mark(status), self._parse(self._held.read()))
            except FileNotFoundError:
                self._read = (None, Approvals([], {}))
            except OSError as error:
                raise StateError(
                    f"The lock {self.path} cannot be read: {error.strerror}. Check its path."
                ) from None
            return self._read[1]

    def is_sound(self) -> bool:
        """Whether the file is there, and can be read."""
        try:
            self.read()
        except StateError:
            return False
        return self._read[0] is not None

    def change(self, edit: Callable[[Approvals], Approvals], record: Callable[[], None] | None) -> None:
        """Replace the lock with an `edit` of it, whole or not at all, once `record` has succeeded.

        A revocation has no `record` to wait for, and must not wait for room on the disk either.
        """
        path = os.path.realpath(self.path)
        draft = os.path.join(os.path.dirname(path), f".{os.path.basename(path)}.new")
        try:
            os.makedirs(os.path.dirname(path), 0o700, exist_ok=True)
            folder = os.open(os.path.dirname(path), os.O_RDONLY | os.O_DIRECTORY)
            try:
                fcntl.flock(folder, fcntl.LOCK_EX)
                try:
                    text = self._text(edit(self.read()))
                    try:
                        _write(draft, text, like=path)
                    except OSError as error:
                        if (
                            record
                            or error.errno not in (errno.ENOSPC, errno.EDQUOT)
                            or not _overwrite(path, text)
                        ):
                            raise
                        return
                    if record:
                        record()
                    os.rename(draft, path)
                    os.fsync(folder)
                finally:
                    with suppress(OSError):
                        os.unlink(draft)
                    fcntl.flock(folder, fcntl.LOCK_UN)  # A forked child may hold the descriptor too.
            finally:
                os.close(folder)
        except OSError as error:
            raise StateError(
                f"The lock {self.path} cannot be written: {error.strerror}. It is as it was. "
                "Make room, or name another with --lock."
            ) from None

    def _parse(self, data: bytes) -> Approvals:
        try:
            text = decode(data)
            try:
                file = msgspec.json.decode(text, type=_File)
                version = file.version
            except msgspec.ValidationError:
                if (version := msgspec.json.decode(text, type=_Version).version) == VERSION:
                    raise
            if version != VERSION:
                raise StateError(
                    f"The lock {self.path} has format version {version}, and this release reads {VERSION}. "
                    "Upgrade skillcell."
                )
            if len(_REVOKED.findall(text)) > 1:  # After a bad merge. Only the last would count.
                raise ValueError("`revoked` is given twice")
            base = self._base()
            packages = [_absolute(approval, base) for approval in file.packages]
            approvals = Approvals(packages, file.revoked)
            if not len(packages) == len(approvals.by_name) == len(approvals.by_source):
                raise ValueError("two entries have one name or one source")
        except (ValueError, RecursionError, msgspec.MsgspecError) as error:
            raise StateError(
                f"The lock {self.path} is damaged: {_cause(error, data)}. It was left as it is. Restore it "
                "from version control, or move it away and approve again."
            ) from None
        return approvals

    def _text(self, approvals: Approvals) -> str:
        base = self._base()
        packages = [_relative(approvals.by_name[name], base) for name in sorted(approvals.by_name)]
        file = _File(VERSION, packages, dict(sorted(approvals.revoked.items())))
        try:
            text = json.dumps(msgspec.to_builtins(file))
            msgspec.json.decode(text, type=_File)  # One unreadable entry would cost every approval.
        except (ValueError, msgspec.MsgspecError) as error:
            cause = error if isinstance(error, msgspec.ValidationError) else "a path or name is not UTF-8"
            raise StateError(f"The lock {self.path} cannot hold this: {cause}. It is as it was.") from None
        text = msgspec.json.format(text) + "\n"
        if len(text) > limits.LOCK_BYTES:
            raise StateError(f"The lock {self.path} would be {_TOO_LARGE}")
        return text

    def _base(self) -> str:
        return os.path.realpath(os.path.dirname(self.path))

    def close(self) -> None:
        self._read = (NotImplemented, self._read[1])
        if self._held:
            self._held.close()

    def after_fork(self) -> None:
        self._mutex = threading.Lock()


def approval_at(approvals: Approvals, source: str) -> Approval | None:
    """The approval for a path in any spelling."""
    is_possible = source.rpartition("/")[2] in approvals.last_parts
    return approvals.by_source.get(canonical(source)) if is_possible else None


def canonical(source: str) -> str:
    """The lock's spelling of a source. Its last part may be a link: that is the operator's name for it."""
    folder, name = os.path.split(source)
    return os.path.join(real_path(folder), name)


def _without_waiting(path: str, flags: int) -> int:
    return os.open(path, flags | os.O_NONBLOCK | os.O_NOCTTY)


def _cause(error: Exception, data: bytes) -> str:
    if isinstance(error, UnicodeError):
        return "it is not UTF-8"
    text = decode(data).encode()

    def line(offset: int) -> int:
        return text.count(b"\n", 0, offset) + 1

    if conflict := re.search(rb"(?m)^<{7}", text):
        return f"line {line(conflict.start())} starts a merge conflict"
    cause = re.sub(r"\(byte (\d+)\)$", lambda match: f"(line {line(int(match[1]))})", str(error))
    return ascii(cause)[1:-1][:200] if text.strip() else "it is empty"


def _mark(status: os.stat_result) -> object:
    return status.st_ino, status.st_ctime_ns, status.st_size


def _absolute(approval: Approval, base: str) -> Approval:
    if names.package_name(approval.name) != approval.name or "\0" in approval.source:
        raise ValueError(f"the entry {inert(approval.name)!a} has a name or source that is not valid")
    # normpath keeps a leading `//`, and the gate would not see what such a grant reaches.
    return _moved(approval, lambda path: os.path.normpath(os.path.join(base, path)).replace("//", "/"))


def _relative(approval: Approval, base: str) -> Approval:
    # A grant outside the lock's folder names a place on the machine, and not one in the project.
    moved = _moved(approval, lambda path: os.path.relpath(path, base) if within(path, base) else path)
    return replace(moved, source=os.path.relpath(approval.source, base))


def _moved(approval: Approval, move: Callable[[str], str]) -> Approval:
    runtime = approval.runtime
    if runtime and runtime.path:
        runtime = replace(runtime, path=move(runtime.path))
    return replace(
        approval,
        source=move(approval.source),
        grants=approval.grants.with_paths(move) or NO_GRANTS,
        runtime=runtime,
    )


def _write(path: str, text: str, like: str) -> None:
    with suppress(FileNotFoundError):
        os.unlink(path)
    with open(path, "x", encoding="ascii") as file:
        with suppress(FileNotFoundError):
            os.fchmod(file.fileno(), os.stat(like).st_mode & 0o777)
        file.write(text)
        file.flush()
        os.fsync(file.fileno())


def _overwrite(path: str, text: str) -> bool:
    """Write a shorter text into the blocks that the file has. False if it would need more."""
    with open(path, "r+b", buffering=0) as file:
        size = os.fstat(file.fileno()).st_size
        if len(text) >= size:
            return False
        file.write(text.encode().ljust(size))  # It is whole JSON before it is cut, too.
        file.truncate(len(text))
        os.fsync(file.fileno())
    return True
