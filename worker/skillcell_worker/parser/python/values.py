"""What the syntax tree says of a package's constants, enums and classes."""

import ast
from typing import Any

from skillcell_protocol import limits
from skillcell_worker.failure import Unreadable
from skillcell_worker.parser.python import shapes
from skillcell_worker.parser.python.modules import Definition, Meaning, Modules

MISSING: Any = object()
ENUMS = {"enum.Enum", "enum.IntEnum", "enum.StrEnum"}
_SYNONYMS = {"builtins": "", "typing_extensions": "typing.", "collections.abc": "typing."}


class Budget:
    """The parts that all of a package's schemas may have together."""

    def __init__(self) -> None:
        self._left = limits.SCHEMA_PARTS

    def spend(self, parts: int, file: str) -> None:
        self._left -= parts
        if self._left < 0:
            raise Unreadable("python-schemas", limits.SCHEMA_PARTS, file=file)


def spelling(meaning: Meaning) -> str:
    """One spelling for each outside name, and "" for anything else."""
    if not isinstance(meaning, str):
        return ""
    module, _, name = meaning.rpartition(".")
    return _SYNONYMS[module] + name if module in _SYNONYMS else meaning


def subscript(node: ast.AST) -> tuple[ast.AST, list[ast.expr]]:
    if not isinstance(node, ast.Subscript):
        return node, []
    return node.value, node.slice.elts if isinstance(node.slice, ast.Tuple) else [node.slice]


def _callee(node: ast.AST) -> ast.AST:
    return getattr(node, "func", node)


class Values:
    def __init__(self, modules: Modules, budget: Budget) -> None:
        self._modules = modules
        self._budget = budget

    def outside(self, module: str, node: ast.AST) -> str:
        return spelling(self._modules.meaning(module, node))

    def value(self, module: str, node: ast.AST, depth: int = 0) -> Any:
        """The JSON value of a literal, a named constant or an enum's member. Else MISSING."""
        self._budget.spend(1, self._modules.file(module))
        match node:
            case _ if depth > 8:
                return MISSING
            case ast.Constant(value=value) if type(value) in shapes.JSON_TYPES:
                is_finite = not isinstance(value, int | float) or abs(value) < 2**1000
                return value if is_finite else MISSING
            case ast.UnaryOp(op=ast.USub(), operand=operand):
                value = self.value(module, operand, depth + 1)
                return -value if type(value) in (int, float) else MISSING
            case ast.List(elts=items) | ast.Tuple(elts=items):
                values = [self.value(module, item, depth + 1) for item in items]
                return MISSING if MISSING in values else values
            case ast.Dict(keys=keys, values=items):
                names = [key and self.value(module, key, depth + 1) for key in keys]
                values = [self.value(module, item, depth + 1) for item in items]
                is_json = MISSING not in values and all(type(name) is str for name in names)
                return dict(zip(names, values, strict=True)) if is_json else MISSING
            case ast.Attribute(value=owner, attr=name) if members := self._members(module, owner):
                return members.get(name, MISSING)
        meaning = self._modules.meaning(module, node)
        # A named list or dict may have changed by the time that it is used.
        if isinstance(meaning, Definition) and not isinstance(meaning.node, ast.List | ast.Dict):
            return self.value(meaning.module, meaning.node, depth + 1)
        return MISSING

    def _lineage(self, definition: Definition) -> tuple[list[tuple[str, ast.ClassDef]], set[str]]:
        """A class's own ancestors, bases first, and the outside classes and decorators among them."""
        classes: list[tuple[str, ast.ClassDef]] = []
        marks: set[str] = set()
        seen = set()

        def visit(meaning: Meaning) -> None:
            if not isinstance(meaning, Definition) or not isinstance(meaning.node, ast.ClassDef):
                marks.add(spelling(meaning))
            elif meaning not in seen:
                seen.add(meaning)
                module, node = meaning.module, meaning.node
                self._budget.spend(1 + len(node.body), self._modules.file(module))
                for base in reversed(node.bases):
                    visit(self._modules.meaning(module, subscript(base)[0]))
                marks.update(self.outside(module, _callee(each)) for each in node.decorator_list)
                classes.append((module, node))

        visit(definition)
        return classes, marks

    def _members(self, module: str, node: ast.AST) -> dict[str, Any]:
        meaning = self._modules.meaning(module, node)
        if not isinstance(meaning, Definition):
            return {}
        marks = self._lineage(meaning)[1]
        return self._enum(meaning, marks) if marks & ENUMS else {}

    def _enum(self, definition: Definition, marks: set[str]) -> dict[str, Any]:
        """Each member's value, or its name where the value is no JSON scalar."""
        members: dict[str, Any] = {}
        body = getattr(definition.node, "body", [])
        is_custom = any(getattr(node, "name", "") in ("_generate_next_value_", "__new__") for node in body)
        highest = 0
        for node in body:
            match node:
                case ast.Assign(targets=[ast.Name(id=name)], value=given) if not name.startswith("_"):
                    value: Any = name
                    if isinstance(given, ast.Name) and given.id in members:
                        value = members[given.id]
                    elif not is_custom and isinstance(given, ast.Constant | ast.UnaryOp):
                        value = self.value(definition.module, given)
                    elif not is_custom and self.outside(definition.module, _callee(given)) == "enum.auto":
                        value = name.lower() if "enum.StrEnum" in marks else highest + 1
                    if type(value) is int:
                        highest = max(highest, value)
                    members[name] = value if type(value) in shapes.JSON_TYPES and value is not None else name
        return members
