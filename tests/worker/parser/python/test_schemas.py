import json

import jsonschema_rs
import pytest
from hypothesis import assume, given
from hypothesis import strategies as st

from programs import bound, program
from reading import Reading
from skillcell_worker.failure import Failed, Unreadable
from skillcell_worker.parser.formats.common import schemas

TYPES = """
import datetime as dt, enum, typing as t
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from decimal import Decimal
from typing import Annotated, ClassVar, Literal, NamedTuple, NotRequired, Optional, Required, TypedDict, Union
from uuid import UUID
LIMIT = 5
Id = t.NewType("Id", int)
Ids: t.TypeAlias = "list[Id]"
Json = Union[int, list["Json"]]
Loop = Optional["Loop"]
class Color(str, enum.Enum):
    RED = "r"
    BLUE = "b"
class Level(enum.Enum):
    LOW = enum.auto()
    HIGH = enum.auto()
class Planet(enum.Enum):
    EARTH = (1, 2)
class Base(TypedDict):
    a: int
    b: NotRequired[str]
class More(Base, total=False):
    c: dt.date
    d: "Required[bool]"
Inline = TypedDict("Inline", {"a-b": int})
class Pair(NamedTuple):
    x: int
    y: int = 0
@dataclass
class Tree:
    kind: ClassVar[int] = 0
    color: Color
    kids: list["Tree"] = field(default_factory=list)
    size: int = field(init=False, default=0)
@dataclass
class Leaf:
    name: str
"""
INT, STR, NULL = {"type": "integer"}, {"type": "string"}, {"type": "null"}


def array(items, **more):
    return {"type": "array", "items": items, **more}


def record(required, **properties):
    return {"type": "object", "properties": properties, "required": required, "additionalProperties": False}


def source(parameter):
    return f"{TYPES}\ndef f({parameter}): return repr(x)"


@pytest.mark.parametrize(
    ("parameter", "schema"),
    [
        ("x", {}),
        ("x: Unknown", {}),
        ("x: t.Any = print", {}),
        ("x: Optional[int]", {"anyOf": [INT, NULL]}),
        ("x: int = None", {"anyOf": [INT, NULL], "default": None}),
        ("x: 'int | str | None' = None", {"anyOf": [INT, STR, NULL], "default": None}),
        ("x: int = -LIMIT", INT | {"default": -5}),
        ("x: float = 1e999", {"type": "number"}),
        ("x: Literal['a', 'b']", STR | {"enum": ["a", "b"]}),
        ("x: Literal[1, True, None]", {"enum": [1, True, None]}),
        ("x: Sequence[str] = ('a',)", array(STR, default=["a"])),
        ("x: Ids", array(INT)),
        ("x: set[int]", array(INT, uniqueItems=True)),
        ("x: tuple[int, ...]", array(INT)),
        ("x: tuple[int, str]", {"type": "array", "prefixItems": [INT, STR], "minItems": 2, "maxItems": 2}),
        ("x: Mapping[str, int]", {"type": "object", "additionalProperties": INT}),
        ("x: Color = Color.RED", STR | {"enum": ["r", "b"], "default": "r"}),
        ("x: Level", INT | {"enum": [1, 2]}),
        ("x: Annotated[int, 'How many.', Field(ge=1)]", INT | {"description": "How many.", "minimum": 1}),
        ("x: Inline", record(["a-b"], **{"a-b": INT})),
        ("x: More", record(["a", "d"], a=INT, b=STR, c=STR | {"format": "date"}, d={"type": "boolean"})),
        ("x: Pair", record(["x"], x=INT, y=INT | {"default": 0})),
    ],
)
def test_an_annotation_gives_its_schema(parameter, schema):
    assert program(source(parameter)).resolve("tools:f").parameters["properties"]["x"] == schema


@pytest.mark.parametrize(
    ("annotation", "value", "arrived"),
    [
        ("int", 3.0, "3"),
        ("tuple[int, Color]", [1, "r"], "(1, <Color.RED: 'r'>)"),
        ("frozenset[tuple[int, ...]]", [[1]], "frozenset({(1,)})"),
        ("dict[int, set[str]]", {"1": ["a"]}, "{1: {'a'}}"),
        ("dict[Level, int]", {"2": 0}, "{<Level.HIGH: 2>: 0}"),
        ("Planet", "EARTH", "<Planet.EARTH: (1, 2)>"),
        ("Literal[Color.RED]", "r", "<Color.RED: 'r'>"),
        ("Optional[dt.date]", "2024-02-29", "datetime.date(2024, 2, 29)"),
        ("Optional[dt.date]", None, "None"),
        ("dt.timedelta", "PT1M", "datetime.timedelta(seconds=60)"),
        ("Decimal", 0.1, "Decimal('0.1')"),
        ("UUID", "0" * 32, "UUID('00000000-0000-0000-0000-000000000000')"),
        ("bytes", "é", r"b'\xc3\xa9'"),
        ("bytes", b"\xff", r"b'\xff'"),
        ("Pair", {"x": 1}, "Pair(x=1, y=0)"),
        (
            "More",
            {"a": 1, "d": True, "c": "2024-01-01"},
            "{'a': 1, 'd': True, 'c': datetime.date(2024, 1, 1)}",
        ),
        ("Tree | Leaf | str", {"name": "n"}, "Leaf(name='n')"),
        ("int | float", 2.0, "2.0"),
        ("Json", [1, [2]], "[1, [2]]"),
        ("Loop", 1, "1"),
        (
            "Tree",
            {"color": "r", "kids": [{"color": "b"}]},
            "Tree(color=<Color.RED: 'r'>, kids=[Tree(color=<Color.BLUE: 'b'>, kids=[], size=0)], size=0)",
        ),
    ],
)
def test_an_argument_arrives_as_its_declared_type(annotation, value, arrived):
    assert bound(source(f"x: {annotation}"))(x=value) == arrived


