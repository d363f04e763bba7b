"""A list of tools with no implementation: MCP's tools/list, OpenAI, Anthropic, Docker's catalog."""

from skillcell_worker.parser import documents
from skillcell_worker.parser.documents.nodes import Mapping, Sequence, as_text, child, located, mapping
from skillcell_worker.parser.formats.common import header, tools
from skillcell_worker.parser.package import Package

RANK = 60


def read(package: Package) -> None:
    if package.manifest is not None:
        return
    path = package.lone(*documents.SUFFIXES) or package.find("tools.json")
    if path is None:
        return
    package.claim("tool-list", path)
    document = package.parse(path)
    if isinstance(document, Mapping) and (result := child(document, "result")):
        package.merger.repeats(document, None, deep=False)
        document = result
    listing = document
    if not isinstance(document, Sequence):
        record = package.merger.merge(mapping(document, "tool-list"))
        if "tools" in record.fields:
            listing = record.fields.pop("tools")
            if (cursor := record.fields.get("nextCursor")) and as_text(cursor):
                package.observe("more-pages", cursor)
            header.read(package, record, known=None)
        elif "function" in record.fields or ("name" in record.fields and "parameters" in record.fields):
            listing = located([document], path, document.line)
        else:
            raise document.error("no-tools")
    tools.read(package, listing, implemented=False)
