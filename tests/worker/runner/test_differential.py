"""Random functions give plain CPython's value, or an error where JSON data cannot hold it.

Each runs twice: as a tool, and by `exec`, for an oracle that shares no code with the worker.
"""

import collections.abc
import dataclasses
import datetime
import decimal
import enum
import fractions
import itertools
import json
import re
import sys
import types
import uuid

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from programs import bound
from skillcell import Grants, ToolError
from skillcell_protocol import wire
from skillcell_worker.failure import Failed
from support import approved, native

pytestmark = pytest.mark.slow

PRELUDE = """
import collections, dataclasses, datetime, enum, itertools, types
from collections import deque
from decimal import Decimal
from fractions import Fraction
from typing import Literal, NamedTuple, Optional, TypedDict, Union
from uuid import UUID
class Level(enum.Enum):
    LOW = 1
    HALF = 0.5
    TEXT = "1"
class Text(str): pass
class Count(int): pass
class Backwards(list):
    def __iter__(self): return reversed(self)
class Reversed(dict):
    def __iter__(self): return reversed(list(dict.keys(self)))
class Two(NamedTuple):
    a: object
    b: object
@dataclasses.dataclass
class Box:
    a: object
    _b: object
def rotated(pairs):
    entries = collections.OrderedDict(pairs)
    for key in list(entries)[:1]:
        entries.move_to_end(key)
    return entries
def reusing(row, place, items):
    for item in items:
        row[place] = item
        yield row
def growing(items):
    seen = []
    for item in items:
        seen.append(item)
        yield {"seen": seen}
def boxing(items):
    box = Box(0, 0)
    for box.a in items:
        yield box
def grouped(items):
    return itertools.groupby(enumerate(items), lambda pair: pair[0] // 2)
"""
REFUSED = "refused"


def in_cpython(code):
    module = sys.modules["differential"] = types.ModuleType("differential")
    try:
        exec(code, vars(module))
    finally:
        del sys.modules["differential"]
    return module


@pytest.fixture(params=["calls", "sealed", "jailed"])
def hold(request, package):
    """Holds a property, which is given a function from code and arguments to what `f` returns."""
    names = itertools.count()

    def through_calls(code, arguments):
        try:
            return wire.unpack(wire.packer()(bound(code)(**arguments)))
        except Failed:
            return REFUSED

    def through_a_cell(code, arguments):
        loader, name = request.getfixturevalue("loader"), f"kit{next(names)}"
        grants = Grants(full_python=request.param == "jailed")
        skill = approved(loader, package(native(code, "f", name=name), name), grants=grants)
        try:
            return skill.call("f", arguments)
        except ToolError:
            return REFUSED
        finally:
            loader.unload(skill.name)

    def run(cases, check):
        call = through_calls if request.param == "calls" else through_a_cell

        @settings(max_examples={"calls": 500, "sealed": 60, "jailed": 20}[request.param])
        @given(cases)
        def holds(case):
            check(call, case)

        holds()

    return run


# Results

# `fromisoformat` drops an offset of less than a second.
ZONES = st.none() | st.integers(-86399, 86399).map(lambda n: datetime.timezone(datetime.timedelta(seconds=n)))
DATETIMES, TIMES = st.datetimes(timezones=ZONES), st.times(timezones=ZONES)
DECIMALS = st.decimals(allow_nan=False)
RICH = st.one_of(st.dates(), DATETIMES, TIMES, st.timedeltas(), DECIMALS, st.fractions(), st.uuids())
LEAVES = st.one_of(
    st.one_of(st.none(), st.booleans(), st.integers(), st.text("a1é", max_size=2), st.binary(max_size=2)).map(
        repr
    ),
    st.floats().map(lambda number: f"float('{number}')"),
    RICH.map(repr),
    st.sampled_from(
        ["Level.LOW", "Level.TEXT", "Text('a')", "Count(2)", "{8, 1, 3}", "range(2)", "bytearray(1)"]
    ),
)
ALIKE = """1 '1' 1.0 '1.0' True 'true' None 'null' 'a' Text('b') Count(2) Level.LOW Level.TEXT
    Decimal('1.5') 1.5 float('inf') 'Infinity' datetime.date(1,1,1) '0001-01-01' (1,) b'a'"""
KEYS = st.sampled_from(["'a'", "'b'", "'c'"]) | st.sampled_from(ALIKE.split())
OF_ITEMS = """{} tuple({}) deque({}) Backwards({}) iter({}) enumerate({}) grouped({}) growing({}) boxing({})
    reusing([0],0,{}) reusing(dict(),'a',{}) dict(enumerate({})).values() {}*20 itertools.tee({})"""
