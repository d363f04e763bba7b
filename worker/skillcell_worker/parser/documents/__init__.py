"""YAML, JSON and TOML, read into nodes."""

from skillcell_protocol import limits
from skillcell_protocol.messages.package import Observation
from skillcell_protocol.rules import text
from skillcell_worker.failure import Unreadable
from skillcell_worker.parser.documents import from_json, from_toml, from_yaml
from skillcell_worker.parser.documents.nodes import Node

SUFFIXES = (".json", ".yaml", ".yml", ".toml")


def source(data: bytes, file: str) -> str:
    """The text of a manifest."""
    if len(data) > limits.MANIFEST_BYTES:
        raise Unreadable("manifest-size", limits.MANIFEST_BYTES // limits.MIB, file=file, line=1)
    try:
        content = text.decode(data)
    except UnicodeDecodeError as error:
        raise Unreadable("encoding", file=file, line=error.object.count(b"\n", 0, error.start) + 1) from None
    if "\0" in content:
        raise Unreadable("encoding", file=file, line=content.count("\n", 0, content.index("\0")) + 1)
    if not content or content.isspace():
        raise Unreadable("empty-file", file=file, line=1)
    return content


def parse(data: bytes, file: str, observations: list[Observation]) -> Node:
    """Raises Unreadable. What was read leniently is noted in `observations`."""
    content = source(data, file)
    suffix = file.rpartition(".")[2].lower()
    if suffix in ("yaml", "yml"):
        return from_yaml.parse(content, file, observations)
    return from_toml.parse(content, file) if suffix == "toml" else from_json.parse(content, file)
