"""Shapes from annotations, read in the syntax tree. A type that is not understood admits any value."""

import ast

from msgspec.structs import replace

from skillcell_protocol.rules.strip import Schema
from skillcell_worker.parser.python import docstrings, shapes
from skillcell_worker.parser.python.modules import Definition, Modules
from skillcell_worker.parser.python.shapes import ANY, NULL, Field, Shape
from skillcell_worker.parser.python.values import ENUMS, MISSING, Budget, Values, spelling, subscript
from skillcell_worker.runner.conversions import Plan

_INLINE_SIZE = 40
"""A larger named type is written once, under `$defs`, so that no schema grows exponentially."""

_COLLECTIONS = {
    name: kind
    for kind, names in {
        "list": "list typing.List typing.Sequence typing.MutableSequence typing.Iterable typing.Collection",
        "set": "set typing.Set typing.MutableSet typing.AbstractSet",
        "frozenset": "frozenset typing.FrozenSet",
        "deque": "collections.deque typing.Deque",
    }.items()
    for name in names.split()
}
_MAPPINGS = ("dict", "typing.Dict", "typing.Mapping", "typing.MutableMapping")
_WRAPPERS = (
    "typing.Required",
    "typing.NotRequired",
    "typing.ReadOnly",
    "typing.Final",
    "dataclasses.InitVar",
)
_DATACLASSES = ("dataclasses.dataclass", "pydantic.dataclasses.dataclass")
_FIELDS = ("dataclasses.field", "pydantic.Field")
_BOUNDS = {"ge": "minimum", "gt": "exclusiveMinimum", "le": "maximum", "lt": "exclusiveMaximum"}
_LENGTHS = {"string": "Length", "array": "Items"}


def _unquoted(node: ast.AST) -> ast.AST:
    if type(node) is ast.Constant and isinstance(node.value, str):
        try:
            return ast.parse(f"({node.value}\n)", mode="eval").body
        except (SyntaxError, ValueError):
            return ast.Constant(...)
    return node


def _keywords(node: ast.AST | None) -> dict[str | None, ast.expr]:
    return {keyword.arg: keyword.value for keyword in getattr(node, "keywords", ())}


