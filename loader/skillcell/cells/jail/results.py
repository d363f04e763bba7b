"""What a run in a jail comes to, and what the operator is told of it."""

import os
from collections.abc import Iterable
from contextlib import suppress

from msgspec import Struct

from skillcell.trust.grants import Grants
from skillcell_protocol.messages.jail import Attempt
from skillcell_protocol.rules.guarded import closing


class Completed(Struct, frozen=True):
    returncode: int
    """Minus the signal's number, if one ended it."""
    stdout: str
    stderr: str
    attempts: tuple[Attempt, ...] = ()
    """What the walls stopped. The script chose these paths and hosts, so they are untrusted text."""
    created: tuple[str, ...] = ()
    """The guarded files that it made, such as a new `.mcp.json`. Other programs may obey them."""

    @property
    def missing(self) -> Grants:
        """The grants that would have allowed it."""
        return grants_for(self.attempts)


def is_guarded(path: str, write: bool) -> bool:
    """Only the operator may think of granting such a path, so it is never suggested."""
    path = os.path.abspath(os.path.expanduser(path) if path.startswith("~/") else path)
    return bool(closing(path + "/" * os.path.isdir(path), write))


def grants_for(attempts: Iterable[Attempt]) -> Grants:
    wanted: dict[str, list[str]] = {"read": [], "write": [], "network": [], "env": []}
    for attempt in attempts:
        kind, target = attempt.kind, attempt.target
        if kind == "network":
            with suppress(ValueError):
                wanted[kind] += Grants(network=[target]).network
        elif kind in wanted and "\0" not in target and not is_guarded(target, kind == "write"):
            if target.startswith("~/"):
                wanted["env"].append("HOME")
                target = os.path.expanduser(target)
            # Making, removing or replacing a file takes the right to its folder.
            if kind == "write" and not os.path.isdir(target):
                target = os.path.dirname(target)
                while not os.path.isdir(target) and os.path.isabs(target):
                    target = os.path.dirname(target)
            if os.path.isabs(target) and target != "/":
                wanted[kind].append(target)
    return Grants(read=wanted["read"], write=wanted["write"], network=wanted["network"], env=wanted["env"])
