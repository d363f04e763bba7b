"""Reads what a package asks to have installed: PEP 723 headers, requirements.txt and package.json."""

import posixpath
import re
import sys
import tomllib
from collections.abc import Iterable, Iterator

import msgspec

from skillcell_protocol import limits
from skillcell_protocol.messages.dependencies import NPM, Dependencies, is_requirement
from skillcell_protocol.messages.package import Capability, Files, Observation
from skillcell_protocol.rules import text
from skillcell_worker.failure import Unreadable

# What is in these is for the skill's user to copy, or for its author to test with.
_NOT_RUN = {"assets", "templates", "references", "examples", "docs", "tests", "evals", "node_modules"}
_COMMENT = re.compile(r"(?:^|\s)#.*")
_INCLUDE = re.compile(r"(?:--requirement[= ]|-r) *(\S+)")
_HASH = re.compile(r" --hash[= ]\w+:\w+")
# With these ignored, a name meant for another source would be looked up in the operator's index.
_SOURCES = ("sources", "find-links")
_OPENING = "# /// script"
_CLOSING = "# ///"
_NODE_MANIFEST = "package.json"
_INSTALLED = "node_modules/"

Listed = tuple[str, str, int | None]
"""A requirement as written, its file and its line."""


class _NodeManifest(msgspec.Struct):
    dependencies: dict[str, str] = {}


def read(files: Files, capabilities: Iterable[Capability] = ()) -> Dependencies:
    """Never raises for a bad package."""
    requirements: dict[str, None] = {}
    observations = []
    for found in _listed(files):
        if isinstance(found, Observation):
            observations.append(found)
        elif not is_requirement(found[0]):
            code = "requirement-option" if found[0].startswith("-") else "requirement-form"
            observations.append(Observation(code, file=found[1], line=found[2]))
        elif found[0] in requirements or len(requirements) < limits.REQUIREMENTS:
            requirements[found[0]] = None
        else:
            observations.append(Observation("requirement-count", (limits.REQUIREMENTS,), file=found[1]))
            break
        if len(observations) == limits.FINDINGS:
            break
    used = [each for each in capabilities if _is_run(each.file)]
    own = {part.partition(".")[0] for path in files for part in path.split("/")} | sys.stdlib_module_names
    imports = {
        each.value.partition(".")[0] for each in used if each.kind == "import" and _is_python(each.file)
    }
    programs = {posixpath.basename(each.value) for each in used if each.kind == "program"}
    programs -= {posixpath.basename(path) for path in files}
    return Dependencies(tuple(requirements), tuple(observations), _names(imports - own), _names(programs))


def _names(found: set[str]) -> tuple[str, ...]:
    return tuple(sorted(filter(text.is_identifier, found))[: limits.REQUIREMENTS])


def _is_run(path: str) -> bool:
    return _NOT_RUN.isdisjoint(path.lower().split("/")[:-1])


def _is_python(path: str) -> bool:
    return posixpath.splitext(path)[1] in (".py", "")


def _listed(files: Files) -> Iterator[Listed | Observation]:
    paths = sorted(filter(_is_run, files))
    lists = [path for path in paths if posixpath.basename(path).lower() == "requirements.txt"]
    seen = set(lists)
    for path in lists:  # It grows as files include others.
        try:
            for entry, line in _entries(_text(files, path)):
                if (include := _INCLUDE.fullmatch(entry)) is None:
                    yield entry, path, line
                    continue
                other = posixpath.normpath(posixpath.join(posixpath.dirname(path), include[1]))
                if other not in files:
                    yield Observation("requirement-include", file=path, line=line)
                elif other not in seen:
                    seen.add(other)
                    lists.append(other)
        except Unreadable as unreadable:
            yield unreadable.observation
    bundled = {path.partition(_INSTALLED)[0] + _NODE_MANIFEST for path in files if _INSTALLED in path}
    for path in paths:
        try:
            if _is_python(path) and _OPENING.encode() in files[path]:
                yield from _header(_text(files, path).split("\n"), path)
            elif posixpath.basename(path) == _NODE_MANIFEST and path not in bundled:
                yield from _node_dependencies(_text(files, path), path)
        except Unreadable as unreadable:
            yield unreadable.observation


def _node_dependencies(content: str, path: str) -> Iterator[Listed]:
    try:
        wanted = msgspec.json.decode(content, type=_NodeManifest).dependencies
    except (ValueError, RecursionError):
        raise Unreadable("node-manifest", file=path) from None
    for name, versions in wanted.items():
        yield f"{NPM}{name}@{versions.strip() or '*'}", path, None


def _text(files: Files, path: str) -> str:
    try:
        return text.decode(files[path])
    except UnicodeDecodeError:
        raise Unreadable("requirement-encoding", file=path) from None


def _entries(content: str) -> Iterator[tuple[str, int]]:
    """A requirements file's logical lines. The lock takes its hashes from the index, so these are dropped."""
    parts: list[str] = []
    for number, line in enumerate([*content.split("\n"), ""], 1):
        line = _COMMENT.sub("", line).rstrip()
        parts.append(line.removesuffix("\\"))
        if not line.endswith("\\"):
            if entry := _HASH.sub("", " ".join("".join(parts).split())):
                yield entry, number - len(parts) + 1
            parts = []


def _header(lines: list[str], path: str) -> Iterator[Listed]:
    lines = [line.rstrip() for line in lines]
    if _OPENING not in lines:
        return
    start = lines.index(_OPENING) + 1
    end = start
    while end < len(lines) and (lines[end] == "#" or lines[end].startswith(("# ", "#\t"))):
        end += 1
    block = lines[start:end]
    try:
        last = len(block) - 1 - block[::-1].index(_CLOSING)
        table = tomllib.loads("\n".join(line[2:] for line in block[:last]))
    except (ValueError, RecursionError):
        raise Unreadable("script-header", file=path, line=start) from None
    match table:
        case {"tool": {"uv": dict(options)}} if any("index" in key or key in _SOURCES for key in options):
            raise Unreadable("requirement-option", file=path, line=start)
    entries = table.get("dependencies", [])
    if _OPENING in lines[end:] or not isinstance(entries, list) or not all(type(e) is str for e in entries):
        raise Unreadable("script-header", file=path, line=start)
    for entry in entries:
        yield " ".join(entry.split()), path, start
