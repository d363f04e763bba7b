"""What cells made of approved bytes, kept so that a load need not parse. Deleting it loses nothing."""

import os
import sys
from contextlib import suppress
from hashlib import sha256
from zlib import crc32

from skillcell.base import installation
from skillcell.base.errors import StateError
from skillcell_protocol import limits

# Recording the time of access would make a first read write to the disk's journal.
_OPEN = os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK | getattr(os, "O_NOATIME", 0)
_LARGEST = 4 * limits.BULK_BYTES
"""More than any entry that is whole."""


class Cache:
    def __init__(self, path: str) -> None:
        self.path = path
        self._versions = _versions()
        self._folder = f"{path}/entries-{os.geteuid()}"
        self._user = os.geteuid()

    def key(self, *parts: bytes) -> str:
        """A key for what this very code makes of `parts`."""
        return sha256(b"\0".join((self._versions, *parts))).hexdigest()

    def get(self, key: str) -> memoryview | None:
        """None if the entry is missing or damaged, or if anyone else could have written it."""
        try:
            descriptor = os.open(f"{self._folder}/{key}", _OPEN)
            try:
                status = os.fstat(descriptor)
                if status.st_uid != self._user or status.st_mode & 0o022 or status.st_size > _LARGEST:
                    return None
                data = memoryview(os.read(descriptor, status.st_size))
            finally:
                os.close(descriptor)
        except OSError:
            return None
        return data[4:] if data[:4] == _checksum(key, data[4:]) else None

    def put(self, key: str, data: bytes) -> None:
        """A cache that cannot be written costs time, and nothing else."""
        draft = f"{self._folder}/.{os.urandom(8).hex()}"
        try:
            os.makedirs(self._folder, 0o700, exist_ok=True)
            if os.lstat(self._folder).st_uid != self._user:
                raise StateError(
                    f"The cache {self._folder} belongs to another user. Remove it, or choose another."
                )
            with open(os.open(draft, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600), "wb") as file:
                file.write(_checksum(key, data) + data)
            os.rename(draft, f"{self._folder}/{key}")
        except OSError:
            with suppress(OSError):
                os.unlink(draft)


def _checksum(key: str, data: bytes | memoryview) -> bytes:
    # The key is part of it, so an entry under another's name counts as damaged.
    return crc32(data, crc32(key.encode())).to_bytes(4)


def _versions() -> bytes:
    """Changes with Python, with any edit of our code, and with any install beside it."""
    marks: list[object] = [sys.version]
    for path in installation.SEARCH_PATH:
        with suppress(OSError):
            marks.append(sorted(name for name in os.listdir(path) if name.endswith("-info")))
    for package in installation.OWN_CODE:
        for folder, folders, names in os.walk(package):
            folders[:] = sorted(set(folders) - {"__pycache__"})
            statuses = (os.stat(f"{folder}/{name}") for name in sorted(names))
            marks += [(status.st_size, status.st_mtime_ns) for status in statuses]
    return sha256(repr(marks).encode()).digest()
