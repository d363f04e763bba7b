"""The merged record of a package, which each format fills in and `describe` checks."""

from typing import Any, Literal

from msgspec import Struct
from msgspec.structs import replace

from skillcell_protocol import limits
from skillcell_protocol.messages.package import Context, Files, Format, Observation
from skillcell_protocol.rules.strip import Schema
from skillcell_worker.failure import Unreadable
from skillcell_worker.parser import documents
from skillcell_worker.parser.aliases import Merger
from skillcell_worker.parser.documents.nodes import Node, Scalar
from skillcell_worker.parser.python.program import Program

ActionKind = Literal["hook", "inline-shell", "server"]


class ToolRecord(Struct):
    name: Scalar
    description: Node | None
    parameters: Schema
    parameters_source: Node
    handler: str | None = None
    default_args: dict[str, Any] = {}
    notes: dict[str, Node] = {}
    sources: dict[str, str] = {}


class Package(Struct):
    files: Files
    context: Context
    merger: Merger
    format: Format = "unknown"
    manifest: str | None = None
    """The first file that a format claimed."""
    name: Scalar | None = None
    description: Node | None = None
    instructions: Node | None = None
    tools: list[ToolRecord] = []
    notes: dict[str, Node] = {}
    sources: dict[str, str] = {}
    declared: dict[str, Node] = {}
    """The outside tools that it may name."""
    own: set[str] = set()
    """The tools that it provides or defines, halted or not."""
    permissions: dict[str, list[Scalar]] = {}
    flags: set[str] = set()
    """The permissions that it asks for and that take no list."""
    actions: list[tuple[ActionKind, Node]] = []
    observations: list[Observation] = []
    documents: set[str] = set()
    """The files that were parsed whole."""
    front_matter: dict[str, Scalar] = {}
    """For the file that holds the instructions, the text before them."""
    program: Program | None = None

    def find(self, *names: str) -> str | None:
        """The one file that has any of these paths, in any case."""
        found = [path for path in self.files if path.lower() in names]
        if len(found) > 1:
            raise Unreadable("rival-manifests", found[0], found[1], file=found[1], line=1)
        return found[0] if found else None

    def lone(self, *suffixes: str) -> str | None:
        """The package's only file, if it has one of these suffixes."""
        path = next(iter(self.files), "")
        return path if len(self.files) == 1 and path.lower().endswith(suffixes) else None

    def claim(self, format: Format, path: str) -> None:
        if self.manifest is None:
            self.format, self.manifest = format, path

    def parse(self, path: str) -> Node:
        self.documents.add(path)
        return documents.parse(self.files[path], path, self.observations)

    def python(self) -> Program:
        """Permissions decide the dialect, so they are read first."""
        if self.program is None:
            asks, jailed = bool(self.permissions or self.flags), self.context.jailed
            self.program = Program(self.files, asks if jailed is None else jailed)
        return self.program

    def observe(self, code: str, at: Node, *names: str | int, tool: str | None = None) -> None:
        self.observations.append(Observation(code, names, tool, at.file, at.line))

    def halt(self, error: Unreadable, tool: str | None, at: Node) -> None:
        found = error.observation
        placed = found if found.file else replace(found, file=at.file, line=at.line)
        self.observations.append(replace(placed, tool=tool, line=placed.line or 1))

    def note(self, key: str, value: Node) -> None:
        """Keep a field for the checks and the review. Two files may both have the key."""
        self.notes[f"{key} ({value.file}:{value.line})" if key in self.notes else key] = value

    def act(self, kind: ActionKind, command: Node) -> None:
        if len(self.actions) == limits.ACTIONS:
            raise command.error("too-many", limits.ACTIONS, "commands")
        self.actions.append((kind, command))
