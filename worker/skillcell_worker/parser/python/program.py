"""A package's functions: found and described in the syntax tree, then compiled for `bind`."""

import ast
import marshal
import sys
from collections.abc import Collection
from typing import Any

from msgspec import Struct

from skillcell_protocol import limits
from skillcell_protocol.messages.package import Files, Observation
from skillcell_protocol.rules import names
from skillcell_protocol.rules.strip import Schema
from skillcell_worker.failure import Unreadable
from skillcell_worker.parser.python import docstrings, shapes
from skillcell_worker.parser.python.annotations import Reader
from skillcell_worker.parser.python.dead import command_line
from skillcell_worker.parser.python.dialect import Compiled, compile_sealed
from skillcell_worker.parser.python.modules import FUNCTIONS, Definition, Modules, compiling, module_name
from skillcell_worker.parser.python.values import Budget
from skillcell_worker.runner import evident
from skillcell_worker.runner.conversions import OTHERS, Plan

_SIGNED = (*FUNCTIONS, ast.Lambda)
_CALLABLE = (*_SIGNED, ast.Call)


class Function(Struct, frozen=True, gc=False):
    name: str
    handler: str
    description: str
    parameters: Schema
    file: str
    line: int
    may_be_invalid: bool
    """Its schema is large, or holds a reference or a constraint of the author's. Any other is valid."""


class Binding(Struct, frozen=True, gc=False):
    name: str
    handler: str
    parameters: Schema
    """The whole schema, which arguments are checked against."""
    default_args: dict[str, Any] | None = None


class _Handler(Struct, frozen=True, gc=False):
    function: Function
    module: str
    signature: tuple[tuple[str, ...], tuple[str, ...], tuple[str, ...] | None]
    plans: dict[str, Plan]
    named: tuple[dict[str, Plan], dict[str, Schema]]
    classes: set[tuple[str, str]]


