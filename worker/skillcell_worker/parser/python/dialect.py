"""The sealed dialect: RestrictedPython's closed list of syntax, widened to ordinary typed Python.

RestrictedPython refuses every kind of node that no method here or there names. Its rewriting of
calls, loops, items and assignments is turned off: those reach nothing that an attribute does not,
and the rewritten code differs from Python's in the order and number of evaluations.
"""

import ast
import dis
from collections.abc import Collection, Iterator
from types import CodeType
from typing import Any

from msgspec import Struct
from RestrictedPython.transformer import RestrictingNodeTransformer

from skillcell_protocol.messages.package import Observation
from skillcell_worker.parser.python.dead import Dead
from skillcell_worker.parser.python.modules import FUNCTIONS, Modules, compiling, main_test
from skillcell_worker.runner.sealed import guards, policy

_AS_WRITTEN = """Assign AugAssign Subscript Call For AsyncFor comprehension With AsyncWith Await Nonlocal
    TryStar ClassDef Lambda ExceptHandler Match match_case MatchValue MatchSingleton MatchSequence
    MatchMapping MatchStar MatchAs MatchOr TypeAlias TypeVar ParamSpec TypeVarTuple"""
_ATOMS = frozenset({str, int, bool, type(None)})
"""What a node other than a constant holds, besides nodes."""
_FILE_BUILTINS = ("open", "input", "__file__")
_IMPORT_ERRORS = {"ImportError", "ModuleNotFoundError"}


class Compiled(Struct, frozen=True, gc=False):
    code: CodeType | None
    observations: list[Observation]
    imports: set[str]
    """The package's own modules that this one imports."""
    mentions: set[str]
    """The names that it may take from another module. "*" is any."""
    dropped: set[str]
    """The functions and imports left out, because they serve only `__main__`."""
    uses_asyncio: bool


def compile_sealed(modules: Modules, module: str, keep: Collection[str] | None) -> Compiled:
    """`keep` names what other modules and the handlers take from this one. Raises Unreadable."""
    file = modules.file(module)
    tree = modules.take(module)
    with compiling(file):
        dialect = _Dialect(modules, module, Dead(tree, keep))
        dialect.visit(tree)
        code = compile(tree, file, "exec", dont_inherit=True, optimize=0)
    dialect.check_members()
    if dialect.suspects:
        for name, line in _missing_builtins(code):
            dialect.refuse(line, "dialect-files" if name in _FILE_BUILTINS else "dialect-builtin", name)
    observations = sorted(dict.fromkeys(dialect.observations), key=lambda each: each.line or 0)
    return Compiled(
        code, observations, dialect.imports, dialect.mentions, dialect.dropped, dialect.uses_asyncio
    )


def _missing_builtins(module: CodeType) -> Iterator[tuple[str, int | None]]:
    """Uses of a refused builtin. The compiler knows best which `input` is a parameter and which is not."""
    codes, used = [module], []
    defined: set[str] = set()
    for code in codes:
        codes += [constant for constant in code.co_consts if isinstance(constant, CodeType)]
        if policy.REFUSED_BUILTINS.isdisjoint(code.co_names):
            continue
        local = defined if code is module else set()
        for step in dis.get_instructions(code):
            if step.opname in ("STORE_NAME", "STORE_GLOBAL"):
                (local if step.opname == "STORE_NAME" else defined).add(step.argval)
            elif step.opname in ("LOAD_NAME", "LOAD_GLOBAL") and step.argval not in local:
                used.append((step.argval, step.positions and step.positions.lineno))
    return ((name, line) for name, line in used if name in policy.REFUSED_BUILTINS and name not in defined)


def _survives_import_error(handler: ast.ExceptHandler) -> bool:
    caught = handler.type.elts if isinstance(handler.type, ast.Tuple) else [handler.type]
    raises = any(isinstance(node, ast.Raise) for node in handler.body)
    return not raises and any(getattr(each, "id", None) in _IMPORT_ERRORS for each in caught)