OF_PAIRS = """dict({}) rotated({}) Reversed({}) collections.UserDict({}) collections.defaultdict(int,{})
    types.MappingProxyType(rotated({})) rotated({}).items()"""


def listed(items):
    return st.lists(items, max_size=3).map(lambda each: f"[{', '.join(each)}]")


EXPRESSIONS = st.recursive(
    LEAVES,
    lambda inner: st.one_of(
        st.builds(str.format, st.sampled_from(OF_ITEMS.split()), listed(inner)),
        st.builds(
            str.format, st.sampled_from(OF_PAIRS.split()), listed(st.builds("({}, {})".format, KEYS, inner))
        ),
        st.builds(str.format, st.sampled_from(["Two({}, {})", "Box({}, {})"]), inner, inner),
    ),
    max_leaves=8,
)


class Pairs(list):
    """A mapping, in its order."""


class Lossy(Exception):
    pass


def read(value):
    """What a loop over `value` sees, noted as it sees it."""
    if isinstance(value, enum.Enum):
        return value.value
    if dataclasses.is_dataclass(value):
        value = vars(value)
    if isinstance(value, collections.abc.Mapping):
        pairs = Pairs((spelled(key), read(value[key])) for key in value)
        if len(dict(pairs)) < len(pairs):
            raise Lossy
        return pairs
    if isinstance(value, bytes | bytearray):
        return bytes(value)
    if isinstance(value, collections.abc.Iterable) and not isinstance(value, str):
        return [read(item) for item in value]
    return value


def spelled(key):
    key = read(key)
    if isinstance(key, bytes | list):
        raise Lossy
    if isinstance(key, datetime.date | decimal.Decimal):
        return str(key)
    return next(iter(json.loads(json.dumps({key: 0}))))


def duration(text):
    sign, days, seconds = re.fullmatch(r"(-?)P(?:(\d+)D)?(?:T([\d.]+)S)?", text).groups()
    length = datetime.timedelta(int(days or 0), microseconds=int(fractions.Fraction(seconds or 0) * 10**6))
    return -length if sign else length


def agree(seen, data):
    """Whether `data` is all of what was seen. What travels as text must read back the same."""
    if type(seen) is Pairs:
        in_order = type(data) is dict and list(data) == [key for key, _ in seen]
        return in_order and all(agree(item, data[key]) for key, item in seen)
    if type(seen) is list:
        return type(data) is list and len(seen) == len(data) and all(map(agree, seen, data))
    if isinstance(seen, datetime.date | datetime.time):
        return type(seen).fromisoformat(data).isoformat() == seen.isoformat()
    if isinstance(seen, datetime.timedelta):
        return duration(data) == seen
    if isinstance(seen, decimal.Decimal | fractions.Fraction | uuid.UUID):
        return repr(type(seen)(data)) == repr(seen)
    return repr(data) == repr(seen)


def test_a_result_is_cpythons_or_an_error(hold):
    def check(call, expression):
        code = f"{PRELUDE}\ndef f(): return {expression}"
        data = call(code, {})
        try:
            seen = read(in_cpython(code).f())
        except Lossy:
            assert data == REFUSED
        else:
            assert agree(seen, data), (seen, data)

    hold(EXPRESSIONS, check)


# Arguments


@dataclasses.dataclass
class Type:
    annotation: str
    values: st.SearchStrategy
    """Pairs: what a caller sends, and the expression that a Python caller would pass."""
    travels_as: str
    classes: str = ""


def scalar(annotation, travels_as, values, sent=lambda value: value):
    return Type(annotation, values.map(lambda value: (sent(value), repr(value))), travels_as)


def among(annotation, travels_as, *pairs):
    return Type(annotation, st.sampled_from(pairs), travels_as)