class Reader(Values):
    """Reads the types of one function."""

    def __init__(self, modules: Modules, budget: Budget) -> None:
        super().__init__(modules, budget)
        self.schemas: dict[str, Schema] = {}
        self.plans: dict[str, Plan] = {}
        self._named: dict[Definition, Shape | None] = {}
        self._keys: dict[Definition, str] = {}
        self._taken: set[str] = set()
        self.is_unsure = False
        """A schema took a pattern, a bound or a key as its author wrote it."""
        self.classes: set[tuple[str, str]] = set()
        """The module and name of each class that a plan builds."""

    def shape(self, module: str, node: ast.AST | None) -> Shape:
        if node is None:
            return ANY
        self._budget.spend(1, self._modules.file(module))
        node = _unquoted(node)
        if type(node) is ast.Constant:
            return NULL if node.value is None else ANY
        if isinstance(node, ast.BinOp) and isinstance(node.op, ast.BitOr):
            arms = []
            while isinstance(node, ast.BinOp) and isinstance(node.op, ast.BitOr):
                arms.append(node.right)
                node = node.left
            return shapes.union(self.shape(module, arm) for arm in [node, *reversed(arms)])
        head, arguments = subscript(node)
        meaning = self._modules.meaning(module, head)
        if isinstance(meaning, Definition):
            return self._own(meaning)
        return self._standard(module, spelling(meaning), arguments, isinstance(node, ast.Subscript))

    def _standard(self, module: str, name: str, arguments: list[ast.expr], subscripted: bool) -> Shape:
        if name in shapes.SCALARS:
            return shapes.SCALARS[name]
        if name == "typing.Literal":
            return self._literal(module, arguments)
        if name == "typing.Annotated" and arguments:
            shape = self.shape(module, arguments[0])
            for note in arguments[1:]:
                shape = shape.plus(self._note(module, note, shape))
            return shape
        inner = [self.shape(module, argument) for argument in arguments]
        first = inner[0] if inner else ANY
        if name in _COLLECTIONS:
            return shapes.collection(_COLLECTIONS[name], first)
        if name in _MAPPINGS:
            return shapes.mapping(first, inner[1] if len(inner) > 1 else ANY)
        if name in ("tuple", "typing.Tuple"):
            is_open = not subscripted or (arguments and getattr(arguments[-1], "value", None) is ...)
            return shapes.collection("tuple", first) if is_open else shapes.row(inner)
        if name == "typing.Optional":
            return shapes.union([first, NULL])
        if name == "typing.Union" and inner:
            return shapes.union(inner)
        return first if name in _WRAPPERS else ANY

    def _literal(self, module: str, arguments: list[ast.expr]) -> Shape:
        values, others = [], []
        for argument in arguments:
            value = self.value(module, argument)
            if type(value) not in shapes.JSON_TYPES:
                others.append(self.shape(module, argument))
            elif isinstance(argument, ast.Attribute):  # An enum's member
                others.append(shapes.choice([value], self.shape(module, argument.value).plan))
            else:
                values.append(value)
        return shapes.union(([shapes.choice(values)] if values else []) + others or [ANY])

    def _note(self, module: str, node: ast.AST | None, shape: Shape) -> Schema:
        """The keywords that a string, a `Field(...)` or a `Meta(...)` beside a type stands for."""
        given = {name: self.value(module, value) for name, value in _keywords(node).items()}
        if isinstance(node, ast.Constant):
            given["description"] = node.value
        keywords = {key: given[key] for key in ("description", "pattern") if type(given.get(key)) is str}
        keywords |= {
            key: given[name] for name, key in _BOUNDS.items() if type(given.get(name)) in (int, float)
        }
        unit = _LENGTHS.get(str(shape.schema.get("type")))
        for end in ("min", "max"):
            if unit and type(given.get(f"{end}_length")) is int:
                keywords[end + unit] = given[f"{end}_length"]
        self.is_unsure |= bool(keywords.keys() - {"description"})
        return keywords

    def field(
        self, module: str, annotation: ast.AST | None, default: ast.expr | None, description: str | None
    ) -> Field:
        shape = self.shape(module, annotation)
        keywords = {"description": description} if description and "description" not in shape.schema else {}
        value = MISSING if default is None else self.value(module, default)
        if value is None and shape.schema and None not in shape.schema.get("enum", ()):
            shape = shapes.union([shape, NULL])  # `x: int = None`
        if value is not MISSING:
            keywords["default"] = value
        return Field(shape.plus(keywords), default is None)

    def _own(self, definition: Definition) -> Shape:
        if definition in self._named:
            shape = self._named[definition] or self._reference(definition)
            self._budget.spend(shape.size, self._modules.file(definition.module))
            return shape
        self._named[definition] = None
        node = definition.node
        shape = self._class(definition) if isinstance(node, ast.ClassDef) else self._alias(definition)
        if definition in self._keys or shape.size > _INLINE_SIZE:
            reference = self._reference(definition)
            key = self._keys[definition]
            # An alias such as `A = Optional["A"]` never comes to a value.
            is_circular = reference.schema in shape.schema.get("anyOf", [shape.schema])
            self.schemas[key], self.plans[key] = ({}, None) if is_circular else (shape.schema, shape.plan)
            shape = reference
        self._named[definition] = shape
        return shape

    def _reference(self, definition: Definition) -> Shape:
        if definition not in self._keys:
            key = definition.name if definition.name.isascii() else "Type"
            if key in self._taken or len(key) > 50:
                key = f"{key[:50]}-{len(self._keys)}"
            self._keys[definition] = key
            self._taken.add(key)
        key = self._keys[definition]
        return Shape({"$ref": f"#/$defs/{key}"}, ("named", key))

    def _alias(self, definition: Definition) -> Shape:
        module, node = definition.module, definition.node
        if not isinstance(node, ast.Call):
            return self.shape(module, node)
        match self.outside(module, node.func), node.args:
            case "typing.NewType", [_, base]:
                return self.shape(module, base)
            case "typing.TypeVar", [_, *options]:
                bound = _keywords(node).get("bound")
                return shapes.union(self.shape(module, each) for each in options or [bound])  # type: ignore[list-item]
            case "typing.TypedDict", [_, ast.Dict(keys=keys, values=values)]:
                self.is_unsure = True
                pairs = zip(keys, values, strict=True)
                return shapes.record(
                    {
                        key.value: Field(self.shape(module, value), self._is_required(module, value, node))
                        for key, value in pairs
                        if isinstance(key, ast.Constant) and isinstance(key.value, str)
                    }
                )
        return ANY

    def _class(self, definition: Definition) -> Shape:
        classes, marks = self._lineage(definition)
        place = definition.module, definition.name
        if marks & ENUMS:
            members = self._enum(definition, marks)
            self.classes.add(place)
            return shapes.choice(list(members.values()), ("enum", *place)) if members else ANY
        is_dict = "typing.TypedDict" in marks
        if not is_dict and marks.isdisjoint((*_DATACLASSES, "typing.NamedTuple", "pydantic.BaseModel")):
            return ANY
        fields: dict[str, Field] = {}
        for module, node in classes:
            descriptions = docstrings.read(node).descriptions
            for each in node.body:
                if isinstance(each, ast.AnnAssign) and isinstance(each.target, ast.Name):
                    name = each.target.id
                    field = self._attribute(module, each, descriptions.get(name))
                    if field is not None and is_dict:
                        field = Field(field.shape, self._is_required(module, each.annotation, node))
                    if field is not None:
                        fields[name] = field
        shape = shapes.record(fields)
        if is_dict:
            return shape
        self.classes.add(place)
        # A pydantic model converts its own fields.
        inner = None if "pydantic.BaseModel" in marks else shape.plan
        return replace(shape, plan=("instance", *place, inner))

    def _attribute(self, module: str, node: ast.AnnAssign, description: str | None) -> Field | None:
        head = self.outside(module, subscript(_unquoted(node.annotation))[0])
        if head in ("typing.ClassVar", "dataclasses.KW_ONLY"):
            return None
        call = node.value
        if not isinstance(call, ast.Call) or self.outside(module, call.func) not in _FIELDS:
            return self.field(module, node.annotation, node.value, description)
        options = _keywords(call)
        if getattr(options.get("init"), "value", True) is False:
            return None
        default = options.get("default") or next(iter(call.args), None)
        if getattr(default, "value", None) is ...:
            default = None
        field = self.field(module, node.annotation, default, description)
        shape = field.shape.plus(self._note(module, call, field.shape))
        return Field(shape, field.required and "default_factory" not in options)

    def _is_required(self, module: str, annotation: ast.AST, owner: ast.AST) -> bool:
        while True:
            head, arguments = subscript(_unquoted(annotation))
            name = self.outside(module, head)
            if name in ("typing.Required", "typing.NotRequired"):
                return name == "typing.Required"
            if name not in ("typing.Annotated", "typing.ReadOnly") or not arguments:
                return getattr(_keywords(owner).get("total"), "value", True) is not False
            annotation = arguments[0]
