"""Each kind of argument that could arrive as another type or value than its annotation says."""

import pytest

from programs import bound
from skillcell_worker.failure import Failed

TYPES = """
import enum, functools
from dataclasses import dataclass
from datetime import date, datetime, time
from decimal import Decimal
from typing import Annotated, Literal, NamedTuple, NewType, Optional, TypedDict
Metres = NewType("Metres", float)
Nested = float | list["Nested"]
class Row(TypedDict, total=False):
    x: float
    n: int
class Pair(NamedTuple):
    x: float
@dataclass
class Box:
    x: float
    y: float = 2
class Level(enum.Enum):
    LOW = 1
class Lenient(enum.Enum):
    OTHER = (0,)
    EARTH = (1,)
    @classmethod
    def _missing_(cls, value): return cls.OTHER
def wrapped(function):
    return functools.wraps(function)(lambda *values, **named: function(*values, **named))
def hidden(function):
    return lambda *values, **named: function(*values, **named)
"""
ODD = 2**53 + 1


def taking(signature, decorator="", **terms):
    return bound(
        f"from __future__ import annotations\n{TYPES}{decorator}\ndef f({signature}): return repr(x)",
        **terms,
    )


@pytest.mark.parametrize(
    ("annotation", "value", "arrived"),
    [
        ("float", 3, "3.0"),
        ("Metres", 3, "3.0"),
        ("Annotated[float, Field(ge=0)]", 3, "3.0"),
        ("Optional[float]", 3, "3.0"),
        ("float | str", 3, "3.0"),
        ("float | Decimal", 3, "3.0"),
        ("list[float]", [1.5, 3], "[1.5, 3.0]"),
        ("list[list[float | None]]", [[1.5], [None, 3]], "[[1.5], [None, 3.0]]"),
        ("dict[str, tuple[float, int]]", {"a": [3, 3.0]}, "{'a': (3.0, 3)}"),
        ("list[Row]", [{}, {"n": 1.0, "x": 3}], "[{}, {'n': 1, 'x': 3.0}]"),
        ("Pair", {"x": 3}, "Pair(x=3.0)"),
        ("Box", {"x": 3}, "Box(x=3.0, y=2)"),
        ("Nested", [1, [2]], "[1.0, [2.0]]"),
        ("Literal[1, 2]", 1.0, "1"),
        ("Literal[1, 2.0, 'a']", 2, "2.0"),
        ("float | int", ODD, str(ODD)),
        ("float | int | date", ODD, str(ODD)),
        ("list[float] | list[int]", [ODD], f"[{ODD}]"),
        ("list[int] | list[float]", [2.0], "[2.0]"),
        ("Annotated[int, Field(ge=0)] | float", -1, "-1.0"),
        ("Decimal | int", 3, "3"),
        ("datetime | date", "2024-01-02", "datetime.date(2024, 1, 2)"),
        ("date | datetime", "2024-01-02T03:04", "datetime.datetime(2024, 1, 2, 3, 4)"),
        ("date | time", "03:04", "datetime.time(3, 4)"),
        ("Lenient", "EARTH", "<Lenient.EARTH: (1,)>"),
        ("dict[float, int]", {"1": 0}, "{1.0: 0}"),
        ("dict[bool, int]", {"false": 0}, "{False: 0}"),
        ("dict[Literal[1, 2], int]", {"1": 0}, "{1: 0}"),
        ("dict[int | None, int]", {"1": 0, "null": 0}, "{1: 0, None: 0}"),
        ("dict[int | str, int]", {"1": 0}, "{'1': 0}"),
        ("dict[tuple[int, float], int]", {"[1, 2]": 0}, "{(1, 2.0): 0}"),
        ("dict[Level, int]", {"LOW": 0}, "{<Level.LOW: 1>: 0}"),
    ],
)
def test_an_argument_arrives_as_its_annotated_type(annotation, value, arrived):
    assert taking(f"x: {annotation}")(x=value) == arrived


@pytest.mark.parametrize(
    ("annotation", "value", "cause"),
    [
        ("float", 10**400, "too large to convert to float"),
        ("dict[int, str]", {"1": "a", "01": "b"}, "two of its keys are equal"),
        ("dict[Level, str]", {"1": "a", "LOW": "b"}, "two of its keys are equal"),
        ("dict[Decimal, str]", {"1": "a", "1.0": "b"}, "two of its keys are equal"),
        ("dict[bool, str]", {"yes": "a"}, "the key 'yes' is not of the keys' type"),
        ("dict[Literal[1], str]", {"2": "a"}, "the key '2' is not of the keys' type"),
        ("date | time", "soon", "Invalid isoformat string"),
    ],
)
def test_an_argument_that_its_type_cannot_hold_is_refused(annotation, value, cause):
    with pytest.raises(Failed) as caught:
        taking(f"x: {annotation}")(x=value)
    assert caught.value.kind == "arguments"
    assert cause in caught.value.detail


def test_a_number_that_a_manifest_admits_for_bytes_is_not_taken_for_a_length():
    with pytest.raises(Failed) as caught:
        taking("x: bytes", parameters={"type": "object"})(x=3)
    assert "a number is not bytes" in caught.value.detail


def test_arguments_that_the_function_does_not_name_are_converted_and_no_others():
    assert bound("def f(n, **more: float): return repr((n, more))")(n=1, a=2) == "(1, {'a': 2.0})"


def test_a_manifests_default_is_converted_and_pythons_own_is_as_written():
    assert taking("x: float = 3", default_args={"x": 4})() == "4.0"
    assert taking("x: float = 3")() == "3"


def test_an_argument_that_goes_by_position_reaches_its_parameter_or_is_refused():
    signature = "a=1, x=2, /, **more"
    assert taking(signature, "@wrapped")(x=5) == "5"
    with pytest.raises(Failed) as caught:
        taking(signature, "@hidden")(x=5)
    assert "send both" in caught.value.detail