@pytest.mark.parametrize(
    ("annotation", "value"),
    [("dt.date", "2023-02-29"), ("Decimal", "one"), ("Tree", {"color": "r", "kids": [{}]}), ("int", True)],
)
def test_a_value_that_is_not_of_the_type_names_its_argument(annotation, value):
    with pytest.raises(Failed) as failure:
        bound(source(f"x: {annotation}"))(x=value)
    assert failure.value.kind == "arguments"
    assert failure.value.detail.startswith("argument x")


@pytest.mark.parametrize("imported", ["import lib.types as t", "from lib import types as t"])
def test_a_type_may_come_from_another_module(imported):
    files = {"lib/types.py": TYPES, "tools.py": f"{imported}\ndef f(x: 't.Leaf'): return repr(x)"}
    assert bound(files)(x={"name": "n"}) == "Leaf(name='n')"


def test_a_type_imported_only_for_type_checking_still_converts():
    tools = "import typing\nif typing.TYPE_CHECKING:\n from lib import Leaf\ndef f(x: 'Leaf'): return repr(x)"
    assert bound({"lib.py": TYPES, "tools.py": tools})(x={"name": "n"}) == "Leaf(name='n')"


@pytest.mark.parametrize(
    "sections",
    [
        "Args:\n    text (str): What to\n        count.\n    n: How.\n\nReturns:\n    A number.",
        "Parameters\n----------\ntext : str\n    What to\n    count.\nn\n    How.\n\nReturns\n-------\nint",
        ":param text: What to\n    count.\n:type text: str\n:param n: How.\n:returns: A number.",
    ],
)
def test_a_docstring_describes_the_tool_and_its_parameters(sections):
    text = f"Count.\n\nWith care.\n\n{sections}".replace("\n", "\n    ")
    function = program(f'def f(text, n: int = 1):\n    """{text}\n    """').resolve("tools:f")
    assert function.description == "Count.\n\nWith care."
    assert function.parameters == record(
        ["text"], text=STR | {"description": "What to count."}, n=INT | {"description": "How.", "default": 1}
    )


def test_a_docstring_in_no_known_style_is_kept_whole():
    text = "Count.\n\nArgs:\n    whatever you like"
    assert program(f"def f(x):\n    {text!r}").resolve("tools:f").description == text


def test_types_that_double_at_each_step_give_a_schema_of_linear_size():
    types = "T0 = int\n" + "".join(f"T{n + 1} = tuple[T{n}, T{n}]\n" for n in range(60))
    assert len(json.dumps(program(types + "def f(x: T60): pass").resolve("tools:f").parameters)) < 100_000


def test_defaults_that_double_at_each_step_are_refused_at_the_limit():
    values = "V0 = 1\n" + "".join(f"V{n + 1} = ({f'V{n}, ' * 200})\n" for n in range(4))
    with pytest.raises(Unreadable) as refusal:
        program(values + "def f(x=V4): pass").resolve("tools:f")
    assert refusal.value.observation.code == "python-schemas"


def test_aliases_that_only_name_each_other_admit_anything():
    assert bound("A = 'B | None'\nB = 'A | int'\ndef f(x: A, y: B): return x")(x="a", y=1) == "a"


@pytest.mark.parametrize("source", ["pass\ndef f(x: {}): ...", "A = {}\ndef f(x: A): ..."])
def test_a_type_that_nests_past_what_a_reply_holds_halts_its_tool(source):
    def nested(depth):
        return Reading({"tools.py": source.format(f"{'list[' * depth}int{']' * depth}") + "\ndef g(): ..."})

    assert list(nested(101).tools) == ["f", "g"]
    assert (nested(102).errors, list(nested(102).tools)) == ([("schema-depth", "tools.py", 2)], ["g"])


@pytest.mark.parametrize(
    "annotation",
    [
        'Annotated[str, Field(pattern="(")]',
        "Annotated[str, Field(min_length=-1)]",
        "Twins",
    ],
)
def test_a_type_that_gives_an_invalid_schema_halts_its_tool(annotation):
    source = rf"""from typing import *; Twins = TypedDict("Twins", {{"\ud800": int, "\ud801": int}})
def f(x: {annotation}): ...
def g(x: str): ..."""
    reading = Reading({"tools.py": source}, jailed=True)
    assert (reading.errors, list(reading.tools)) == ([("schema-malformed", "tools.py", 2)], ["g"])


LEAVES = """str int float bool bytes None dt.date Decimal UUID Color Level Planet Id Ids Base Unknown
    Literal[1] Literal['a',None,True] Annotated[int,'text'] tuple[()] list dict"""
FORMS = "list[{0}] set[{0}] dict[{0},{1}] tuple[{0},{1}] tuple[{0},...] Optional[{0}] Union[{0},{1}]"
annotations = st.recursive(
    st.sampled_from(LEAVES.split()),
    lambda inner: st.builds(str.format, st.sampled_from(FORMS.split()), inner, inner),
    max_leaves=6,
)


@given(annotations, st.sampled_from(["", "=None", "=1", "='a'", "=[1]", "={'a': 1}"]), annotations)
def test_a_schema_that_is_not_validated_is_valid_as_built(annotation, default, rest):
    function = program(f"{TYPES}\ndef f(x: {annotation}{default}, **more: {rest}): ...").resolve("tools:f")
    assume(not function.may_be_invalid)
    assert jsonschema_rs.meta.is_valid(schemas.derived(function)[0])
