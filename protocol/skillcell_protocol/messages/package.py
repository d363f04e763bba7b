"""The closed shapes of what a parsing cell is asked and what it answers."""

from typing import Annotated, Literal

from msgspec import Meta, Struct

from skillcell_protocol import limits
from skillcell_protocol.rules.strip import Schema
from skillcell_protocol.rules.text import IDENTIFIER, TOOL_NAME

Identifier = Annotated[str, Meta(pattern=rf"\A{IDENTIFIER}\Z")]
Line = Annotated[int, Meta(ge=1, le=limits.PACKAGE_BYTES)]
Files = dict[str, bytes]
"""A snapshot's content, by relative path with `/` separators."""

Format = Literal["native", "python", "agent-skill", "tool-list", "mcp-bundle", "plugin", "unknown"]


class Shape(Struct, frozen=True, forbid_unknown_fields=True):
    """A record that admits no key but its own."""


class Context(Shape, frozen=True):
    """All that shapes a verdict, besides the package's bytes."""

    default_name: str = "package"
    """The folder's or file's own name, for formats that state none."""
    name: str | None = None
    """The operator's choice of name (`--as`)."""
    prefix: str = ""
    host_tools: tuple[str, ...] = ()
    trusted_tools: tuple[str, ...] = ()
    """The bare tool names that other, trusted packages hold in the lock."""
    allow_tools: tuple[str, ...] = ()
    prefer_keys: tuple[str, ...] = ()
    strict: bool = False
    jailed: bool | None = None
    """Whether functions run in a jail, free of the sealed dialect. None: as the manifest asks."""


class Observation(Shape, frozen=True):
    """A finding as a cell states it: a code and names. The host words it from `findings.TEMPLATES`."""

    code: str
    names: Annotated[tuple[str | int, ...], Meta(max_length=8)] = ()
    tool: str | None = None
    file: str | None = None
    line: Line | None = None


class Permissions(Shape, frozen=True):
    """What a manifest asks for. Its strings are free text, so it travels with the prose."""

    read: tuple[str, ...] = ()
    write: tuple[str, ...] = ()
    network: tuple[str, ...] = ()
    env: tuple[str, ...] = ()
    full_python: bool = False
    exec: bool = False


class Tool(Shape, frozen=True):
    name: Annotated[str, Meta(pattern=rf"\A{TOOL_NAME}\Z")]
    """As the package spells it."""
    parameters: Schema
    """Stripped."""
    handler: Annotated[str, Meta(max_length=limits.PATH_BYTES)] | None = None
    """`module:function`. None where the package holds no implementation."""
    implementation: str | None = None


class Description(Shape, frozen=True):
    """The reply to `describe`. Halted tools are left out of `tools`."""

    format: Format
    name: Identifier | None
    """The package's own name, through `names.package_name`. None if it is unreadable."""
    observations: Annotated[tuple[Observation, ...], Meta(max_length=limits.FINDINGS)] = ()
    tools: Annotated[tuple[Tool, ...], Meta(max_length=limits.TOOLS)] = ()
    requires: Annotated[tuple[Identifier, ...], Meta(max_length=limits.TOOLS)] = ()
    has_instructions: bool = False
    aliases: Literal["not-applicable", "merged", "diverged"] = "not-applicable"


class ToolProse(Shape, frozen=True):
    description: str
    parameters: Schema
    """The whole schema, with its text."""
    notes: dict[str, str] = {}
    """Other checked fields (`examples`, `preconditions`, `error_hints`, `default_args` and so on)."""
    sources: dict[str, str] = {}
    """For each merged field, the key that it came from."""


class Action(Shape, frozen=True):
    """Something that another host would run by itself. skillcell only reports it."""

    kind: Literal["hook", "inline-shell", "server"]
    command: str
    file: str
    line: Line | None = None


class Prose(Shape, frozen=True):
    """The reply to `prose`. Every string in it has been through the text checks."""

    description: str = ""
    instructions: str | None = None
    tools: dict[str, ToolProse] = {}
    """By `Tool.name`."""
    notes: dict[str, str] = {}
    sources: dict[str, str] = {}
    permissions: Permissions = Permissions()
    actions: tuple[Action, ...] = ()
    readable: tuple[str, ...] = ()
    """The files that were checked as text, which are the only ones that `read` serves."""


class Capability(Shape, frozen=True):
    """One thing that a package's code can be seen to do, read without running it."""

    kind: Literal["host", "env", "program", "import", "write", "download-and-execute"]
    value: Annotated[str, Meta(max_length=limits.PATH_BYTES)]
    file: str
    line: Line
