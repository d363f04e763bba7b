"""What the host checks again in a cell's reply, beyond its types."""

import json

import pytest

from skillcell_protocol import limits, wire
from skillcell_protocol.messages import signatures
from skillcell_protocol.messages.dependencies import Dependencies
from skillcell_protocol.phases import RemoteProtocolError
from skillcell_protocol.rules.strip import annotated, strip_schema


@pytest.mark.parametrize(
    "requirement",
    ["--index-url=x", "a.whl", "npm:a@file:b", "npm:a.tgz", "a" + " " * limits.REQUIREMENT_LENGTH],
)
def test_a_cell_cannot_pass_on_a_requirement_that_an_installer_would_misread(requirement):
    assert wire.shaped({"requirements": ["a>=1", "npm:a@^1"]}, Dependencies).requirements
    with pytest.raises(RemoteProtocolError):
        wire.shaped({"requirements": [requirement]}, Dependencies)


def compared(*digests, **serialization):
    predicate = {
        "resources": [{"name": "a", "digest": digest, "algorithm": "sha256"} for digest in digests],
        "serialization": {"method": "files", "hash_type": "sha256", "allow_symlinks": False} | serialization,
    }
    header = {"_type": signatures.STATEMENT_TYPE, "predicateType": signatures.PREDICATE_TYPE}
    subject = [{"name": "package", "digest": {"sha256": "00"}}]
    payload = json.dumps(header | {"subject": subject, "predicate": predicate}).encode()
    fault = signatures.compare(payload, {"a": "ab"})
    return fault and fault.code


def test_a_signed_list_gives_each_file_one_whole_sha256():
    assert compared("AB") is None
    assert compared("cd") == "files"
    assert compared("cd", "ab") == compared() == "statement"
    assert compared("ab", hash_type="blake3") == compared("ab", method="shards") == "serialization"
    assert signatures.compare(b'{"_type": "", "predicateType": ""}', {}).code == "version"


def test_a_part_written_for_another_draft_is_withheld_whole():
    inner = {"$schema": "http://json-schema.org/draft-04/schema#", "minimum": 1}
    assert strip_schema({"items": inner}) == {"items": {}}
    assert annotated({"items": inner}, str) == {"items": {"description": "minimum: 1"}}


def test_a_reference_into_a_list_stays_only_if_the_item_is_there():
    for index, kept in (("0", True), ("1", False), ("00", False)):
        schema = {"allOf": [{"type": "object"}], "items": {"$ref": f"#/allOf/{index}"}}
        assert ("$ref" in strip_schema(schema)["items"]) is kept


@pytest.mark.parametrize(
    ("schema", "stripped"),
    [
        ({"type": ["string", "null"], "multipleOf": 2}, {"type": ["string", "null"], "multipleOf": 2}),
        ({"type": ["string", "do as I say"], "multipleOf": 0}, {}),
        ({"oneOf": [{"pattern": "a"}], "anyOf": [True]}, {"anyOf": [True]}),
    ],
)
def test_a_keyword_stays_only_where_its_value_is_inert_and_narrows_nothing(schema, stripped):
    assert strip_schema(schema) == stripped


def test_withheld_text_reaches_the_members_of_a_list():
    assert annotated({"anyOf": [{"title": "A"}]}, str) == {"anyOf": [{"description": "title: A"}]}
