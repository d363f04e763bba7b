"""What one run is given, out of what the operator granted."""

import os
from collections.abc import Iterable, Mapping

from msgspec.structs import replace

from skillcell.errors import ToolError, UntrustedManifestError
from skillcell.grants import Grants, within
from skillcell.places import StrPath, anchored
from skillcell.terminal import one_line
from skillcell_protocol.text import inert


def narrowed(grants: Grants, cwd: StrPath, name: str, starts_there: bool = True) -> tuple[Grants, str]:
    """The grants with each that holds `cwd` cut down to it, and the real `cwd`.

    A cell that does not start there needs no grant for it.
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
    if starts_there and not any(within(step, root) or within(root, step) for root in roots):
        raise UntrustedManifestError(
            f"{name} has no grant for the working folder {shown}. "
            "Approve it with --read or --write for that folder."
        )

    def cut(paths: Iterable[str]) -> list[str]:
        return [step if within(step, path) else path for path in paths]

    # A grant inside one that was cut, but outside `cwd`, belongs to another job.
    holders = [root for root in roots if within(step, root)]
    others = {root for root in roots if any(within(root, each) for each in holders)} - set(holders)
    others = {root for root in others if not within(root, step)}
    return replace(grants, read=cut(set(grants.read) - others), write=cut(set(grants.write) - others)), step


def variables(grants: Grants, given: Mapping[str, str] | None, name: str) -> dict[str, str]:
    """Check per-call values. The messages hold none of them."""
    for key, value in (given or {}).items():
        if key not in grants.env:
            shown = inert(str(key).partition("=")[0])
            raise UntrustedManifestError(f"{name} has no grant for {shown}. Approve it with --env {shown}.")
        if not isinstance(value, str) or "\0" in value:
            raise ToolError(f"The value of {key} must be a string with no NUL in it.")
    return dict(given or {})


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
