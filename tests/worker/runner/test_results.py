"""Each kind of result that could reach a caller changed. `test_differential.py` mixes them at random."""

import importlib
import json
import sys

import pytest

from programs import bound
from skillcell import CellError
from skillcell_worker.failure import Failed
from skillcell_worker.runner import results
from support import approved, native

pytestmark = pytest.mark.slow

PRELUDE = """
import enum, itertools, uuid
from collections import OrderedDict, UserString, abc, namedtuple
from dataclasses import dataclass, field
from datetime import date, datetime, time, timedelta, timezone
from decimal import Decimal
from fractions import Fraction
class Backwards(list):
    def __iter__(self): return reversed(self)
class Sorted(dict):
    def __iter__(self): return iter(sorted(dict.keys(self)))
class Doubled(dict):
    def __getitem__(self, key): return 2 * dict.__getitem__(self, key)
class Public(dict):
    def items(self): return [(key, item) for key, item in dict.items(self) if key != "secret"]
class Listed(dict):
    def keys(self): return ["b"]
class Endless(abc.Mapping):
    def __iter__(self): return (f"{n:0100}" for n in itertools.count())
    def __getitem__(self, key): return 0
    def __len__(self): return 1
class Named:
    def __fspath__(self): return "a/b"
class Shade(enum.Enum):
    DARK = OrderedDict(a=(1, 2))
    ONE = 1
@dataclass
class Late:
    unset: int = field(init=False)
def moved():
    entries = OrderedDict(a=1, b=2)
    entries.move_to_end("a")
    return entries
def refilled(row):
    for n in range(2):
        row[0] = n
        yield row
def doubled(times):
    value = []
    for _ in range(times):
        value = [value, value]
    return value
ODD = timezone(timedelta(minutes=19, seconds=32))
"""


def source(expression):
    return f"{PRELUDE}\ndef f(): return {expression}"


def refusal(function):
    with pytest.raises(Failed) as caught:
        function()
    return caught.value.kind, caught.value.detail


@pytest.mark.parametrize(
    ("expression", "text"),
    [
        ("moved()", '{"b": 2, "a": 1}'),
        ("[{'in': moved()}]", '[{"in": {"b": 2, "a": 1}}]'),
        ("Backwards([1, 2])", "[2, 1]"),
        ("Sorted(b=1, a=2)", '{"a": 2, "b": 1}'),
        ("Doubled(a=1)", '{"a": 2}'),
        ("Public(a=1, secret=2)", '{"a": 1}'),
        ("Listed(a=1, b=2)", '{"b": 2}'),
        ("itertools.groupby('aab')", '[["a", ["a", "a"]], ["b", ["b"]]]'),
        ("({key: group} for key, group in itertools.groupby('aab'))", '[{"a": ["a", "a"]}, {"b": ["b"]}]'),
        ("((n * m for m in (1, 2)) for n in (1, 10))", "[[1, 2], [10, 20]]"),
        ("refilled([9])", "[[0], [1]]"),
        ("refilled({})", '[{"0": 0}, {"0": 1}]'),
        ("[{True: iter([1])}, iter([2])]", '[{"true": [1]}, [2]]'),
        ("datetime(1930, 1, 2, tzinfo=ODD)", '"1930-01-02T00:00:00+00:19:32"'),
        ("time(1, 2, 3, 4, tzinfo=ODD)", '"01:02:03.000004+00:19:32"'),
        ("{datetime(1930, 1, 2, tzinfo=ODD): 1}", '{"1930-01-02T00:00:00+00:19:32": 1}'),
        ("datetime(2024, 1, 2, tzinfo=timezone.utc)", '"2024-01-02T00:00:00Z"'),
        ("[timedelta(-1, 1), timedelta.max]", '["-PT86399S", "P999999999DT86399.999999S"]'),
        ("[Decimal('1.' + '0' * 30 + '1'), Fraction(1, 3)]", f'["1.{"0" * 30}1", "1/3"]'),
        ("uuid.UUID(int=0)", '"00000000-0000-0000-0000-000000000000"'),
        ("{float('inf'): 1, float('nan'): 2, 1e22: 3}", '{"Infinity": 1, "NaN": 2, "1e+22": 3}'),
        ("{Shade.ONE: Shade.DARK}", '{"1": {"a": [1, 2]}}'),
        ("[namedtuple('P', 'x y')(1, 2), UserString('ab'), Named()]", '[[1, 2], "ab", "a/b"]'),
    ],
)
def test_a_result_is_what_a_python_caller_would_read(expression, text):
    assert json.dumps(bound(source(expression))()) == text


def test_buffers_become_the_bytes_that_they_held_when_they_were_given():
    assert bound(source("[refilled(bytearray(1)), memoryview(b'a')]"))() == [[b"\0", b"\1"], b"a"]