class _Dialect(RestrictingNodeTransformer):
    def __init__(self, modules: Modules, module: str, dead: Dead) -> None:
        super().__init__()
        self._modules = modules
        self._module = module
        self._dead = dead
        self.observations: list[Observation] = []
        self.imports: set[str] = set()
        self.mentions: set[str] = set()
        self.dropped = set(dead.functions)
        self.uses_asyncio = False
        self.suspects = False
        self._is_optional = False
        self._absent = 0
        self._annotations_run = True
        self._standard: dict[str, str] = {}
        self._assigned: set[str] = set()
        self._members: list[tuple[str, str, int]] = []

    def refuse(self, line: int | None, code: str, *names: str) -> None:
        self.observations.append(Observation(code, names, file=self._modules.file(self._module), line=line))

    def error(self, node: ast.AST, info: str) -> None:
        self.refuse(getattr(node, "lineno", None), "dialect-syntax", type(node).__name__)

    def visit(self, node: Any) -> Any:
        return _VISITORS.get(type(node), _Dialect.generic_visit)(self, node) or node

    def node_contents_visit(self, node: Any) -> Any:
        """A plainer walk than the library's, as a visit here gives one node, or None for a refused one."""
        for field in node._fields:
            value: Any = getattr(node, field, None)
            kind = type(value)
            if kind is list:
                for index, each in enumerate(value):
                    if type(each) not in _ATOMS:
                        value[index] = self.visit(each)
            elif kind not in _ATOMS and (new := self.visit(value)) is not value:
                setattr(node, field, new)
        return node

    def visit_Module(self, node: ast.Module) -> Any:
        dead = self._dead.functions
        node.body = [each for each in node.body if not (isinstance(each, FUNCTIONS) and each.name in dead)]
        return self.node_contents_visit(node)

    def visit_If(self, node: ast.If) -> Any:
        name = getattr(node.test, "id", None) or getattr(node.test, "attr", None)
        if main_test(node.test) is False or name == "TYPE_CHECKING":
            node.body = [ast.copy_location(ast.Pass(), node)]
        return self.node_contents_visit(node)

    def visit_Constant(self, node: ast.Constant) -> Any:
        return node

    def visit_Name(self, node: ast.Name) -> Any:
        if node.id in policy.REFUSED_BUILTINS:
            self.suspects = True
            if node.id == "__builtins__":
                self.refuse(node.lineno, "dialect-builtin", node.id)
        if type(node.ctx) is not ast.Load:
            self._assigned.add(node.id)
        return node

    def visit_arg(self, node: ast.arg) -> Any:
        self._assigned.add(node.arg)
        return self._annotated(node, "annotation")

    def visit_AnnAssign(self, node: ast.AnnAssign) -> Any:
        return self._annotated(node, "annotation")

    def visit_FunctionDef(self, node: ast.AST) -> Any:
        was_optional, self._is_optional = self._is_optional, False
        self._annotated(node, "returns")
        self._is_optional = was_optional
        return node

    visit_AsyncFunctionDef = visit_FunctionDef

    def _annotated(self, node: ast.AST, field: str) -> Any:
        if self._annotations_run:
            return self.node_contents_visit(node)
        annotation = getattr(node, field)  # It stays text, which must read as it was written.
        setattr(node, field, None)
        self.node_contents_visit(node)
        setattr(node, field, annotation)
        return node

    def visit_Attribute(self, node: ast.Attribute) -> Any:
        name, owner = node.attr, node.value
        self.mentions.add(name)
        if isinstance(owner, ast.Name):
            self._members.append((owner.id, name, node.lineno))
        node.value = self.visit(owner)
        if name in policy.REFUSED_ATTRIBUTES:
            self.refuse(node.lineno, "dialect-attribute", name)
        elif policy.is_private(name):
            self._guard(node, policy.PRIVATE_GUARD)
        elif name in policy.FORMAT_METHODS and isinstance(node.ctx, ast.Load):
            if not (isinstance(owner, ast.Constant) and isinstance(owner.value, str)):
                self._guard(node, policy.FORMAT_GUARD)
            elif field := guards.refused_field(owner.value):
                self.refuse(node.lineno, "dialect-attribute", field)
        return node

    def _guard(self, node: ast.Attribute, guard: str) -> None:
        """`x.a` becomes `guard(x, "a").a`, which reads, assigns and mangles names as before."""
        function, name = ast.Name(guard, ast.Load()), ast.Constant(node.attr)
        node.value = ast.Call(function, [node.value, name], [])
        for each in (function, name, node.value):
            ast.copy_location(each, node)

    def visit_MatchClass(self, node: ast.MatchClass) -> Any:
        # A pattern has no place for a guard: its class must be a dotted name.
        dotted = [each.attr for each in ast.walk(node.cls) if isinstance(each, ast.Attribute)]
        self.mentions.update(dotted)
        for name in dotted + node.kwd_attrs:
            if name in policy.REFUSED_ATTRIBUTES or (name.startswith("__") and policy.is_private(name)):
                self.refuse(node.lineno, "dialect-attribute", name)
        for pattern in node.patterns + node.kwd_patterns:
            self.visit(pattern)
        return node

    def visit_Try(self, node: ast.Try) -> Any:
        fallbacks = [handler for handler in node.handlers if _survives_import_error(handler)]
        was_optional, absent = self._is_optional, self._absent
        self._is_optional = was_optional or bool(fallbacks)
        node.body = [self.visit(each) for each in node.body]
        is_complete = self._absent == absent
        for handler in node.handlers:
            # A fallback that never runs may import what it likes.
            self._is_optional = was_optional or (is_complete and handler in fallbacks)
            self.visit(handler)
        self._is_optional = was_optional
        node.orelse = [self.visit(each) for each in node.orelse]
        node.finalbody = [self.visit(each) for each in node.finalbody]
        return node

    def visit_Import(self, node: ast.Import) -> Any:
        kept = []
        for alias in node.names:
            bound = alias.asname or alias.name.partition(".")[0]
            own = self._modules.locate(self._module, alias.name)
            if own is None and alias.name in policy.MODULES:
                self._standard[bound] = alias.name if alias.asname else bound
                self.uses_asyncio |= alias.name == "asyncio"
            elif own is not None:
                self.imports.add(own)
            elif self._drops(bound):
                continue
            else:
                self._lacks(node, "dialect-import", alias.name)
            kept.append(alias)
        return self._keeping(node, kept)

    def visit_ImportFrom(self, node: ast.ImportFrom) -> Any:
        source = node.module or ""
        own = self._modules.locate(self._module, source, node.level)
        offer = policy.MODULES.get(source) if own is None and not node.level else None
        self.uses_asyncio |= source == "asyncio"
        kept = []
        for alias in node.names:
            name = alias.name
            if offer is not None and (name == "*" or offer.holds(name)):
                self._annotations_run &= (source, name) != ("__future__", "annotations")
            elif own is not None:
                self.mentions.add(name)
                self.imports |= self._modules.imported(own, name)
            elif self._drops(alias.asname or name):
                continue
            elif offer is not None:
                self._lacks(node, "dialect-member", source, name)
            elif node.level:
                self._lacks(node, "dialect-relative-import")
            else:
                self._lacks(node, "dialect-import", source)
            kept.append(alias)
        return self._keeping(node, kept)

    def _drops(self, name: str) -> bool:
        if name in self._dead.names:
            self.dropped.add(name)
        return name in self._dead.names

    def _keeping(self, node: ast.Import | ast.ImportFrom, kept: list[ast.alias]) -> ast.stmt:
        node.names = kept
        return node if kept else ast.copy_location(ast.Pass(), node)

    def _lacks(self, node: ast.stmt, code: str, *names: str) -> None:
        self._absent += 1
        if not self._is_optional:
            self.refuse(node.lineno, code, *names)

    def check_members(self) -> None:
        for owner, name, line in self._members:
            module = self._standard.get(owner)
            if module is None or owner in self._assigned or name in policy.REFUSED_ATTRIBUTES:
                continue
            if not policy.MODULES[module].holds(name) and name not in ("__name__", "__doc__"):
                self.refuse(line, "dialect-member", module, name)


for _kind in _AS_WRITTEN.split():
    setattr(_Dialect, f"visit_{_kind}", _Dialect.node_contents_visit)
_VISITORS = {
    kind: getattr(_Dialect, f"visit_{name}")
    for name, kind in vars(ast).items()
    if hasattr(_Dialect, f"visit_{name}")
}
