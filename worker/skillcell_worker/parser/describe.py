"""Reads a package: parse, merge aliases, check the text, resolve handlers. Nothing of it executes."""

import json
import re
import unicodedata
from collections import Counter
from typing import Any, Literal

from msgspec import Struct
from msgspec.structs import replace

from skillcell_protocol import limits
from skillcell_protocol.findings import TEMPLATES
from skillcell_protocol.messages import package as messages
from skillcell_protocol.messages.package import Context, Description, Files, Observation, Prose
from skillcell_protocol.rules import names, text
from skillcell_protocol.rules.strip import strip_schema
from skillcell_worker.failure import Unreadable
from skillcell_worker.parser import formats
from skillcell_worker.parser.aliases import Merger
from skillcell_worker.parser.checks import Place, Scope
from skillcell_worker.parser.documents.nodes import Node, Scalar, as_text, string
from skillcell_worker.parser.package import Package, ToolRecord
from skillcell_worker.parser.passages import Passages
from skillcell_worker.parser.python.program import Binding

# A package's other fields, such as its licence, are shown in a review and never to a model.
_IN_PROMPT = frozenset(
    {"description", "preamble", "instructions", "examples", "preconditions", "error_hints", "when_to_use"}
    | {"default_args", "title", "argument-hint", "long_description", "prompts"}
)
_SEPARATORS = re.compile(r"[ :/&,()'@-]+")
_ACCENTS = re.compile("[\u0300-\u036f]")
_ASKS_NOTHING = messages.Permissions()
_ORDER = {"error": 0, "warning": 1, "note": 2}


class Described(Struct):
    description: Description
    _prose: Prose
    _package: Package
    _digest: str

    def prose(self) -> Prose:
        return self._prose

    def build(self) -> bytes:
        """The program for `bind`."""
        bindings = [
            Binding(tool.name.text, tool.handler, tool.parameters, tool.default_args)
            for tool in self._package.tools
            if tool.handler
        ]
        return self._package.python().build(bindings, self._digest) if bindings else b""


def describe(files: Files, digest: str, context: Context) -> Described:
    """Never raises for a bad package."""
    package = Package(files, context, Merger(context.prefer_keys))
    try:
        formats.read(package)
    except Unreadable as error:
        package.observations.append(replace(error.observation, tool=None))
        description = Description(package.format, None, _ranked(package), aliases=_aliases(package))
        return Described(description, Prose(), package, digest)

    passages = Passages()
    name, exposed = _names(package, passages)
    _halt_collisions(package)
    prose = _prose(package, passages)
    requires = tuple(package.declared)
    for each, at in package.declared.items():
        passages.name(each, at.file, at.line)
    package.observations += passages.check(Scope(exposed, package.own, requires, context))
    if package.program is not None:
        package.observations += package.program.check()
    for found in package.observations:
        if found.tool and TEMPLATES[found.code].halts_tool:
            prose.tools.pop(found.tool, None)
    package.tools = [tool for tool in package.tools if tool.name.text in prose.tools]
    tools = tuple([_stripped(tool, digest) for tool in package.tools])
    has_instructions = prose.instructions is not None
    description = Description(
        package.format, name, _ranked(package), tools, requires, has_instructions, _aliases(package)
    )
    return Described(description, prose, package, digest)


def _stripped(tool: ToolRecord, digest: str) -> messages.Tool:
    implementation = tool.handler and names.implementation(digest, tool.handler)
    return messages.Tool(tool.name.text, strip_schema(tool.parameters), tool.handler, implementation)


def _names(package: Package, passages: Passages) -> tuple[str | None, str]:
    """The package's own name, and the one that it is exposed under."""
    context = package.context
    at = package.name or string(context.default_name, package.manifest or "", 1)
    written = as_text(at) or context.default_name
    own, name = written, names.package_name(written)
    if name is None:
        name = names.package_name(own := _slug(written))
    exposed = names.package_name(context.name or own, context.prefix)
    if name is None:
        package.merger.dropped.add(at.file)
    if exposed is None or not (name or context.name):
        package.observe("package-name", at)
        return None, ""
    if name is None:
        own = name = names.package_name(context.name or "") or exposed
    elif own != written:
        package.observe("name-slugged", at, name)
    elif package.format == "agent-skill" and own != context.default_name:
        package.observe("name-unlike-folder", at, name)
    passages.definition(own, at.file, at.line)
    if name != own:
        passages.definition(name, at.file, at.line)
    return name, exposed


def _slug(name: str) -> str:
    """Spaces, punctuation and accents go. Anything else is left, and makes the name invalid."""
    name = _ACCENTS.sub("", unicodedata.normalize("NFD", name[: limits.PATH_BYTES]))
    return _SEPARATORS.sub("-", name).removeprefix(".").rstrip("-.").lstrip("-").lower()


