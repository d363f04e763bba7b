"""Importing a jailed package's modules by the names that a sealed cell gives them."""

import os
import sys
from collections.abc import Callable, Container
from importlib.util import module_from_spec, spec_from_file_location
from types import ModuleType

from skillcell_worker.runner.sealed import policy

_MOUNT = "skillcell_package"


def load(
    import_module: Callable[[str], ModuleType], files: dict[str, str], mounted: Container[str], name: str
) -> ModuleType:
    """The package's root is on sys.path. `mounted` are the modules that Python's own import would miss."""
    file = files[name]
    root = next((folder for folder in sys.path if os.path.isfile(os.path.join(folder, file))), "")
    path = os.path.join(root, file)
    if os.path.dirname(path) not in sys.path and not file.endswith("__init__.py"):
        sys.path.append(os.path.dirname(path))  # A script finds the files beside it.
    if name not in mounted:
        return import_module(name)
    inner = f"{_MOUNT}.{name or '__init__'}"
    if inner not in sys.modules:
        if name in policy.MODULES:
            _import_standard(import_module, name, root)
        sys.modules.setdefault(_MOUNT, ModuleType(_MOUNT)).__path__ = [root]
        spec = spec_from_file_location(inner, path)
        assert spec is not None and spec.loader is not None
        sys.modules[inner] = module_from_spec(spec)
        spec.loader.exec_module(sys.modules[inner])
    return sys.modules[inner]


def _import_standard(import_module: Callable[[str], ModuleType], name: str, root: str) -> None:
    """In `statistics.py`, `import statistics` can only mean the standard one."""
    folders = sys.path.copy()
    sys.path[:] = [folder for folder in folders if folder != root]
    try:
        import_module(name)
    finally:
        sys.path[:] = folders


def relative(path: str) -> str:
    """A source file's path from the folder of sys.path that holds it, unless it is the standard library's."""
    if path.startswith(os.path.dirname(os.__file__)):
        return path
    return next((path[len(root) + 1 :] for root in sys.path if path.startswith(f"{root}/")), path)
