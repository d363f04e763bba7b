"""An MCP server's package, and what the sealed relay says of the server."""

from typing import Annotated, Any, Literal

from msgspec import Meta, Struct

from skillcell_protocol import limits
from skillcell_protocol.messages.package import Identifier, Permissions, Shape

LAUNCH_FILE = "skillcell-server.json"
"""How the server starts. `skillcell add` writes it."""
TOOLS_FILE = "skillcell-tools.json"
"""What the server listed. `skillcell trial` writes it."""

VARIABLE = r"[A-Za-z_][A-Za-z0-9_]{0,127}"
Variable = Annotated[str, Meta(pattern=rf"\A{VARIABLE}\Z")]
Word = Annotated[str, Meta(pattern=r"\A[^\x00]*\Z", max_length=limits.SERVER_WORD_LENGTH)]
Words = Annotated[tuple[Word, ...], Meta(max_length=limits.SERVER_WORDS)]
Variables = Annotated[dict[Variable, Word], Meta(max_length=limits.SERVER_WORDS)]


class Launch(Shape, frozen=True, omit_defaults=True):
    """In `command` and `env`, `${env:NAME}` stands for a granted variable."""

    name: Identifier
    command: Annotated[tuple[Word, ...], Meta(min_length=1, max_length=limits.SERVER_WORDS)]
    env: Variables = {}
    permissions: Permissions = Permissions()
    runtime: dict[str, Any] | None = None
    """Its pinned dependencies, as the lock spells them."""


class Option(Shape, frozen=True):
    """One entry of a bundle's `user_config`."""

    type: Literal["string", "number", "boolean", "directory", "file"]
    required: bool
    multiple: bool
    sensitive: bool
    default: Words


class Bundle(Shape, frozen=True):
    """The reply to `bundle`: how a bundle's manifest would start its server on Linux."""

    name: Identifier | None
    command: Words
    env: Variables
    options: Annotated[dict[Identifier, Option], Meta(max_length=limits.SERVER_WORDS)]
    requirements: Annotated[tuple[Word, ...], Meta(max_length=limits.REQUIREMENTS)]
    """The dependencies that it declares and does not hold."""


class _Part(Struct, frozen=True, rename="camel", omit_defaults=True):
    """Reading one of these drops every key but its own."""


class Resource(_Part, frozen=True):
    uri: str
    mime_type: str | None = None
    text: str | None = None
    blob: str | None = None


class Text(_Part, frozen=True, tag="text"):
    text: str


class Image(_Part, frozen=True, tag="image"):
    data: str
    mime_type: str


class Audio(Image, frozen=True, tag="audio"):
    pass


class Link(_Part, frozen=True, tag="resource_link"):
    uri: str
    name: str
    description: str | None = None
    mime_type: str | None = None


class Embedded(_Part, frozen=True, tag="resource"):
    resource: Resource


class Result(_Part, frozen=True):
    content: Annotated[
        list[Text | Image | Audio | Link | Embedded], Meta(max_length=limits.CONTENT_BLOCKS)
    ] = []
    structured_content: Any = None


Fault = Literal["ended", "undelivered", "flood", "version", "refused", "protocol", "list"]


class Relayed(Shape, frozen=True):
    """Every reply of a relay. After a fault, the server is of no more use."""

    fault: Fault | None = None
    detail: Annotated[str, Meta(max_length=limits.DETAIL_LENGTH)] = ""
    """What the server said of the fault. Only a trial shows it."""
    listing: Annotated[bytes, Meta(max_length=limits.MANIFEST_BYTES)] = b""
    """The content for TOOLS_FILE."""
    result: Result | None = None
