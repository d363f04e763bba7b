"""Standard modules and time zones, kept as bytes and unpacked by the cell that asks for one.

Bytes cost a fork far less than imported modules do.
"""

import marshal
import os
import sys
from importlib.machinery import ModuleSpec
from importlib.util import MAGIC_NUMBER, cache_from_source
from types import ModuleType

_LIBRARY = os.path.dirname(os.__file__)
_HEADER = 16


def _read(path: str) -> bytes:
    with open(path, "rb", buffering=0) as file:
        return file.readall()


def _bytecode(path: str) -> bytes | None:
    try:
        data = _read(cache_from_source(path))
    except OSError:
        return None
    is_fresh = data[4] != 0 or int.from_bytes(data[8:12], "little") == int(os.stat(path).st_mtime) % 2**32
    return data[_HEADER:] if data[:4] == MAGIC_NUMBER and is_fresh else None


class Shelf:
    """A finder and loader for `sys.meta_path`."""

    def __init__(self) -> None:
        self._modules: dict[str, tuple[bytes, bool, bool]] = {}

    def add(self, name: str) -> None:
        """Keep a module, or a package with all that it holds. One that this Python lacks is passed over."""
        path = os.path.join(_LIBRARY, *name.split("."))
        if os.path.isdir(path):
            self._keep(name, f"{path}/__init__.py", is_package=True)
            for entry in os.listdir(path):
                if not entry.startswith("__"):
                    self.add(f"{name}.{entry.removesuffix('.py')}")
        else:
            self._keep(name, f"{path}.py", is_package=False)

    def add_bare(self, name: str) -> None:
        """Keep a package's `__init__` alone."""
        self._keep(name, os.path.join(_LIBRARY, *name.split("."), "__init__.py"), is_package=True)

    def _keep(self, name: str, path: str, is_package: bool) -> None:
        if name in sys.modules:
            return
        try:
            # Where an image ships no bytecode, the cell that needs a module compiles it.
            bytecode = _bytecode(path)
            self._modules[name] = (bytecode or _read(path), bytecode is not None, is_package)
        except (FileNotFoundError, NotADirectoryError):
            pass

    def find_spec(self, name: str, path: object = None, target: object = None) -> ModuleSpec | None:
        if name not in self._modules:
            return None
        spec = ModuleSpec(name, self)  # type: ignore[arg-type]
        if self._modules[name][2]:
            spec.submodule_search_locations = [os.path.join(_LIBRARY, *name.split("."))]
        return spec

    def create_module(self, spec: ModuleSpec) -> None:
        return None

    def exec_module(self, module: ModuleType) -> None:
        data, is_bytecode, _ = self._modules[module.__name__]
        name = f"<{module.__name__}>"
        exec(marshal.loads(data) if is_bytecode else compile(data, name, "exec"), vars(module))


def time_zones() -> dict[str, bytes]:
    """The `tzdata` package's zones, so that a body gives the same answer on every machine."""
    import tzdata  # type: ignore[import-untyped]

    root = os.path.dirname(tzdata.__file__)
    return {key: _read(f"{root}/zoneinfo/{key}") for key in _read(f"{root}/zones").decode().split()}
