import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from programs import bound
from skillcell_worker.runner import conversions, evident

KINDS = st.sampled_from(["string", "integer", "number", "boolean", "null", "array", "object"])
NAMES = st.sampled_from("abc")
TYPED = st.fixed_dictionaries({"type": KINDS | st.lists(KINDS, min_size=1, unique=True)})
NARROWED = st.sampled_from([{"minimum": 1}, {"maxLength": 0}, {"enum": [1]}, {"not": {}}, {"title": "t"}])
PROPERTY = st.recursive(
    st.booleans() | TYPED | st.builds(dict.__or__, TYPED, NARROWED),
    lambda inner: st.dictionaries(
        st.sampled_from(["anyOf", "oneOf", "allOf"]), st.lists(inner, min_size=1, max_size=2), max_size=2
    ),
    max_leaves=3,
)
SCHEMAS = st.fixed_dictionaries(
    {"type": st.just("object"), "properties": st.dictionaries(NAMES, PROPERTY)},
    optional={
        "required": st.lists(NAMES, unique=True, max_size=1),
        "additionalProperties": st.booleans(),
        "maxProperties": st.just(0),
    },
)
VALUES = [None, True, 0, 10**30, 1.0, 0.5, float("nan"), float("inf"), "", "é\ud800", b"", [], {}]


@settings(max_examples=300, deadline=None)
@given(SCHEMAS)
def test_what_is_evident_also_passes_the_validator(schema):
    types, validator = evident.of(schema), conversions.validator(schema)
    for arguments in [{}, *({name: value} for name in "abc" for value in VALUES)]:
        assert not (types and evident.fits(types, arguments)) or validator.is_valid(arguments)


def test_scalar_arguments_need_no_validator_and_others_get_one(monkeypatch):
    f = bound("def f(a: str, b: float | None = None, c: list[int] = []): return a")
    monkeypatch.setattr(conversions, "validator", lambda _: 1 / 0)
    assert f(a="x", b=0.5) == "x"
    with pytest.raises(ZeroDivisionError):
        f(a="x", c=[1])


def test_a_schema_that_no_validator_can_be_built_for_halts_its_tool(loader, package):
    def verdict(identifier):
        schema = {"type": "object", "properties": {"a": {"type": "string"}, "b": {"$id": identifier}}}
        manifest = {"name": "f", "handler": "tools:f", "parameters": schema}
        return loader.inspect(package({"skill.json": manifest, "tools.py": "def f(a, b=1): ..."})).verdict

    assert (verdict("urn:example:b"), verdict("urn://[x")) == ("admissible", "refused")
