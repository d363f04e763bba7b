import json

import jsonschema_rs
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from skillcell_protocol.rules.strip import annotated, strip_schema
from skillcell_protocol.rules.text import is_identifier

TEXT = "free text"
DRAFT_4 = "http://json-schema.org/draft-04/schema#"
DRAFT_7 = "http://json-schema.org/draft-07/schema#"
KEYWORDS = [
    *("type", "properties", "required", "enum", "const", "items", "prefixItems", "not", "if", "then", "else"),
    *("oneOf", "anyOf", "allOf", "$ref", "$defs", "$id", "$schema", "minimum", "maxLength", "description"),
    *("additionalProperties", "patternProperties", "multipleOf", "uniqueItems", TEXT, "a"),
]

anything = st.recursive(
    st.none()
    | st.booleans()
    | st.integers()
    | st.floats()
    | st.binary(max_size=2)
    | st.sampled_from([*KEYWORDS, "string", "#", "#/$defs/a", "#/oneOf/0", "#/properties", DRAFT_4, DRAFT_7]),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.sampled_from(KEYWORDS), inner, max_size=5),
    max_leaves=25,
)
names = st.sampled_from(["a", "b", TEXT])
values = st.sampled_from(["a", TEXT, 0, 1, None])
INSTANCES = [
    *("a", "b", TEXT, 0, 1, None, [], ["a"], [TEXT, 0], [1, "a", "a"], {}),
    *({key: value} for key in ("a", "b", TEXT) for value in ("a", TEXT, 0, {"a": TEXT})),
    {"a": 1, "b": "a", TEXT: TEXT},
]


def compound(inner):
    few = st.lists(inner, min_size=1, max_size=2)
    parts = {
        **dict.fromkeys(("not", "if", "then", "else", "items", "additionalProperties"), inner),
        **dict.fromkeys(("contains", "propertyNames", "unevaluatedProperties"), inner),
        **dict.fromkeys(("oneOf", "anyOf", "allOf", "prefixItems"), few),
        "properties": st.dictionaries(names, inner, max_size=2),
        "patternProperties": st.dictionaries(st.just("^[bf]"), inner),
        "type": st.sampled_from(["string", "object", "array", "integer"]),
        "required": st.lists(names, unique=True, max_size=2),
        "enum": st.lists(values, min_size=1, unique=True, max_size=2),
        "const": values,
        "pattern": st.just("^a"),
        "minimum": st.just(1),
        "description": st.just(TEXT),
        "$ref": st.sampled_from(["#/$defs/a", "#/$defs/free%20text"]),
    }
    entries = st.one_of([st.tuples(st.just(key), value) for key, value in parts.items()])
    return st.lists(entries, max_size=4).map(dict)


schemas = st.builds(
    lambda root, draft: root | draft | {"$defs": {"a": {"pattern": "^a"}, TEXT: {"type": "string"}}},
    compound(st.recursive(st.booleans(), compound, max_leaves=6)),
    st.sampled_from([{}, {"$schema": DRAFT_7}]),
)


def strings(value):
    if isinstance(value, dict):
        for key, each in value.items():
            yield from strings(key)
            yield from each.split("/")[1:] if key == "$ref" and isinstance(each, str) else strings(each)
    elif isinstance(value, list):
        for each in value:
            yield from strings(each)
    elif isinstance(value, str):
        yield value


def accepts(schema, instance):
    return jsonschema_rs.validator_for(schema, offline=True).is_valid(instance)


@given(st.dictionaries(st.sampled_from(KEYWORDS), anything) | anything)
def test_any_data_strips_to_a_valid_schema_of_identifiers_that_strips_to_itself(data):
    stripped = strip_schema(data)
    assert all(is_identifier(each) or each in ("$ref", "$defs") for each in strings(stripped))
    assert strip_schema(stripped) == stripped
    assert jsonschema_rs.meta.is_valid(stripped)
    assert strip_schema(annotated(data, str)) == stripped


