"""A server as the operator gave it, before anything is installed."""

import os
import re
from collections.abc import Iterable

from msgspec import Struct

from skillcell.base.errors import ManifestError
from skillcell_protocol.messages.package import Files


class Unaddable(ManifestError):
    """The message quotes no argument and no variable's value, since either may be a secret."""


class Plan(Struct):
    name: str
    command: list[str]
    env: dict[str, str] = {}
    """Written into the package."""
    variables: set[str] = set()
    """The variables that it needs a grant for. Their values are written nowhere."""
    paths: list[str] = []
    """The files and folders that the operator pointed it at."""
    files: Files = {}
    requirements: list[str] = []
    notes: list[str] = []
    """What the operator should be told."""


def variable_for(*parts: str) -> str:
    return re.sub(r"[^A-Z0-9]+", "_", "_".join(parts).upper()).strip("_").lstrip("0123456789")


def absolutized(word: str) -> str:
    """With a path such as `.` or `--root=~/x` made absolute, since a server starts in its own package."""
    flag, value = _split(word)
    if value.partition("/")[0] in (".", "..", "~"):
        return flag + os.path.abspath(os.path.expanduser(value))
    return word


def existing_paths(words: Iterable[str]) -> list[str]:
    values = (_split(word)[1] for word in words)
    return [value for value in values if value.startswith("/") and os.path.exists(value)]


def _split(word: str) -> tuple[str, str]:
    end = word.find("=") + 1 if word.startswith("-") else 0
    return word[:end], word[end:]