WHOLE = st.integers(-(2**53), 2**53)
FINITE = st.floats(allow_nan=False, allow_infinity=False)
INT = Type("int", st.one_of(st.integers(), WHOLE.map(float)).map(lambda n: (n, f"int({n})")), "number")
FLOAT = Type("float", st.one_of(st.integers(), FINITE).map(lambda n: (n, f"float({n})")), "number")
TEXT = scalar("str", "string", st.text("a1", max_size=2))
FLAG = scalar("bool", "boolean", st.booleans())
DATE = scalar("datetime.date", "string", st.dates(), str)
CHOICE = among("Literal[1, 2]", "number", (1, "1"), (2.0, "2"))
SCALARS = st.sampled_from(
    [
        *(FLOAT, INT, TEXT, FLAG, DATE, CHOICE),
        scalar("Union[float, int]", "number", st.integers() | FINITE),
        scalar("datetime.datetime", "string", DATETIMES.map(lambda each: each.replace(fold=0)), str),
        scalar("Decimal", "either", DECIMALS, str),
        scalar("Fraction", "either", st.fractions(), str),
        scalar("UUID", "string", st.uuids(), str),
        among("Level", "either", (1, "Level.LOW"), (0.5, "Level.HALF"), ("1", "Level.TEXT")),
        Type(
            "datetime.timedelta",
            st.floats(-1e9, 1e9).map(lambda n: (n, f"datetime.timedelta(0, {n})")),
            "either",
        ),
    ]
)
RECORDS = {
    "TypedDict": ("class {}(TypedDict):", "dict"),
    "NamedTuple": ("class {}(NamedTuple):", None),
    "dataclass": ("@dataclasses.dataclass\nclass {}:", None),
}


def sent_of(pairs):
    return [sent for sent, _ in pairs]


def passed_of(pairs):
    return "".join(f"{passed}, " for _, passed in pairs)


def collection(form, item):
    kind = form.partition("[")[0]
    values = st.lists(item.values, max_size=3).map(
        lambda each: (sent_of(each), f"{kind}([{passed_of(each)}])")
    )
    return Type(form.format(item.annotation), values, "array", item.classes)


def row(one, other):
    values = st.tuples(one.values, other.values).map(lambda each: (sent_of(each), f"({passed_of(each)})"))
    return Type(f"tuple[{one.annotation}, {other.annotation}]", values, "array", one.classes + other.classes)


def mapping(key, item):
    def both(entries):
        sent = {each if type(each) is str else json.dumps(each): value for (each, _), (value, _) in entries}
        return sent, "{" + "".join(f"{each}: {value}, " for (_, each), (_, value) in entries) + "}"

    keys = scalar("int", "number", st.integers()) if key is INT else key
    names = {"datetime": datetime}
    entries = st.lists(
        st.tuples(keys.values, item.values), max_size=3, unique_by=lambda e: eval(e[0][1], names)
    )
    return Type(f"dict[{key.annotation}, {item.annotation}]", entries.map(both), "object", item.classes)


def record(kind, number, item):
    heading, builder = RECORDS[kind]
    name = f"Record{number.hex}"
    values = item.values.map(lambda each: ({"a": each[0]}, f"{builder or name}(a={each[1]})"))
    return Type(name, values, "object", f"{item.classes}{heading.format(name)}\n    a: {item.annotation}\n")


def either(one, other):
    """A union whose arms a value's JSON type tells apart, so that only one answer is right."""
    kinds = {one.travels_as, other.travels_as}
    if len(kinds) == 1 or "either" in kinds:
        other = among("None", "null", (None, "None"))
    annotation = f"Union[{one.annotation}, {other.annotation}]"
    return Type(annotation, one.values | other.values, "either", one.classes + other.classes)


TYPES = st.recursive(
    SCALARS,
    lambda inner: st.one_of(
        st.builds(collection, st.sampled_from(["list[{}]", "tuple[{}, ...]", "deque[{}]"]), inner),
        st.builds(row, inner, inner),
        st.builds(mapping, st.sampled_from([TEXT, INT, FLOAT, FLAG, DATE, CHOICE]), inner),
        st.builds(record, st.sampled_from(list(RECORDS)), st.uuids(), inner),
        st.builds(either, inner, inner),
    ),
    max_leaves=5,
)
SIGNATURES = st.sampled_from(["x: {}", "x: {}, /", "*, x: {}", "**x: {}"])


def test_an_argument_is_what_a_python_caller_would_pass(hold):
    def check(call, case):
        signature, (annotation, classes, (sent, passed)) = case
        code = f"{PRELUDE}\n{classes}\ndef f({signature.format(annotation)}): return repr(x)"
        expected = eval(f"f({passed})" if "/" in signature else f"f(x={passed})", vars(in_cpython(code)))
        assert call(code, {"x": sent}) == expected

    typed = TYPES.flatmap(
        lambda each: st.tuples(st.just(each.annotation), st.just(each.classes), each.values)
    )
    hold(st.tuples(SIGNATURES, typed), check)
