"""skill.yaml, skill.json or skill.toml, beside the Python files that hold its handlers."""

from skillcell_protocol.rules.text import is_identifier
from skillcell_worker.failure import Unreadable
from skillcell_worker.parser.aliases import Record
from skillcell_worker.parser.documents.nodes import as_text, mapping, string
from skillcell_worker.parser.formats.common import header, tools
from skillcell_worker.parser.package import Package

RANK = 10


def read(package: Package) -> None:
    path = package.find("skill.yaml", "skill.yml", "skill.json", "skill.toml")
    if path is None:
        return
    package.claim("native", path)
    record = package.merger.merge(mapping(package.parse(path), "manifest"))
    listing = record.fields.pop("tools", None)
    beside_skill = package.find("skill.md") is not None
    if not beside_skill:
        package.instructions = record.fields.pop("instructions", None)
    if listing is None and ("handler" in record.fields or "parameters" in record.fields):
        _read_single(package, record)
        return
    header.read(package, record)
    if listing is not None:
        tools.read(package, listing, implemented=True)
    elif not beside_skill and package.instructions is None:
        raise record.error("no-tools")


def _read_single(package: Package, record: Record) -> None:
    """One tool stands at the top level, and shares the package's name and description."""
    own = {field: record.fields.pop(field) for field in list(record.fields) if field in tools.FIELDS}
    header.read(package, record)
    own["name"] = package.name or string(package.context.default_name, record.file, record.line)
    if package.description is not None:
        own["description"] = package.description
    sources = {field: key for field, key in record.sources.items() if field in own}
    tool = Record(record.file, record.line, own, record.lines, sources=sources)
    name = as_text(own["name"])
    package.own.add(name)
    try:
        package.tools.append(tools.build(package, tool, name, implemented=True))
    except Unreadable as error:
        package.halt(error, name if is_identifier(name) else None, record)
