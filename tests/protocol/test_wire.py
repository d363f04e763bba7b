import tracemalloc

import msgpack
import pytest
from hypothesis import given
from hypothesis import strategies as st

from skillcell_protocol import limits, wire
from skillcell_protocol.messages.package import Description, Observation
from skillcell_protocol.phases import RemoteProtocolError

SCALARS = st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False) | st.text(st.characters())
DATA = st.recursive(SCALARS, lambda inner: st.lists(inner) | st.dictionaries(st.text(), inner), max_leaves=20)


def nested(depth):
    return [nested(depth - 1)] if depth else 0


@given(DATA)
def test_data_crosses_unchanged(value):
    assert not wire.misshapen(value)
    assert wire.unpack(wire.packer()(value)) == value


def test_what_msgpack_has_no_place_for_crosses_too():
    value = [2**13_599 - 1, -(2**64), "\ud800", [b"\0"]]
    assert not wire.misshapen(value)
    assert wire.unpack(wire.packer()(value)) == value


@pytest.mark.parametrize("value", [{1, 2}, object(), [2**13_599]], ids=["set", "object", "huge"])
def test_what_is_not_data_cannot_be_packed(value):
    with pytest.raises(TypeError, match="not JSON data"):
        wire.packer()(value)


@pytest.mark.parametrize(
    "data",
    [
        pytest.param(b"", id="empty"),
        pytest.param(b"\x01\x02", id="two values"),
        pytest.param(msgpack.packb("a" * 5000) + b"\x02", id="a long value and another"),
        pytest.param(b"\xda\x13\x88" + b"\xff" * 5000, id="long and not UTF-8"),
        pytest.param(msgpack.packb([0] * 100_000)[:-1], id="long and cut short"),
        pytest.param(b"\x81\x01\x02", id="a number as a key"),
        pytest.param(b"\xa1\xff", id="not UTF-8"),
        pytest.param(msgpack.packb(msgpack.ExtType(2, b"a")), id="an unknown extension"),
        pytest.param(msgpack.packb(msgpack.ExtType(1, b"a" * 2000)), id="an unprintable integer"),
        pytest.param(b"\x91" * 100_000, id="deep"),
        pytest.param(b"\xdd\x00\x0f\x00\x00" * 1000 + bytes(limits.MIB), id="lists that are only announced"),
    ],
)
def test_malformed_data_is_refused_without_allocating_what_it_announces(data):
    tracemalloc.start()
    try:
        with pytest.raises(RemoteProtocolError, match="malformed"):
            wire.unpack(data)
        assert tracemalloc.get_traced_memory()[1] < 4 * limits.MIB
    finally:
        tracemalloc.stop()


def test_a_timestamp_builds_no_object():
    assert wire.unpack(msgpack.packb(msgpack.Timestamp(1))) == 1.0


def test_containers_are_counted(monkeypatch):
    monkeypatch.setattr(limits, "CONTAINERS", 5000)
    assert len(wire.unpack(wire.packer()([{}] * 4999))) == 4999
    with pytest.raises(RemoteProtocolError, match="more than 5000"):
        wire.unpack(wire.packer()([{}] * 5000))


def test_what_a_sender_may_nest_the_receiver_takes():
    deepest = nested(limits.NESTING)
    assert not wire.misshapen(deepest) and wire.misshapen([deepest])
    assert not wire.too_deep(deepest) and wire.too_deep({"a": deepest})
    assert wire.unpack(wire.packer()([1, 0, deepest]))[2] == deepest
    with pytest.raises(RemoteProtocolError, match="nested"):
        wire.unpack(wire.packer()(nested(2 * limits.NESTING)))


def test_a_key_is_a_string_of_any_class():
    assert wire.misshapen([{"a": {1: 2}}])
    assert not wire.misshapen({type("Key", (str,), {})("a"): (1,)})


def test_a_shape_admits_nothing_but_its_own():
    found = Observation("code", ("a", 1))
    assert wire.shaped(wire.unpack(wire.packer()(found)), Observation) == found
    for change in ({"extra": 1}, {"name": "a b"}, {"name": "a\n"}, {"format": "\ud800"}, {"tools": [{}]}):
        with pytest.raises(RemoteProtocolError, match="wrong shape"):
            wire.shaped({"format": "native", "name": "a"} | change, Description)


def test_depth_is_counted_for_every_kind_of_header():
    for header in (b"\x91", b"\xdc\0\1", b"\xdd\0\0\0\1", b"\x81\xa0", b"\xde\0\1\xa0", b"\xdf\0\0\0\1\xa0"):
        assert wire.unpack(header * limits.NESTING + b"\0")
        with pytest.raises(RemoteProtocolError, match="nested"):
            wire.unpack(header * (limits.NESTING + 9) + b"\0")


@pytest.mark.parametrize(
    "value",
    [[-20] * limits.MIB, {str(n): [n, "é"] for n in range(100_000)}, ["é" * 999] * 999, [2**13_000] * 1000],
    ids=["numbers", "keys", "text", "big integers"],
)
def test_large_data_is_decoded_in_pieces(value):
    data = wire.packer()(value)
    assert wire.unpack(data) == value
    assert len(list(wire.unpacking(data))) > len(data) // (32 * limits.KIB)


def test_the_limit_on_depth_is_the_same_in_any_piece():
    def wrapped(levels):
        return b"\x92" + wire.packer()([0] * 100_000) + b"\x91" * (levels - 1) + b"\0"

    assert wire.unpack(wrapped(limits.NESTING + 8))
    with pytest.raises(RemoteProtocolError, match="nested"):
        wire.unpack(wrapped(limits.NESTING + 9))


def test_lone_surrogates_are_counted_and_what_only_looks_like_them_is_not():
    most = ["\ud800" * limits.SURROGATES, "a" * limits.MIB]
    alike = ["\ud800".encode(errors="surrogatepass") * 2 * limits.SURROGATES, "\ud7a3" * limits.MIB]
    for value in (most, alike):
        assert wire.unpack(wire.packer()(value)) == value
    with pytest.raises(RemoteProtocolError, match="lone surrogates"):
        wire.unpack(wire.packer()([*most, "\udfff"]))