def _halt_collisions(package: Package) -> None:
    if len(package.tools) < 2:
        return
    exposed = [names.trusted_name(tool.name.text) for tool in package.tools]
    claims = Counter(exposed)
    for tool, name in zip(package.tools, exposed, strict=True):
        if claims[name] > 1:
            package.observe("tool-name-taken", tool.name, tool=tool.name.text)
    package.tools = [tool for tool, name in zip(package.tools, exposed, strict=True) if claims[name] == 1]


def _prose(package: Package, passages: Passages) -> Prose:
    at = Node(package.manifest or "", 1)
    tools = {tool.name.text: _tool_prose(tool, passages) for tool in package.tools}
    passages.tool = None
    instructions = package.instructions
    if isinstance(instructions, Scalar) and package.front_matter:
        body: str | None = passages.scalar(instructions.text, instructions, "body")
    else:
        body = None if instructions is None else passages.text(instructions, "prompt")
    permissions = _permissions(package, passages) if package.permissions or package.flags else _ASKS_NOTHING
    description = passages.text(package.description, "prompt")
    notes = _notes(package.notes, passages, "body")
    sources = _sources(package.sources, passages, at)
    actions, readable = [], []
    for kind, node in package.actions:
        command = passages.text(node, "body")
        file = passages.name(node.file, node.file, 1, "body")
        actions.append(messages.Action(kind, command, file, node.line))
    for path in package.files:
        if _is_served(package, path, passages):
            is_own = path in package.own
            readable.append(
                passages.definition(path, path, 1) if is_own else passages.name(path, path, 1, "body")
            )
    return Prose(description, body, tools, notes, sources, permissions, tuple(actions), tuple(readable))


def _permissions(package: Package, passages: Passages) -> messages.Permissions:
    asked: dict[str, Any] = dict.fromkeys(package.flags, True)
    for field, items in package.permissions.items():
        asked[field] = tuple(passages.text(each, "body") for each in items)
    return messages.Permissions(**asked)


def _tool_prose(tool: ToolRecord, passages: Passages) -> messages.ToolProse:
    passages.tool = tool.name.text
    passages.definition(tool.name.text, tool.name.file, tool.name.line)
    passages.tree(tool.parameters_source, "prompt")
    notes = _notes(tool.notes, passages, "prompt")
    if tool.default_args:
        # Types matter in arguments, so a reviewer sees them as JSON.
        at = tool.notes["default_args"]
        arguments = json.dumps(tool.default_args, ensure_ascii=False)
        notes["default_args"] = passages.joined(arguments, at, "prompt")
    description = passages.text(tool.description, "prompt")
    sources = _sources(tool.sources, passages, tool.name)
    return messages.ToolProse(description, tool.parameters, notes, sources)


def _notes(notes: dict[str, Node], passages: Passages, place: Place) -> dict[str, str]:
    return {
        passages.name(key, value.file, value.line, place): passages.text(
            value, "prompt" if key in _IN_PROMPT else place
        )
        for key, value in notes.items()
    }


def _sources(sources: dict[str, str], passages: Passages, at: Node) -> dict[str, str]:
    return {
        passages.name(field, at.file, at.line): passages.name(key, at.file, at.line)
        for field, key in sources.items()
    }


def _is_served(package: Package, path: str, passages: Passages) -> bool:
    """Whether `read` may serve this file, which is then noted for the checks."""
    # A manifest may hold a halted tool or a value that lost, so it is served only through its record.
    if (path == package.manifest and path in package.documents) or path in package.merger.dropped:
        return False
    content = package.front_matter.get(path)
    if content is None:
        data = package.files[path]
        if 0 in data:
            return False
        try:
            decoded = text.decode(data)
        except UnicodeDecodeError:
            return False
        content = Scalar(path, 1, decoded, decoded, verbatim=True)
    passages.scalar(content.text, content, "body")
    return True


def _aliases(package: Package) -> Literal["not-applicable", "merged", "diverged"]:
    return "diverged" if package.merger.conflicts else "merged" if package.merger.merged else "not-applicable"


def _ranked(package: Package) -> tuple[Observation, ...]:
    """What acts by itself, then errors, warnings and notes. A cut keeps what decides the verdict."""
    acts = [Observation(f"acts-{kind}", file=node.file, line=node.line) for kind, node in package.actions]
    found = package.merger.observations + package.observations
    if not found:
        return tuple(acts)
    unique: dict[object, Observation] = {}
    for each in found:
        short = tuple(name[: limits.PATH_BYTES + 1] if isinstance(name, str) else name for name in each.names)
        halted = each.tool if TEMPLATES[each.code].halts_tool else None
        unique.setdefault((each.code, short, halted, each.file, each.line), replace(each, names=short))
    return tuple(acts + sorted(unique.values(), key=_weight))[: limits.FINDINGS]


def _weight(observation: Observation) -> tuple[int, bool]:
    template = TEMPLATES[observation.code]
    return _ORDER[template.severity], template.halts_tool and observation.tool is not None
