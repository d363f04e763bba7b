"""What the checks are given."""

from collections.abc import Collection
from typing import Literal

from msgspec import Struct

from skillcell_protocol.messages.package import Context

Place = Literal["prompt", "body", "identifier"]


class Passage(Struct, frozen=True, gc=False):
    text: str
    file: str
    line: int
    """Where the text starts."""
    place: Place
    """`prompt` is always in a model's prompt; `body` is instructions and files, read on demand."""
    tool: str | None = None
    defines: bool = False
    """It is the name that the package gives to itself, to one of its tools or to that tool's file."""


class Scope(Struct, frozen=True, gc=False):
    package: str
    """The exposed name, without `untrusted__`."""
    own: Collection[str]
    """The tools that the package defines or provides."""
    declared: Collection[str]
    context: Context
