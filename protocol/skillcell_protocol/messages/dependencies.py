"""The closed grammar of a requirement: PEP 508 without URLs, or `npm:NAME@RANGE`.

No path or installer option fits it.
"""

import re
from typing import Annotated

from msgspec import Meta

from skillcell_protocol import limits
from skillcell_protocol.messages.package import Identifier, Observation, Shape

# A requirement becomes a line of an installer's file, so it holds no option, comment or free text.
_PLAIN = r"""(?:[\w .,;()\[\]<>=!~*+]|(?<=[\w.-])-|'[\w.*+-]{0,32}'|"[\w.*+-]{0,32}")+"""
_FILE = (".whl", ".zip", ".tar", ".tgz", ".tbz", ".txz", ".tlz", ".gz", ".bz2", ".xz", ".lz", ".lzma", ".zst")

NPM = "npm:"
NPM_NAME = r"(?:@[A-Za-z0-9][\w.-]*/)?\w[\w.-]*"
# npm takes anything with a slash, a colon or an archive's suffix for a location.
_NPM_REQUEST = rf"({NPM_NAME})(?:@([\w^~<>=*][\w.^~<>=*|+ -]*))?"


def npm_request(request: str) -> tuple[str, str] | None:
    """The name and the version, range or tag in `NAME[@RANGE]`, or None if it is outside the grammar."""
    if len(request) > limits.REQUIREMENT_LENGTH or request.lower().endswith((".tgz", ".tar", ".gz")):
        return None
    match = re.fullmatch(_NPM_REQUEST, request, re.ASCII)
    return (match[1], match[2] or "latest") if match else None


def is_requirement(text: str) -> bool:
    return bool(npm_request(text.removeprefix(NPM)) if text.startswith(NPM) else project(text))


def project(requirement: str) -> str | None:
    """The normalised name that a requirement asks for, or None if it is outside the grammar."""
    # Imported on use, since most loads meet no requirement.
    from packaging.requirements import InvalidRequirement, Requirement
    from packaging.utils import canonicalize_name

    if len(requirement) > limits.REQUIREMENT_LENGTH or not re.fullmatch(_PLAIN, requirement, re.ASCII):
        return None
    try:
        name = Requirement(requirement).name
    except (InvalidRequirement, RecursionError):
        return None
    is_file = name.lower().endswith(_FILE)  # Installers take these for paths.
    return None if is_file or len(name) > limits.IDENTIFIER_LENGTH else canonicalize_name(name)


class Dependencies(Shape, frozen=True):
    """The reply to `dependencies`."""

    requirements: Annotated[tuple[str, ...], Meta(max_length=limits.REQUIREMENTS)] = ()
    observations: Annotated[tuple[Observation, ...], Meta(max_length=limits.FINDINGS)] = ()
    imports: Annotated[tuple[Identifier, ...], Meta(max_length=limits.REQUIREMENTS)] = ()
    """The top-level modules that its code imports from outside itself and the standard library."""
    programs: Annotated[tuple[Identifier, ...], Meta(max_length=limits.REQUIREMENTS)] = ()

    def __post_init__(self) -> None:
        if not all(map(is_requirement, self.requirements)):
            raise ValueError("a requirement outside the grammar")
