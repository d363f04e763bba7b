"""The builtins of a sealed body, and the imports that it makes through them."""

import builtins
import sys
from collections.abc import Mapping, Sequence
from types import CodeType, ModuleType, SimpleNamespace
from typing import Any, NoReturn

from skillcell_worker.runner.sealed import guards, policy, standard

Compiled = Mapping[str, tuple[CodeType | None, bool]]
"""By module name: its code (None for a bare folder), and whether it is a folder."""

_ASIDE = "package"
_DISCARD = SimpleNamespace(write=len, flush=lambda: None)


def _print(*values: object, file: Any = None, **options: Any) -> None:
    print(*values, file=_DISCARD if file is None else file, **options)


def _exit(code: object = None) -> NoReturn:
    raise SystemExit(code)


def _import_now(name: str, scope: Any, local: Any, members: Any, level: int, *_: object) -> Any:
    """For Python 3.15's `lazy import`. A cell's modules are in memory, so putting one off gains little."""
    return scope["__builtins__"]["__import__"](name, scope, local, members, level)


BUILTINS: dict[str, Any] = {
    name: value
    for name, value in vars(builtins).items()
    if not name.startswith("_") and name not in policy.REFUSED_BUILTINS
} | {
    "__build_class__": builtins.__build_class__,
    "__lazy_import__": _import_now,
    "getattr": guards.get_attribute,
    "hasattr": guards.has_attribute,
    "setattr": guards.set_attribute,
    "delattr": guards.delete_attribute,
    "vars": guards.attributes,
    "print": _print,
    "exit": _exit,
    "quit": _exit,
    policy.PRIVATE_GUARD: guards.private,
    policy.FORMAT_GUARD: guards.formatting,
}


class Importer:
    """One package's modules. Each runs when it is first imported."""

    def __init__(self, compiled: Compiled) -> None:
        self.compiled = compiled
        self._modules: dict[str, ModuleType] = {}
        self._names: dict[str, str] = {}
        self._builtins = BUILTINS.copy()
        self._builtins["__import__"] = self._import

    def load(self, name: str) -> ModuleType:
        if name in self._modules:
            return self._modules[name]
        folder, _, last = name.rpartition(".")
        parent = self.load(folder) if folder else self._modules.get("")
        if name in self._modules:  # The folder's `__init__` imported it.
            return self._modules[name]
        module = self._modules[name] = self._new(name)
        code = self.compiled[name][0]
        try:
            if code is not None:
                exec(code, vars(module))
        except BaseException:
            del self._modules[name]
            raise
        if parent is not None and name:
            setattr(parent, last, module)
        return module

    def close(self) -> None:
        """Forget the modules, and leave nothing for the garbage collector."""
        for module in self._modules.values():
            del sys.modules[module.__name__]
            vars(module).clear()
        self._modules.clear()
        self._builtins.clear()

    def _new(self, name: str) -> ModuleType:
        # dataclasses and enum look a class's module up in sys.modules, where it must not hide another.
        taken = sys.modules.get(name)
        top = name.partition(".")[0]
        hides = top in sys.stdlib_module_names or (taken is not None and not guards.is_own(taken))
        public = f"{_ASIDE}.{name}" if hides or top in ("", "__main__", _ASIDE) else name
        module = sys.modules[public] = ModuleType(public)
        vars(module)["__builtins__"] = self._builtins
        self._names[public] = name
        return module

    def _import(
        self, name: str, scope: Any = None, _: Any = None, members: Sequence[str] | None = (), level: int = 0
    ) -> ModuleType | None:
        if type(members) is list:
            # Only C code passes a list, as `strptime` does for its helper. It reads sys.modules itself.
            __import__(name)
            return None
        importer = self._names[scope["__name__"]]
        folder = importer if self.compiled[importer][1] else importer.rpartition(".")[0]
        own = policy.locate(name, level, importer, folder, self.compiled)
        if own is None:
            if level or name not in policy.MODULES:
                raise ModuleNotFoundError(f"No module named {name!r} in a sealed cell", name=name)
            return standard.load(name, members)
        module = self.load(own)
        if not members:
            return self.load(own.rsplit(".", name.count("."))[0])
        for member in getattr(module, "__all__", ()) if "*" in members else members:
            inner = f"{own}.{member}" if own else member
            if inner in self.compiled and not hasattr(module, member):
                setattr(module, member, self.load(inner))
        return module
