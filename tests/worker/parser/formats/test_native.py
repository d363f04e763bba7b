import pytest

from reading import TOOLS, Reading, native
from skillcell_protocol.messages.package import Permissions

MANIFESTS = {
    "yaml": "name: kit\nversion: 1.10\ntools:\n  - {name: count, desc: Counts., handler: 'tools:count'}",
    "yml": "name: kit\nversion: 1.10\ntools:\n  count:\n    desc: Counts.\n    handler: tools:count",
    "json": '{"name": "kit", "version": 1.10, "tools": [{"name": "count", "desc": "Counts.", '
    '"handler": "tools:count"}]}',
    "toml": 'name = "kit"\nversion = 1.10\n'
    '[[tools]]\nname = "count"\ndesc = "Counts."\nhandler = "tools:count"',
}


@pytest.mark.parametrize("suffix", MANIFESTS)
def test_each_syntax_gives_the_same_package(suffix):
    reading = native(MANIFESTS[suffix], suffix)
    assert (reading.description.format, reading.description.name, reading.codes) == ("native", "kit", [])
    assert reading.tools["count"].parameters["properties"] == {"text": {"type": "string"}}
    assert (reading.prose.tools["count"].description, reading.prose.notes) == ("Counts.", {"version": "1.10"})


@pytest.mark.parametrize("suffix", MANIFESTS)
def test_each_syntax_is_read_in_a_cell(suffix, loader, package):
    report = loader.inspect(package({f"skill.{suffix}": MANIFESTS[suffix], "tools.py": TOOLS}))
    assert [tool["name"] for tool in report.descriptor["tools"]] == ["untrusted__kit__count"]


def test_one_tool_may_stand_at_the_top_level():
    reading = native("name: count\nhandler: tools:count\nexamples: [a b]")
    assert (reading.description.name, list(reading.tools), reading.codes) == ("count", ["count"], [])
    prose = reading.prose.tools["count"]
    assert (prose.description, prose.notes) == ("Count words.", {"examples": "[a b]"})


def test_beside_a_skill_it_has_both_tools_and_instructions():
    skill = "---\nname: kit\ndescription: Counting.\n---\nBody"
    reading = Reading({"skill.yaml": MANIFESTS["yaml"], "tools.py": TOOLS, "SKILL.md": skill})
    assert (reading.description.format, list(reading.tools), reading.codes) == ("native", ["count"], [])
    assert (reading.prose.description, reading.prose.instructions) == ("Counting.", "Body")


def test_yaml_is_typed_only_where_types_are_meant():
    reading = native("""
        name: no
        handler: tools:echo
        default_args: {size: 2, ratio: 1.5, loud: false, unit: null, country: no}
        parameters:
          properties:
            version: {type: string, enum: [1.10, 2.0], description: 1.10}
            size: {type: [integer, null], maximum: 9, default: null}
          additionalProperties: true
    """)
    prose = reading.prose.tools["no"]
    assert (
        prose.notes["default_args"]
        == '{"size": 2, "ratio": 1.5, "loud": false, "unit": null, "country": "no"}'
    )
    assert prose.parameters == {
        "type": "object",
        "properties": {
            "version": {"type": "string", "enum": ["1.10", "2.0"], "description": "1.10"},
            "size": {"type": ["integer", "null"], "maximum": 9, "default": None},
        },
        "additionalProperties": True,
    }


def test_a_tool_s_unquoted_description_is_the_whole_line():
    reading = native("tools:\n  - description: Use when: counting\n    name: a\n    handler: tools:count")
    assert reading.prose.tools["a"].description == "Use when: counting"


def test_asking_for_a_permission_lifts_the_dialect_unless_the_operator_says_otherwise():
    files = {"tools.py": "import os\ndef here() -> str:\n    return os.getcwd()"}
    manifest = "name: here\nhandler: tools:here\n"
    asking = files | {"skill.yaml": manifest + "permissions: {read: /tmp, full_python: yes}"}
    assert Reading(files | {"skill.yaml": manifest}).errors
    assert Reading(asking, jailed=False).errors
    assert Reading(asking).errors == []
    assert Reading(asking).prose.permissions == Permissions(read=("/tmp",), full_python=True)


@pytest.mark.parametrize(
    ("manifest", "code", "line"),
    [
        ("name: a\ntools: count", "not-list", 2),
        ("name: a", "no-tools", 1),
        ("- a", "not-mapping", 1),
        ("tools:\n  - name: a", "no-handler", 2),
        ("handler: tools:count\npermissions:\n  files: [/tmp]", "unknown-permission", 3),
        ("handler: tools:count\npermissions:\n  network: true", "permission-unbounded", 3),
        ("handler: tools:count\ndefault_args: [1]", "not-mapping", 2),
    ],
)
def test_a_mistake_is_refused_at_its_line(manifest, code, line):
    assert native(manifest).errors == [(code, "skill.yaml", line)]


def test_an_unresolved_handler_is_refused_at_its_line():
    [fault] = native("tools:\n  - name: a\n    handler: absent:count").faults
    assert (fault.tool, fault.file, fault.line) == ("a", "skill.yaml", 3)


def test_a_python_file_s_public_functions_are_its_tools():
    reading = Reading({"kit.py": f'"""Word tools."""\n{TOOLS}\ndef _helper(): ...'}, default_name="kit")
    assert (reading.description.format, reading.description.name, reading.errors) == ("python", "kit", [])
    assert (reading.prose.description, list(reading.tools)) == ("Word tools.", ["count", "echo"])
    assert Reading({"kit.py": "x = 1"}).codes == ["no-functions"]


def test_a_tool_with_no_handler_is_halted_alone(loader, package):
    manifest = "tools:\n  - name: a\n  - name: count\n    handler: tools:count"
    assert loader.inspect(package({"skill.yaml": manifest, "tools.py": TOOLS})).verdict == "partial"
