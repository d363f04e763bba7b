"""The closed grammar of a requirement: PEP 508 without URLs, or `npm:NAME@RANGE`.

No path or installer option fits it.
"""

import re
from typing import Annotated

from msgspec import Meta

from skillcell_protocol import limits
from skillcell_protocol.messages.package import Identifier, Observation, Shape

_NAME = r"[A-Za-z0-9](?:[A-Za-z0-9._-]{0,62}[A-Za-z0-9])?"
_VERSION = r"(?:[<>]=?|[=!~]=) *v?[0-9][A-Za-z0-9.!+*_-]{0,39}"
_VERSIONS = rf"{_VERSION}(?: *, *{_VERSION})*(?: *,)?"
_OPERAND = (
    r"(?:python_(?:full_)?version|os_name|sys_platform|implementation_(?:name|version)"
    r"|platform_(?:machine|python_implementation|release|system|version)"
    r"""|'[\w.*+-]{0,32}'|"[\w.*+-]{0,32}")"""
)
_TEST = rf"[( ]*+{_OPERAND} *(?:[<>]=?|[=!~]=|in|not +in) *{_OPERAND}[) ]*+"
# Kept as text and compiled on first use, since most loads meet no requirement.
_REQUIREMENT = (
    rf"(?P<name>{_NAME}) *+(?:\[ *{_NAME}(?: *, *{_NAME})* *\])? *+"
    rf"(?:{_VERSIONS}|\( *{_VERSIONS} *\))? *+(?:;{_TEST}(?:(?:and|or){_TEST})*)?"
)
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
    if len(requirement) > limits.REQUIREMENT_LENGTH:
        return None
    match = re.fullmatch(_REQUIREMENT, requirement, re.ASCII)
    if match is None or match["name"].lower().endswith(_FILE):  # Installers take these for paths.
        return None
    return re.sub(r"[-_.]+", "-", match["name"]).lower()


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
