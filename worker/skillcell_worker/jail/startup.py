"""Runs first in every Python in a jail, as `sitecustomize`. It imports only the standard library.

`multiprocessing` keeps its locks and shared memory in /dev/shm, which other programs share and a jail
cannot reach. Here they become files in the scratch folder.
"""

from __future__ import annotations

import os
import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

_SEMAPHORE_BYTES = 64


def _file(name: str) -> str:
    return f"{os.environ.get('SKILLCELL_SCRATCH', '.')}/shm-{name.lstrip('/')}"


def _open(name: str, flags: int, mode: int = 0o600) -> int:
    return os.open(_file(name), flags, mode)


def _unlink(name: str) -> None:
    os.unlink(_file(name))


def _semaphores(module: Any) -> None:
    import ctypes
    import mmap

    original = module.SemLock
    libc = ctypes.CDLL(None)
    libc.mmap.restype = ctypes.c_void_p

    class SemLock(original):  # type: ignore[misc,valid-type]
        def __new__(cls, kind: int, value: int, maxvalue: int, name: str, unlink: bool) -> Any:
            lock = cls._map(kind, maxvalue, name, os.O_CREAT | os.O_EXCL)
            libc.sem_init(ctypes.c_void_p(lock.handle), 1, value)
            if unlink:
                _unlink(name)
                lock.name = None
            return lock

        @classmethod
        def _rebuild(cls, handle: int, kind: int, maxvalue: int, name: str) -> Any:
            return cls._map(kind, maxvalue, name, 0)

        @classmethod
        def _map(cls, kind: int, maxvalue: int, name: str, flags: int) -> Any:
            descriptor = _open(name, os.O_RDWR | flags)
            os.ftruncate(descriptor, _SEMAPHORE_BYTES)
            access = mmap.PROT_READ | mmap.PROT_WRITE
            address = libc.mmap(None, _SEMAPHORE_BYTES, access, mmap.MAP_SHARED, descriptor, ctypes.c_long(0))
            os.close(descriptor)
            lock = super()._rebuild(address, kind, maxvalue, None)
            lock.name = name
            return lock

        name: str | None = None

        def __del__(self, unmap: Any = libc.munmap, pointer: Any = ctypes.c_void_p) -> None:
            unmap(pointer(self.handle), 1)

    module.SemLock, module.sem_unlink = SemLock, _unlink


def _shared_memory(module: Any) -> None:
    module.shm_open, module.shm_unlink = _open, _unlink


def _heap(module: Any) -> None:
    module.Arena._dir_candidates = []


_PATCHES = {"_multiprocessing": _semaphores, "_posixshmem": _shared_memory, "multiprocessing.heap": _heap}


class _Patcher:
    """Finds and loads those modules as usual, and then patches them."""

    def __init__(self, loader: Any) -> None:
        self.loader = loader
        self.create_module = loader.create_module

    @classmethod
    def find_spec(cls, name: str, path: Any = None, target: Any = None) -> Any:
        if name in _PATCHES:
            finders: list[Any] = sys.meta_path
            for finder in finders:
                if finder is not cls and (spec := finder.find_spec(name, path)):
                    spec.loader = cls(spec.loader)
                    return spec
        return None

    def exec_module(self, module: Any) -> None:
        module.__loader__ = module.__spec__.loader = self.loader
        self.loader.exec_module(module)
        _PATCHES[module.__name__](module)


def install() -> None:
    for name in _PATCHES:
        sys.modules.pop(name, None)
    sys.meta_path.insert(0, _Patcher)