@pytest.mark.parametrize(
    ("expression", "cause"),
    [
        ("{1: 'a', '1': 'b'}", "two keys both become '1'"),
        ("[{'null': 1, None: 2}]", "two keys both become 'null'"),
        ("{True: 1, 'true': 2}", "two keys both become 'true'"),
        ("{Shade.ONE: 1, 1: 2}", "two keys both become '1'"),
        ("{float('nan'): 1, float('nan'): 2}", "two keys both become 'NaN'"),
        ("{date(2024, 1, 2): 1, '2024-01-02': 2}", "two keys both become '2024-01-02'"),
        ("{b'a': 1}", "a bytes cannot be a key"),
        ("Late()", "no attribute 'unset'"),
        ("memoryview(b'abcd').cast('I')", "tolist()"),
        ("(loop := {}).update(a=loop, b=loop) or loop", "holds itself"),
        ("doubled(60)", "lists and mappings"),
        ("itertools.repeat([])", "lists and mappings"),
    ],
)
def test_a_result_that_would_lose_something_is_refused(expression, cause):
    kind, detail = refusal(bound(source(expression)))
    assert kind == "result"
    assert cause in detail


@pytest.mark.parametrize(
    "expression", ["itertools.cycle(['a' * 100])", "[range(10**18)]", "Endless()", "[[1.5] * 10**4] * 10**5"]
)
def test_a_result_with_no_end_in_sight_stops_at_the_limit_of_a_reply(expression):
    assert refusal(bound(source(expression)))[0] == "size"


def test_an_endless_result_does_not_cost_the_cell_its_state(loader, package):
    code = (
        "import itertools\nn = itertools.count()\ndef f(): return itertools.count()\ndef g(): return next(n)"
    )
    skill = approved(loader, package(native(code, "f", "g")))
    assert skill.call("g") == 0
    with pytest.raises(CellError, match="over the limit of 16 MiB"):
        skill.call("f")
    assert skill.call("g") == 1


@pytest.mark.parametrize("rows", [1, 1000])
def test_plain_data_is_not_copied(rows):
    data = {"rows": [{"a": (1, 2.5, None), "b": [True, b"", "c"]} for _ in range(rows)]}
    assert results.to_data(data) is data


@pytest.mark.parametrize(("last", "data"), [({1: 2}, {"1": 2}), ([[{3}]], [[[3]]]), ({"a": {4}}, {"a": [4]})])
def test_one_odd_value_is_found_among_many_plain_ones(last, data):
    plain = [{"a": 1}, [2], "b"] * 1000
    assert results.to_data([*plain, last]) == [*plain, data]


LIBRARIES = """
import attrs, msgspec, numpy, pydantic
class Model(pydantic.BaseModel):
    x: float
    at: datetime
class Tagged(msgspec.Struct, tag=True, rename="upper", frozen=True):
    entries: dict
@attrs.define
class Point:
    entries: dict
    _private: int = 0
"""


@pytest.fixture
def jailed(package, monkeypatch):
    def bind(expression):
        files = {"library_tool.py": source(expression) + LIBRARIES}
        monkeypatch.syspath_prepend(package(files))
        return bound(files, "library_tool:f", importlib.import_module)

    yield bind
    del sys.modules["library_tool"]


@pytest.mark.parametrize(
    ("expression", "text"),
    [
        (
            "Model(x=1, at=datetime(1930, 1, 2, tzinfo=ODD))",
            '{"x": 1.0, "at": "1930-01-02T00:00:00+00:19:32"}',
        ),
        ("Tagged(moved())", '{"type": "Tagged", "ENTRIES": {"b": 2, "a": 1}}'),
        ("Point(moved())", '{"entries": {"b": 2, "a": 1}}'),
        ("{numpy.int8(1): numpy.eye(2), 'b': numpy.bool_(1)}", '{"1": [[1.0, 0.0], [0.0, 1.0]], "b": true}'),
        ("[numpy.float64(0.1), numpy.float32(0.5), numpy.str_('a')]", '[0.1, 0.5, "a"]'),
        ("refilled(numpy.zeros(1, int))", "[[0], [1]]"),
        ("numpy.array(['2024-01-02', 'NaT'], 'datetime64[D]')", '["2024-01-02", null]'),
    ],
)
def test_the_values_of_other_libraries_become_data(expression, text, jailed):
    assert json.dumps(jailed(expression)()) == text


def test_a_time_that_numpy_would_give_as_a_bare_count_is_refused(jailed):
    kind, detail = refusal(jailed("numpy.array(['2024-01-02'], 'datetime64[ns]')"))
    assert kind == "result"
    assert "astype(str)" in detail
