"""A package's Python files as modules, and what each name at their top level stands for."""

import ast
import re
import sys
import unicodedata  # noqa: F401  The parser asks for it on a non-ASCII name, when a cell cannot load it.
from collections.abc import Iterable, Iterator
from contextlib import contextmanager

from msgspec import Struct

from skillcell_protocol import limits
from skillcell_protocol.messages.package import Files
from skillcell_protocol.rules import text
from skillcell_worker.failure import Unreadable
from skillcell_worker.runner.sealed import policy

FUNCTIONS = (ast.FunctionDef, ast.AsyncFunctionDef)
_RECURSION_LIMIT = 4000
_STRAY_CHARACTER = re.compile(r"invalid (?:non-printable )?character .*U\+([0-9A-F]{4,6})")


class Definition(Struct, frozen=True, gc=False):
    """A function, class or assigned value of the package's own."""

    module: str
    name: str
    node: ast.AST


class Module(Struct, frozen=True, gc=False):
    name: str


Meaning = Definition | Module | str | None
"""A string is the dotted name of something outside the package."""


@contextmanager
def compiling(file: str) -> Iterator[None]:
    """Turns the ways in which Python refuses a file into a finding."""
    usual = sys.getrecursionlimit()
    sys.setrecursionlimit(max(usual, _RECURSION_LIMIT))
    try:
        yield
    except (SyntaxError, ValueError) as error:
        raise _syntax(error, file) from None
    except (RecursionError, MemoryError):  # The parser's own full stack is a MemoryError.
        raise Unreadable("python-depth", file=file) from None
    finally:
        sys.setrecursionlimit(usual)


def _syntax(error: Exception, file: str) -> Unreadable:
    version = f"{sys.version_info.major}.{sys.version_info.minor}"
    line, column = (max(getattr(error, field, None) or 1, 1) for field in ("lineno", "offset"))
    if stray := _STRAY_CHARACTER.match(getattr(error, "msg", "")):
        return Unreadable("python-character", stray[1], column, file=file, line=line)
    if isinstance(error, IndentationError):
        return Unreadable("python-indentation", file=file, line=line)
    return Unreadable("python-syntax", version, column, file=file, line=line)


def module_name(path: str) -> str:
    # In a folder's or file's own name, a dot must not read as a separator.
    name = path.removesuffix(".py").replace(".", "-").replace("/", ".")
    return "" if name == "__init__" else name.removesuffix(".__init__")


def main_test(node: ast.AST) -> bool | None:
    """What `if __name__ == "__main__"`, or its opposite, comes to in an imported module."""
    match node:
        case ast.Compare(left=left, ops=[ast.Eq() | ast.NotEq() as operator], comparators=[right]):
            match (left, right) if isinstance(left, ast.Name) else (right, left):
                case (ast.Name(id="__name__"), ast.Constant(value="__main__")):
                    return isinstance(operator, ast.NotEq)
    return None


def statements(body: Iterable[ast.stmt]) -> Iterator[ast.stmt]:
    """The statements that may bind a name in this scope. The likeliest to hold comes last."""
    for node in body:
        if type(node) is ast.If:
            yield from statements(node.orelse)
            if main_test(node.test) is not False:
                yield from statements(node.body)
        elif type(node) is ast.Try:
            for handler in node.handlers:
                yield from statements(handler.body)
            yield from statements(node.body + node.orelse + node.finalbody)
        elif type(node) is ast.With:
            yield from statements(node.body)
        else:
            yield node


