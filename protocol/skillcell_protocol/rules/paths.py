"""How a path resolves. The caller supplies the one look at the disk."""

import posixpath
from collections.abc import Callable

MOST_LINKS = 40
"""As many as the kernel follows in one path."""


def within(path: str, root: str) -> bool:
    """Whether one real path is another, or lies under it."""
    return path == root or path.startswith(root.rstrip("/") + "/")


def overlaps(one: str, other: str) -> bool:
    """Whether either real path is the other, or lies under it."""
    return within(one, other) or within(other, one)


def links_along(path: str, readlink: Callable[[str], str]) -> list[tuple[str, str]]:
    """Each link that resolving an absolute path follows, with its target."""
    return resolve(path, readlink)[1]


def resolve(path: str, readlink: Callable[[str], str]) -> tuple[str | None, list[tuple[str, str]]]:
    """The real path, or None past the kernel's limit of links, and `links_along`."""
    links: list[tuple[str, str]] = []
    here, rest = "/", path.split("/")[::-1]
    while rest:
        step = posixpath.normpath(posixpath.join(here, rest.pop()))
        try:
            target = readlink(step)
        except OSError:
            here = step
            continue
        if len(links) == MOST_LINKS:
            return None, links
        links.append((step, target))
        here = "/" if target.startswith("/") else here
        rest += target.split("/")[::-1]
    return here, links
