"""What a package's code can be seen to do, read without running it. The list is never complete."""

import re
from collections.abc import Callable, Iterator
from typing import get_args

from skillcell_protocol import limits
from skillcell_protocol.messages.package import Capability, Files
from skillcell_protocol.rules import text
from skillcell_worker.parser.capabilities import piped, shell
from skillcell_worker.parser.capabilities.facts import Fact, Kind, blank
from skillcell_worker.parser.capabilities.languages import JAVASCRIPT, PYTHON

Reader = Callable[[str], Iterator[Fact]]

# By a file's suffix, a fence's tag or an interpreter's name.
_READERS: dict[str, Reader] = {
    **dict.fromkeys(("py", "python", "python3", "uv"), PYTHON.read),
    **dict.fromkeys(("sh", "bash", "zsh", "dash", "shell", "console"), shell.read),
    **dict.fromkeys(("js", "mjs", "cjs", "jsx", "ts", "mts", "tsx"), JAVASCRIPT.read),
    **dict.fromkeys(("javascript", "typescript", "node", "deno", "bun"), JAVASCRIPT.read),
}
_DOCUMENTS = ("md", "mdx", "markdown")
_OTHER_TEXT = ("ps1", "json", "yaml", "yml", "toml", "txt")
_INTERPRETER = re.compile(rb"#! ?(?:\S{0,64}/)?(?:env +(?:-S +)?)?([a-z]+)")
_FENCE = re.compile(r"\n[ \t]*+(?:(?:[-*]|\d+\.) +)?(```++|~~~++) *+(\w*+)([^\n`]*+)(?![^\n])")
_PROMPTED = re.compile(r"(^[ \t]*+\$ (?:.*\\\n)*+.*)|^.+", re.MULTILINE)


def read(files: Files) -> list[Capability]:
    """Each fact once for every script, and once for all the documents. Never raises for a bad package."""
    found: dict[Kind, dict[tuple[str, str], Capability]] = {kind: {} for kind in get_args(Kind)}
    # A long list is cut at its end, so what can run goes first.
    for path in sorted(files, key=lambda path: (_suffix(path) in _DOCUMENTS, path.count("/"), path)):
        content, facts = _facts(path, files[path])
        scope = "" if _suffix(path) in _DOCUMENTS else path
        line, counted = 1, 0
        for kind, value, at in sorted(facts, key=lambda fact: fact.at):
            if (value, scope) not in found[kind] and len(found[kind]) < limits.CAPABILITIES_OF_A_KIND:
                line += content.count("\n", counted, at)
                counted = at
                found[kind][value, scope] = Capability(kind, value, path, line)
    return [each for listed in found.values() for each in listed.values()]


def _suffix(path: str) -> str:
    return path.rpartition(".")[2].lower()


def _facts(path: str, data: bytes) -> tuple[str, list[Fact]]:
    suffix = _suffix(path)
    reader = _fenced if suffix in _DOCUMENTS else _READERS.get(suffix)
    if reader is None and (shebang := _INTERPRETER.match(data)):
        reader = _READERS.get(shebang[1].decode())
    if reader is None and suffix not in _OTHER_TEXT:
        return "", []
    content = text.decode(data.decode(errors="replace").encode())  # A stray byte does not stop a script.
    return content, [*piped.read(content), *(reader(content) if reader else ())]


def _fenced(document: str) -> Iterator[Fact]:
    for tag, start, end in _fences(document):
        if reader := _READERS.get(tag.lower()):
            code = document[start:end]
            if reader is shell.read and (tag == "console" or code.lstrip().startswith("$ ")):
                code = _PROMPTED.sub(blank, code)  # The other lines are output.
            yield from (fact._replace(at=fact.at + start) for fact in reader(code))


def _fences(document: str) -> Iterator[tuple[str, int, int]]:
    opening = None
    for fence in _FENCE.finditer("\n" + document):
        if opening is None or opening[2] in _DOCUMENTS:  # Quoted Markdown has fences of its own.
            opening = fence if opening is None or fence[2] else None
        elif fence[1].startswith(opening[1]) and not fence[2]:
            yield opening[2], opening.end(), fence.start()
            opening = None
    if opening:
        yield opening[2], opening.end(), len(document)
