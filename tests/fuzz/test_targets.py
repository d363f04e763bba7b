"""The fuzzer's properties, on its seeds and on small repeatable changes to them."""

import random

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from fuzz.targets import TARGETS, restructured

PIECES = st.binary(max_size=4) | st.sampled_from([bytes([byte]) for byte in b"\n\t \"'\\:,-#&*!|<>[]{}=./0"])
EDITS = st.lists(st.tuples(st.integers(0, 10_000), st.integers(0, 8), PIECES), max_size=3)


@pytest.mark.parametrize("name", TARGETS)
def test_the_property_holds_around_the_seeds(name):
    check, seeds = TARGETS[name].check, TARGETS[name].seeds()
    for seed in seeds:
        check(seed)
        for number in range(20):
            check(restructured(seed, random.Random(number)) or b"")

    @settings(max_examples=150)
    @given(st.integers(0, len(seeds) - 1), EDITS)
    def edited(number, edits):
        data = bytearray(seeds[number])
        for place, length, piece in edits:
            start = place % (len(data) + 1)
            data[start : start + length] = piece
        check(bytes(data))

    edited()