class Program:
    def __init__(self, files: Files, jailed: bool) -> None:
        self._modules = Modules(files)
        self._jailed = jailed
        self._budget = Budget()
        self._handlers: dict[str, _Handler] = {}
        self._compiled: dict[str, Compiled] = {}
        self._is_compiled = False
        self._mounted: set[str] = set()

    def resolve(self, handler: str) -> Function:
        """Raises Unreadable."""
        if handler not in self._handlers:
            place, _, name = handler.rpartition(":")
            place, name = place.strip(), name.strip()
            if not place or not name.isidentifier():
                raise Unreadable("handler-form")
            module = self._module(place)
            file = self._modules.file(module)
            with compiling(file):
                found = self._modules.lookup(module, name, set())
                if not isinstance(found, Definition) or not isinstance(found.node, _CALLABLE):
                    raise Unreadable("handler-function", name, file=file)
                self._handlers[handler] = self._read(handler, module, name, found)
            self._is_compiled = False
        return self._handlers[handler].function

    def public(self, path: str) -> list[Function]:
        """The tools of a single file. Raises Unreadable."""
        module = self._module(path)
        scope = self._modules.scope(module)
        exported = scope.get("__all__")
        with compiling(path):
            if isinstance(exported, ast.List | ast.Tuple):
                public = [str(each.value) for each in exported.elts if isinstance(each, ast.Constant)]
            else:
                hidden = command_line(self._modules.tree(module))
                public = [
                    name
                    for name, node in scope.items()
                    if isinstance(node, FUNCTIONS) and not name.startswith("_") and name not in hidden
                ]
            found = {name: self._modules.lookup(module, name, set()) for name in public}
        stem = path.removesuffix(".py")
        return [
            self.resolve(f"{stem if stem == module else path}:{name}")
            for name, meaning in found.items()
            if isinstance(meaning, Definition) and isinstance(meaning.node, FUNCTIONS)
        ]

    def docstring(self, path: str) -> str:
        """Raises Unreadable."""
        return (ast.get_docstring(self._modules.tree(self._module(path))) or "").strip()

    def check(self) -> list[Observation]:
        """Compile every module that the resolved handlers reach."""
        if not self._is_compiled:
            self._compile()
        return [each for module in self._compiled.values() for each in module.observations][: limits.FINDINGS]

    def build(self, bindings: list[Binding], digest: str) -> bytes:
        """The program that `calls.Calls.bind` takes. Raises Unreadable if `check` finds anything."""
        rows = []
        for binding in bindings:
            name = self.resolve(binding.handler).name
            handler = self._handlers[binding.handler]
            checks = marshal.dumps(binding.parameters), evident.of(binding.parameters)
            defaults = marshal.dumps(binding.default_args) if binding.default_args else None
            place = binding.name, names.implementation(digest, binding.handler), handler.module, name
            terms = *checks, defaults, handler.signature, handler.plans, handler.named
            rows.append((*place, marshal.dumps(terms)))
        for each in self.check():
            raise Unreadable(each.code, *each.names, file=each.file, line=each.line)
        modules = self._modules
        code = {name: (each.code, modules.is_folder(name)) for name, each in self._compiled.items()}
        if not self._jailed:
            code.setdefault("", (None, True))
        files = {name: path for name in code if (path := modules.paths[name])}
        uses_asyncio = any(each.uses_asyncio for each in self._compiled.values())
        return marshal.dumps((code, files, frozenset(self._mounted), uses_asyncio, rows))

    def _module(self, place: str) -> str:
        path = place.replace("\\", "/").removeprefix("./")
        candidates = [module_name(path)] if path.endswith(".py") else []
        for name in (*candidates, path.replace("/", "."), module_name(path)):
            if self._modules.paths.get(name):
                return name
        raise Unreadable("handler-module", place)

    def _read(self, handler: str, module: str, name: str, found: Definition) -> _Handler:
        home, node = found.module, found.node
        reader = Reader(self._modules, self._budget)
        docstring = docstrings.read(node)
        fields: dict[str, shapes.Field] = {}
        # What a call returns, as in `run = make_tool()`, has no signature to read.
        others: shapes.Shape | None = shapes.ANY
        by_position: tuple[str, ...] = ()
        if isinstance(node, _SIGNED):
            given = node.args
            leading = given.posonlyargs + given.args
            defaults = [None] * (len(leading) - len(given.defaults)) + given.defaults + given.kw_defaults
            for each, default in zip(leading + given.kwonlyargs, defaults, strict=True):
                told = docstring.types.get(each.arg)
                annotation = each.annotation or (ast.Constant(told) if told else None)
                description = docstring.descriptions.get(each.arg)
                fields[each.arg] = reader.field(home, annotation, default, description)
            others = reader.shape(home, given.kwarg.annotation) if given.kwarg else None
            by_position = tuple(each.arg for each in given.posonlyargs)
        whole = shapes.record(fields, others)
        schema, plan = whole.schema, whole.plan
        plans = plan[1] if plan else {}
        if others and others.plan:
            plans = dict.fromkeys(fields) | plans | {OTHERS: others.plan}
        if reader.schemas:
            schema["$defs"] = reader.schemas
        line = getattr(node, "lineno", 1)
        unsure = reader.is_unsure or bool(reader.schemas) or whole.size > limits.NESTING // 4
        return _Handler(
            Function(name, handler, docstring.text, schema, self._modules.file(home), line, unsure),
            module,
            (by_position, tuple(schema.get("required", ())), None if others else tuple(fields)),
            plans,
            (reader.plans, reader.schemas),
            reader.classes,
        )

    def _compile(self) -> None:
        self._compiled = {}
        keep: dict[str, set[str]] = {}
        for handler in self._handlers.values():
            for module, name in [(handler.module, handler.function.name), *sorted(handler.classes)]:
                keep.setdefault(module, set()).add(name)
        pending: list[str] = list(reversed(keep))
        whole: set[str] = set()
        mentions: set[str] = set()
        while pending:
            while pending:
                module = pending.pop()
                if module not in self._compiled:
                    compiled = self._compile_one(module, None if module in whole else keep.get(module, ()))
                    self._compiled[module] = compiled
                    mentions |= compiled.mentions
                    pending += sorted(compiled.imports, reverse=True)
                    if folder := module.rpartition(".")[0]:
                        pending.append(folder)
            # What serves one module's `__main__` may be of use to another module.
            imported = {name for compiled in self._compiled.values() for name in compiled.imports}
            for module in imported - whole:
                dropped = self._compiled[module].dropped
                if dropped & mentions or (dropped and "*" in mentions):
                    whole.add(module)
                    pending.append(module)
                    del self._compiled[module]
        self._is_compiled = True

    def _compile_one(self, module: str, keep: Collection[str] | None) -> Compiled:
        try:
            if self._jailed:
                return self._check_syntax(module)
            return compile_sealed(self._modules, module, keep)
        except Unreadable as error:
            return Compiled(None, [error.observation], set(), set(), set(), False)

    def _check_syntax(self, module: str) -> Compiled:
        modules = self._modules
        tree, file = modules.tree(module), modules.file(module)
        with compiling(file):
            compile(tree, file, "exec", dont_inherit=True)
        imports: set[str] = set()
        top = module.partition(".")[0]
        depth = file.count("/")
        # Python's own import would miss these, or find another module first.
        is_odd = not module or top in sys.stdlib_module_names or top in sys.modules or file.count(".") > 1
        for node in ast.walk(tree):
            if isinstance(node, ast.Import):
                imports.update(filter(None, (modules.locate(module, alias.name) for alias in node.names)))
            elif isinstance(node, ast.ImportFrom):
                is_odd |= node.level > depth
                if (own := modules.locate(module, node.module, node.level)) is not None:
                    imports.update(*(modules.imported(own, alias.name) for alias in node.names))
        if is_odd:
            self._mounted.add(module)
        return Compiled(None, [], imports, set(), set(), True)
