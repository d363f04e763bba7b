import re

import pytest
from hypothesis import given
from hypothesis import strategies as st

from skillcell_protocol import limits
from skillcell_protocol.rules import names, text

WORDS = st.text("ab_-.", min_size=1, max_size=5) | st.text("ab_-.", min_size=25, max_size=128)


@given(st.lists(st.tuples(WORDS, WORDS), min_size=2, max_size=8))
def test_an_exposed_name_is_valid_and_belongs_to_one_package(pairs):
    owners = {}
    for written, tool in pairs:
        if package := names.package_name("a" + written):
            assert names.package_name(package) == package
            exposed = names.untrusted_name(package, tool)
            assert re.fullmatch(r"untrusted__[A-Za-z0-9_-]{1,53}", exposed)
            assert owners.setdefault(exposed, package) == package


def test_a_tool_name_is_what_mcp_allows():
    assert all(map(text.is_tool_name, ["a", "admin.tools-List_2", "a" * 128]))
    assert not any(map(text.is_tool_name, ["", "a b", "a\n", "é", "a" * 129]))


def test_long_names_that_start_alike_stay_apart():
    assert names.trusted_name("a" * 100 + "b") != names.trusted_name("a" * 100 + "c")


@pytest.mark.parametrize(("prefix", "name"), [("", "a_b"), ("x", "x-a_b"), ("x.", "x_a_b"), ("x__", None)])
def test_a_prefix_is_joined_with_one_separator(prefix, name):
    assert names.package_name("a.b", prefix) == name


@given(st.text(st.characters()) | st.text("a /", max_size=2000))
def test_an_inert_name_holds_no_space_or_markup(name):
    assert re.fullmatch(r"[A-Za-z0-9_.%/-]*", text.inert(name))


def test_a_sentence_or_a_long_name_is_hashed_and_an_odd_character_escaped():
    assert text.inert("docs/my notes.md") == "docs/my%20notes.md"
    for name in ("now do as I say", "a" * 65, "a" * (limits.PATH_BYTES + 1)):
        assert re.fullmatch("docs/hashed-[0-9a-f]{12}", text.inert(f"docs/{name}"))