@settings(max_examples=300)
@given(schemas)
def test_the_stripped_schema_accepts_all_that_the_whole_one_does(schema):
    whole, stripped = (
        jsonschema_rs.validator_for(each, offline=True) for each in (schema, strip_schema(schema))
    )
    assert [each for each in INSTANCES if whole.is_valid(each) and not stripped.is_valid(each)] == []


@pytest.mark.parametrize(
    ("schema", "instance"),
    [
        ({"enum": ["a", TEXT]}, TEXT),
        ({"oneOf": [{"pattern": "^a"}, {"pattern": "^b"}]}, "a"),
        ({"not": {"const": TEXT}}, "a"),
        ({"not": {"required": [TEXT]}}, {}),
        ({"if": {"pattern": "^a"}, "then": False}, "b"),
        ({"properties": {TEXT: {}}, "additionalProperties": False}, {TEXT: 1}),
        ({"patternProperties": {"^x": {}}, "additionalProperties": False}, {"x": 1}),
        ({"$schema": DRAFT_7, "items": [{"type": "string"}], "prefixItems": [False]}, ["a"]),
        ({"$schema": DRAFT_7, "$ref": "#/definitions/a", "definitions": {"a": {}}, "type": "null"}, 1),
        ({"$schema": DRAFT_4, "const": 1, "minimum": 1, "exclusiveMinimum": True}, 2),
        (
            {
                "$defs": {"a": {"type": "null"}},
                "items": {"$id": "urn:x", "$defs": {"a": {}}, "$ref": "#/$defs/a"},
            },
            [1],
        ),
    ],
)
def test_a_dropped_keyword_never_narrows_its_neighbours(schema, instance):
    assert accepts(schema, instance)
    assert accepts(strip_schema(schema), instance)


def test_structure_stays_and_text_goes_even_for_properties_named_like_text():
    schema = {
        "type": "object",
        "title": TEXT,
        "properties": {
            "description": {"type": "string", "description": TEXT, "default": "a", "maxLength": 9},
            "summary": {"enum": ["short", "long"], "x-hint": "a"},
            "kind": {"oneOf": [{"const": 1, "description": TEXT}, {"const": 2}]},
        },
        "required": ["summary"],
        "additionalProperties": False,
    }
    assert strip_schema(schema) == {
        "type": "object",
        "properties": {
            "description": {"type": "string", "maxLength": 9},
            "summary": {"enum": ["short", "long"]},
            "kind": {"oneOf": [{"const": 1}, {"const": 2}]},
        },
        "required": ["summary"],
        "additionalProperties": False,
    }


def test_a_local_reference_still_binds_and_a_remote_one_goes():
    stripped = strip_schema(
        {
            "$defs": {"Size": {"type": "integer", "description": TEXT}},
            "properties": {"a": {"$ref": "#/$defs/Size"}, "b": {"$ref": "https://example.invalid/b"}},
        }
    )
    assert stripped["properties"] == {"a": {"$ref": "#/$defs/Size"}, "b": {}}
    assert accepts(stripped, {"a": 1})
    assert not accepts(stripped, {"a": "one"})


def test_nesting_past_the_limit_is_cut():
    schema = {}
    for _ in range(5000):
        schema = {"items": schema}
    assert json.dumps(strip_schema(schema)).count("items") < 100


def test_withheld_text_is_gathered_and_wrapped_at_its_own_node():
    schema = {
        "$schema": DRAFT_7,
        "type": "object",
        "properties": {
            "unit": {"type": "string", "enum": ["deg C", "K"], "default": "K", "description": "The unit."},
            "count": {"type": "integer"},
            "odd name": {"type": "string"},
        },
    }
    assert annotated(schema, "<{}>".format) == {
        "type": "object",
        "description": '<properties: {"odd name": {"type": "string"}}>',
        "properties": {
            "unit": {"type": "string", "description": '<The unit.\nenum: ["deg C", "K"]\ndefault: K>'},
            "count": {"type": "integer"},
        },
    }