class Modules:
    def __init__(self, files: Files) -> None:
        self._files = files
        self.paths: dict[str, str | None] = {"": None}
        """By module name. None is a folder with no `__init__.py`."""
        for path in files:
            if path.endswith(".py"):
                name = folder = module_name(path)
                if not self.paths.get(name) or path.endswith("/__init__.py"):
                    self.paths[name] = path
                while folder := folder.rpartition(".")[0]:
                    self.paths.setdefault(folder, None)
        self._trees: dict[str, ast.Module | Unreadable] = {}
        self._scopes: dict[str, tuple[dict[str, ast.AST], list[ast.ImportFrom]]] = {}

    def file(self, module: str) -> str:
        return self.paths[module] or module.replace(".", "/")

    def is_folder(self, module: str) -> bool:
        path = self.paths[module]
        return path is None or path.rpartition("/")[2] == "__init__.py"

    def locate(self, importer: str, name: str | None, level: int = 0) -> str | None:
        folder = importer if self.is_folder(importer) else importer.rpartition(".")[0]
        return policy.locate(name or "", level, importer, folder, self.paths)

    def imported(self, module: str, member: str) -> set[str]:
        """The modules that `from module import member` may run."""
        members = [member]
        if member == "*" and self.is_folder(module):
            exported = getattr(self.scope(module).get("__all__"), "elts", ())
            members = [str(each.value) for each in exported if isinstance(each, ast.Constant)]
        inner = {f"{module}.{name}".lstrip(".") for name in members}
        return {module} | (inner & self.paths.keys())

    def tree(self, module: str) -> ast.Module:
        """Raises Unreadable."""
        if module not in self._trees:
            try:
                self._trees[module] = self._parse(self.paths[module])
            except Unreadable as error:
                self._trees[module] = error
        tree = self._trees[module]
        if isinstance(tree, Unreadable):
            raise tree.with_traceback(None)
        return tree

    def take(self, module: str) -> ast.Module:
        """The tree, for a caller that will change it."""
        tree = self.tree(module)
        del self._trees[module]
        self._scopes.pop(module, None)
        return tree

    def _parse(self, path: str | None) -> ast.Module:
        if path is None:
            return ast.Module([], [])
        data = self._files[path]
        if len(data) > limits.PYTHON_FILE_BYTES:
            raise Unreadable("python-size", limits.PYTHON_FILE_BYTES, file=path)
        try:
            source = text.decode(data)
        except UnicodeDecodeError as error:
            line = data.count(b"\n", 0, error.start) + 1
            raise Unreadable("python-encoding", file=path, line=line) from None
        if "\0" in source:  # UTF-16 with no byte order mark
            raise Unreadable("python-encoding", file=path)
        with compiling(path):
            return ast.parse(source, "<package>")

    def scope(self, module: str) -> dict[str, ast.AST]:
        """For each name, the statement or value that binds it."""
        if module not in self._scopes:
            names: dict[str, ast.AST] = {}
            stars = []
            for node in statements(self.tree(module).body):
                match node:
                    case ast.FunctionDef() | ast.AsyncFunctionDef() | ast.ClassDef():
                        names[node.name] = node
                    case ast.ImportFrom(names=[ast.alias(name="*")]):
                        stars.append(node)
                    case ast.ImportFrom():
                        for alias in node.names:
                            alone = ast.ImportFrom(node.module, [alias], node.level)
                            names[alias.asname or alias.name] = alone
                    case ast.Import():
                        for alias in node.names:
                            names[alias.asname or alias.name.partition(".")[0]] = alias
                    case ast.Assign(targets=targets, value=value):
                        for target in targets:
                            if isinstance(target, ast.Name) and not _decorates(names.get(target.id), value):
                                names[target.id] = value
                    case ast.AnnAssign(target=ast.Name(id=name), value=ast.expr() as value):
                        names[name] = value
                    case ast.AugAssign(target=ast.Name(id="__all__"), value=ast.List() | ast.Tuple() as more):
                        names["__all__"] = ast.List([*getattr(names.get("__all__"), "elts", ()), *more.elts])
                    case ast.Delete(targets=targets):
                        for target in targets:
                            names.pop(getattr(target, "id", ""), None)
                    case _ if type(node).__name__ == "TypeAlias":
                        names[node.name.id] = node.value  # type: ignore[attr-defined]
            self._scopes[module] = names, stars
        return self._scopes[module][0]

    def meaning(self, module: str, node: ast.AST, seen: set[tuple[str, str]] | None = None) -> Meaning:
        """What a name, or a dotted name, stands for at the top level of `module`."""
        seen = set() if seen is None else seen
        if isinstance(node, ast.Name):
            return self.lookup(module, node.id, seen) or f"builtins.{node.id}"
        if isinstance(node, ast.Attribute):
            return self._member(self.meaning(module, node.value, seen), node.attr, seen)
        return None

    def lookup(self, module: str, name: str, seen: set[tuple[str, str]]) -> Meaning:
        if (module, name) in seen:
            return None
        seen.add((module, name))
        match self.scope(module).get(name):
            case None:
                return self._starred(module, name, seen)
            case ast.alias(name=whole, asname=asname):
                return self._imported(module, whole if asname else name, 0)
            case ast.ImportFrom(module=source, names=[alias], level=level):
                return self._member(self._imported(module, source, level), alias.name, seen)
            case ast.Name() | ast.Attribute() as other:
                return self.meaning(module, other, seen)
            case node:
                return Definition(module, name, node)

    def _starred(self, module: str, name: str, seen: set[tuple[str, str]]) -> Meaning:
        for star in reversed(self._scopes[module][1]):
            source = self._imported(module, star.module, star.level)
            if isinstance(source, Module):
                if found := self.lookup(source.name, name, seen):
                    return found
            elif isinstance(source, str) and name in getattr(sys.modules.get(source), "__all__", ()):
                return f"{source}.{name}"
        return None

    def _imported(self, module: str, name: str | None, level: int) -> Meaning:
        own = self.locate(module, name, level)
        return Module(own) if own is not None else None if level else name

    def _member(self, owner: Meaning, name: str, seen: set[tuple[str, str]]) -> Meaning:
        if isinstance(owner, str):
            return f"{owner}.{name}"
        if isinstance(owner, Module):
            inner = f"{owner.name}.{name}".lstrip(".")
            return self.lookup(owner.name, name, seen) or (Module(inner) if inner in self.paths else None)
        if owner is not None and isinstance(owner.node, ast.ClassDef):
            for node in owner.node.body:
                if isinstance(node, ast.ClassDef) and node.name == name:
                    return Definition(owner.module, f"{owner.name}.{name}", node)
                if isinstance(node, ast.Assign) and getattr(node.targets[0], "id", None) == name:
                    return Definition(owner.module, f"{owner.name}.{name}", node.value)
        return None


def _decorates(earlier: ast.AST | None, value: ast.expr) -> bool:
    """Whether this is `f = decorator(f)`, which keeps the signature of the `def`."""
    return (
        isinstance(earlier, FUNCTIONS)
        and isinstance(value, ast.Call)
        and any(isinstance(argument, ast.Name) and argument.id == earlier.name for argument in value.args)
    )
