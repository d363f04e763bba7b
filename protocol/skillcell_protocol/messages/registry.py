"""What a cell makes of a registry's `/.well-known/agent-skills/index.json`. Descriptions stay behind."""

from typing import Annotated, Literal

from msgspec import Meta

from skillcell_protocol import limits
from skillcell_protocol.messages.package import Shape


class Entry(Shape, frozen=True):
    name: Annotated[str, Meta(max_length=limits.IDENTIFIER_LENGTH, pattern=r"\A[a-z0-9]+(-[a-z0-9]+)*\Z")]
    type: Literal["skill-md", "archive"]
    url: Annotated[str, Meta(min_length=1, max_length=limits.URL_LENGTH)]
    digest: Annotated[str, Meta(pattern=r"\Asha256:[0-9a-fA-F]{64}\Z")]


class Index(Shape, frozen=True):
    """The reply to `index`."""

    entries: Annotated[tuple[Entry, ...], Meta(max_length=limits.INDEX_ENTRIES)] = ()
    skipped: Annotated[int, Meta(ge=0, le=limits.INDEX_ENTRIES)] = 0
    """How many entries are malformed, of an unknown type, or share a name with a different one."""
    fault: Literal["json", "schema", "legacy", "size"] | None = None
