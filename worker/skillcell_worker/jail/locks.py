"""How supervisors that share a folder keep out of each other's way.

Each path stands for a byte of one file in the cache. A lock on the folder itself, a body could hold.
"""

import fcntl
import os
from binascii import crc32
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cached_property

_IN_USE = 1 << 32
"""Where the bytes for `use` begin."""


class Locks:
    def __init__(self, file: str) -> None:
        self._file = file

    @cached_property
    def _descriptor(self) -> int:
        os.umask(0o077)  # It may be a body's.
        return os.open(self._file, os.O_RDWR | os.O_CREAT, 0o600)

    @contextmanager
    def rearranging(self, folder: str) -> Iterator[None]:
        """Keep out each supervisor whose folder is this one, or lies in it or above it."""
        parts = folder.split("/")
        try:
            for count in range(2, len(parts)):
                fcntl.lockf(self._descriptor, fcntl.LOCK_SH, 1, _byte("/".join(parts[:count])))
            fcntl.lockf(self._descriptor, fcntl.LOCK_EX, 1, _byte(folder))
            yield
        finally:
            fcntl.lockf(self._descriptor, fcntl.LOCK_UN, _IN_USE)

    def use(self, folder: str, alone: bool = False) -> None:
        """Until this process ends. With `alone`, it raises OSError if another uses the folder."""
        how = fcntl.LOCK_EX | fcntl.LOCK_NB if alone else fcntl.LOCK_SH
        fcntl.lockf(self._descriptor, how, 1, _IN_USE + _byte(folder))


def _byte(path: str) -> int:
    return crc32(os.fsencode(path))
