"""What the Agent Skills and MCP specifications allow is read, and what they rule out is reported."""

import pytest

from reading import Reading, skill

OBJECT = {"type": "object"}


def listed(tool, **result):
    return Reading({"list.json": {"jsonrpc": "2.0", "id": 1, "result": {"tools": [tool], **result}}})


def test_a_skill_may_have_every_field_any_metadata_and_no_body():
    front = f"""
        name: {"a" * 64}
        description: {"b" * 1024}
        license: See LICENSE.txt
        compatibility: Needs git
        metadata: {{description: one, summary: two, hooks: three}}
        allowed-tools: Bash(git:*) Bash(jq:*) Read"""
    reading = skill(front, "", default_name="a" * 64)
    assert reading.codes == []
    assert (reading.description.requires, reading.description.has_instructions) == (("Bash", "Read"), True)


def test_a_tool_may_have_every_field_and_a_name_of_128_characters():
    name = "Ab.-_" + "c" * 123
    extras = {"title": "A", "outputSchema": OBJECT, "annotations": {"title": "B"}, "_meta": {"a/b": 1}}
    reading = listed({"name": name, "inputSchema": OBJECT, "icons": [{"src": "a.png"}], **extras})
    assert (list(reading.tools), reading.codes) == ([name], [])


def test_an_unsupported_dialect_is_reported():
    assert listed({"name": "a", "inputSchema": OBJECT | {"$schema": "urn:own"}}).codes == ["schema-dialect"]


@pytest.mark.parametrize(("cursor", "codes"), [("2", ["more-pages"]), (None, [])])
def test_one_page_of_a_longer_list_is_reported(cursor, codes):
    assert listed({"name": "a", "inputSchema": OBJECT}, nextCursor=cursor).codes == codes
