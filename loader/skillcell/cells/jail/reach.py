"""What one run is given, out of what the operator granted."""

import os
from collections.abc import Iterable, Mapping
from typing import NamedTuple

from msgspec.structs import replace

from skillcell.base.errors import ToolError, UntrustedManifestError
from skillcell.base.places import StrPath, anchored
from skillcell.base.terminal import one_line
from skillcell.trust.grants import Grants
from skillcell_protocol.rules.guarded import reaches
from skillcell_protocol.rules.paths import within
from skillcell_protocol.rules.text import inert


class Start(NamedTuple):
    grants: Grants
    start: str | None
    """Where the cell starts. None is its scratch folder."""
    own_folder: str | None = None


def lasting(grants: Grants, cwd: str | None, own_folder: str | None, name: str) -> Start:
    """A start where what the cell writes is kept: the tenant's folder, a write grant, or else its own."""
    if cwd is not None and (grants.read or grants.write):
        return narrowed(grants, cwd, name, may_hold_grant=False)
    if first := next(filter(os.path.isdir, grants.write), None):
        return Start(grants, first)
    return Start(grants, own_folder, own_folder)


def narrowed(grants: Grants, cwd: StrPath, name: str, may_hold_grant: bool = True) -> Start:
    """The grants with each that holds `cwd` cut down to it, and the real `cwd`.

    A `cwd` above a grant narrows nothing, so it cannot stand for a tenant.
    """
    given = anchored(cwd)
    shown = one_line(given)
    if not os.path.isdir(given):
        raise ToolError(f"The working folder {shown} does not exist. Make it first.")
    roots = (*grants.read, *grants.write)
    step = "/"
    for part in given.split("/"):
        # A link inside a grant may be an earlier run's work, and lead to another tenant's folder.
        if os.path.islink(os.path.join(step, part)) and any(within(step, root) for root in roots):
            raise UntrustedManifestError(
                f"The working folder {shown} passes through a link. Give its real path."
            )
        step = os.path.realpath(os.path.join(step, part))
    if not any(within(step, root) or (may_hold_grant and within(root, step)) for root in roots):
        raise UntrustedManifestError(
            f"{name} has no grant for the working folder {shown}. "
            "Approve it with --read or --write for that folder."
        )

    # To narrow a grant to a guarded folder would be to grant that by name.
    def cut(paths: Iterable[str], write: bool) -> list[str]:
        kept = (path for path in paths if not within(step, path) or reaches(path, f"{step}/", write))
        return [step if within(step, path) else path for path in kept]

    # A grant inside one that was cut, but outside `cwd`, belongs to another job.
    holders = [root for root in roots if within(step, root)]
    others = {root for root in roots if any(within(root, each) for each in holders)} - set(holders)
    others = {root for root in others if not within(root, step)}
    write = cut(set(grants.write) - others, write=True)
    read = set(cut(set(roots) - others, write=False)) - set(write)
    return Start(replace(grants, read=list(read), write=write), step)


def variables(grants: Grants, given: Mapping[str, str] | None, name: str) -> dict[str, str]:
    """A cell's granted variables: the given ones alone, or else the host's. No message holds a value."""
    if given is None:
        return {key: os.environ[key] for key in grants.env if key in os.environ}
    for key, value in given.items():
        if key not in grants.env:
            shown = inert(str(key).partition("=")[0])
            raise UntrustedManifestError(f"{name} has no grant for {shown}. Approve it with --env {shown}.")
        if not isinstance(value, str) or "\0" in value:
            raise ToolError(f"The value of {key} must be a string with no NUL in it.")
    return dict(given)


def words(values: Iterable[StrPath]) -> tuple[str, ...]:
    problem = ToolError("Arguments are a list of strings or paths, with no NUL or half a surrogate pair.")
    if isinstance(values, str | bytes):
        raise problem
    try:
        result = tuple(os.fsdecode(os.fsencode(value)) for value in values)
    except (TypeError, UnicodeError):
        raise problem from None
    if any("\0" in word for word in result):
        raise problem
    return result
