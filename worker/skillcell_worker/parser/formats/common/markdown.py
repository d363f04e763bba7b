"""A Markdown file with YAML front matter."""

import re

from skillcell_worker.failure import Unreadable
from skillcell_worker.parser import documents
from skillcell_worker.parser.aliases import Record
from skillcell_worker.parser.documents import from_yaml
from skillcell_worker.parser.documents.nodes import Mapping, Node, Scalar, is_null, mapping
from skillcell_worker.parser.package import Package

_OPENING = re.compile(r"\s*+---[ \t]*+\n")
_CLOSING = re.compile(r"^(?:---+|\.\.\.)[ \t]*+$", re.MULTILINE)
_BLANK = re.compile(r"(?:[ \t]*+\n)*+")


def split(package: Package, path: str) -> tuple[Record, Scalar, Scalar]:
    """The merged front matter, the text before the body, and the body."""
    text = documents.source(package.files[path], path)
    front: Node = Mapping(path, 1)
    end = 0
    if opening := _OPENING.match(text):
        skipped = opening[0].count("\n")
        closing = _CLOSING.search(text, opening.end())
        if closing is None:
            raise Unreadable("front-matter-open", file=path, line=skipped)
        source = "\n" * skipped + text[opening.end() : closing.start()]
        front = from_yaml.parse(source, path, package.observations)
        end = closing.end()
    if blank := _BLANK.match(text, end):
        end = blank.end()
    head, body = text[:end], text[end:]
    record = package.merger.merge(Mapping(path, 1) if is_null(front) else mapping(front, "front-matter"))
    line = head.count("\n") + 1
    return record, Scalar(path, 1, head, head, verbatim=True), Scalar(path, line, body, body, verbatim=True)
