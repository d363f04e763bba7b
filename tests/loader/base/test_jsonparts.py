import json
from unittest.mock import patch

import pytest
from hypothesis import given
from hypothesis import strategies as st

from skillcell.base import jsonparts
from skillcell.base.jsonparts import json_parts
from skillcell.base.jsontext import to_json
from skillcell.base.spelling import PIECE

SCALARS = st.none() | st.booleans() | st.integers() | st.floats() | st.text() | st.binary()
DATA = st.recursive(SCALARS, lambda inner: st.lists(inner) | st.dictionaries(st.text(), inner), max_leaves=30)


def nested(value, levels):
    return nested([value], levels - 1) if levels else value


@given(DATA)
def test_the_parts_are_the_same_json_however_small(value):
    whole = "".join(json_parts(value))
    assert json.loads(whole) == json.loads(to_json(value))
    with patch.multiple(jsonparts, PIECE=8, _ROOM=12, _BYTES_PIECE=6, _ITEMS=4):
        assert "".join(json_parts(value)) == whole


def test_what_json_lacks_is_named():
    value = {"\ud800": [float("nan"), -float("inf"), b"a", "\udfff", None]}
    assert "".join(json_parts(value)) == r'{"\\ud800": ["NaN", "-Infinity", "YQ==", "\\udfff", null]}'


@pytest.mark.parametrize(
    "value",
    [
        pytest.param([0] * 500_000, id="numbers"),
        pytest.param([[[None] * 50] * 100] * 200, id="lists"),
        pytest.param({str(n): float("nan") for n in range(100_000)}, id="keys"),
        pytest.param([{"k" * 1_000_000: 0}], id="a long key"),
        pytest.param(["a" * 1_000_000, bytes(1_000_000)], id="text and bytes"),
        pytest.param([2**13_000, 2**7000, -(10**3000) - 1] * 300, id="big integers"),
        pytest.param(nested([0] * 500_000, 99), id="deep"),
    ],
)
def test_no_part_is_long(value):
    parts = list(json_parts(value))
    assert max(map(len, parts)) < 25 * PIECE
    assert "".join(parts) == to_json(value)


def test_deep_data_is_not_weighed_again_at_each_level():
    with patch.object(
        jsonparts._Writer, "weigh", autospec=True, side_effect=jsonparts._Writer.weigh
    ) as weigh:
        list(json_parts(nested([[0] * 4000] * 40, 90)))
    assert weigh.call_count < 500
