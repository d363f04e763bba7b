import json

import pytest

from reading import Reading
from skillcell_protocol.rules import names

PROPERTIES = {"city": {"type": "string", "description": "Where."}, "days": {"type": "integer"}}
SCHEMA = {"type": "object", "properties": PROPERTIES, "required": ["city"]}
TOOL = {"name": "weather", "description": "Forecasts."}
MCP = TOOL | {"inputSchema": SCHEMA}
FUNCTION = TOOL | {"parameters": SCHEMA}
ARGUMENTS = [
    {"name": "city", "type": "string", "desc": "Where."},
    {"name": "days", "type": "integer", "optional": True},
]
SHAPES = {
    "bare": [MCP],
    "wrapped": {"tools": [MCP], "nextCursor": "a"},
    "json-rpc": {"jsonrpc": "2.0", "id": 1, "result": {"tools": [MCP]}},
    "one tool": MCP,
    "openai chat": [{"type": "function", "function": FUNCTION}],
    "openai responses": [{"type": "function", **FUNCTION}],
    "openai functions": {"functions": [FUNCTION]},
    "anthropic": [TOOL | {"input_schema": SCHEMA}],
    "docker": [TOOL | {"arguments": ARGUMENTS}],
    "properties alone": [TOOL | {"inputSchema": PROPERTIES, "required": ["city"]}],
}


@pytest.mark.parametrize("shape", SHAPES)
def test_each_shape_gives_the_same_tool(shape):
    reading = Reading({"list.json": SHAPES[shape]}, default_name="list")
    assert (reading.description.format, reading.description.name, reading.errors) == ("tool-list", "list", [])
    prose = reading.prose.tools["weather"]
    assert (prose.description, prose.parameters, reading.tools["weather"].handler) == (
        "Forecasts.",
        SCHEMA,
        None,
    )


FAULTS = [
    ({"name": "a", "parameters": {"properties": {"a": {"type": "text"}}}}, "schema-malformed"),
    ({"name": "a", "parameters": {"properties": {"a": {"pattern": "("}}}}, "schema-malformed"),
    ({"name": "a", "parameters": {"type": "object", "required": "a"}}, "schema-malformed"),
    ({"name": "a", "parameters": {"properties": ["a"]}}, "schema-malformed"),
    ({"name": "a", "parameters": "none"}, "schema-not-object"),
    ({"name": "a", "parameters": {"type": "string"}}, "schema-not-object"),
    ({"name": "a", "parameters": {"properties": {"a": {"$ref": "#/$defs/absent"}}}}, "schema-reference"),
    ({"name": "a", "parameters": {"properties": {"a": {"$ref": "other.json"}}}}, "schema-reference"),
    ({"name": "a b"}, "tool-name"),
    ({"description": "Nameless."}, "tool-name"),
    ({"name": "untrusted__other__a"}, "tool-name-reserved"),
    ("a", "not-mapping"),
]


@pytest.mark.parametrize(("entry", "code"), FAULTS)
def test_a_faulty_tool_is_halted_alone(entry, code):
    reading = Reading({"list.json": f"[\n{json.dumps(MCP)},\n{json.dumps(entry)}]"})
    assert (reading.errors, list(reading.tools)) == ([(code, "list.json", 3)], ["weather"])
    assert reading.faults[0].tool


def test_faulty_tools_are_halted_in_a_cell_too(loader, package):
    entries = [
        entry | {"name": f"a{n}"} for n, (entry, code) in enumerate(FAULTS) if code.startswith("schema")
    ]
    report = loader.inspect(package({"tools.json": json.dumps([MCP, *entries])}))
    assert (report.verdict, [finding.rule for finding in report.findings]) == (
        "partial",
        ["schema"] * len(entries),
    )


def test_tools_whose_exposed_names_collide_are_both_halted():
    reading = Reading({"list.json": [{"name": "a.b"}, {"name": "a_b"}, {"name": "c"}]})
    assert (reading.codes, list(reading.tools)) == (["tool-name-taken"] * 2, ["c"])


@pytest.mark.parametrize(
    "draft",
    [
        "http://json-schema.org/draft-07/schema#",
        "https://json-schema.org/draft-07/schema",
        "https://example.invalid/own",
    ],
)
def test_a_local_reference_is_kept(draft):
    schema = {
        "type": "object",
        "$defs": {"A": {"type": "integer"}},
        "properties": {"a": {"$ref": "#/$defs/A"}},
    }
    reading = Reading({"list.json": [{"name": "a", "parameters": schema | {"$schema": draft}}]})
    assert reading.tools["a"].parameters == schema


def test_long_names_stay_distinct_once_prefixed():
    reading = Reading({"list.json": [{"name": "a" * 63 + end} for end in "bc"]})
    exposed = {names.untrusted_name(reading.description.name, tool) for tool in reading.tools}
    assert [len(name) for name in exposed] == [64, 64]
