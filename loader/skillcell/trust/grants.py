"""What the operator lets a package reach."""

import re
from collections.abc import Sequence
from fnmatch import fnmatchcase
from typing import Any

from msgspec import Struct
from msgspec.structs import force_setattr, replace

from skillcell_protocol.rules.guarded import reaches

_ENDPOINT = re.compile(r"(\*|(\*\.)?[a-z0-9_][a-z0-9_.-]*|\[[0-9a-f:.]+\]):(\*|[0-9]{1,5})")
_VARIABLE = re.compile(r"[A-Za-z_][A-Za-z0-9_]*")


class Grants(Struct, frozen=True, kw_only=True, omit_defaults=True, forbid_unknown_fields=True):
    """Any grant moves a package's functions from a sealed cell to a jailed one."""

    read: Sequence[str] = ()
    write: Sequence[str] = ()
    network: Sequence[str] = ()
    """Each is `host:port`. The host may be `*` or start with `*.`, and the port may be `*`."""
    env: Sequence[str] = ()
    full_python: bool = False
    exec: bool = False
    """Lets `Skill.exec` run any command, under the other grants."""

    def __post_init__(self) -> None:
        for field in ("read", "write", "env"):
            force_setattr(self, field, strings(getattr(self, field)))
        force_setattr(self, "network", strings(entry.lower() for entry in strings(self.network)))
        for entry in self.network:
            match = _ENDPOINT.fullmatch(entry)
            if not match or (match[3] != "*" and not 0 < int(match[3]) < 65536):
                raise ValueError(f"the network grant {entry!a} is not HOST:PORT, such as example.com:443")
        for entry in self.env:
            if not _VARIABLE.fullmatch(entry):
                raise ValueError("an env grant is a variable's name, with no value")
        if not all(path and "\0" not in path for path in (*self.read, *self.write)):
            raise ValueError("a read or write grant is a path, and cannot be empty")

    def __bool__(self) -> bool:
        return bool(self.read or self.write or self.network or self.env or self.full_python or self.exec)

    def with_paths(self, change: Any) -> "Grants":
        if not (self.read or self.write):
            return self
        return replace(self, read=strings(map(change, self.read)), write=strings(map(change, self.write)))

    def covers(self, other: "Grants") -> bool:
        return (
            all(any(reaches(root, path, False) for root in (*self.read, *self.write)) for path in other.read)
            and all(any(reaches(root, path, True) for root in self.write) for path in other.write)
            and all(any(_admits(ours, theirs) for ours in self.network) for theirs in other.network)
            and set(other.env) <= set(self.env)
            and (self.exec or not other.exec)
            and (bool(self) or not other.full_python)
        )

    def flags(self) -> list[str]:
        """The arguments of `skillcell approve` that make these grants."""
        lists = ("read", "write", "network", "env")
        words = [word for field in lists for value in getattr(self, field) for word in (f"--{field}", value)]
        return words + ["--full-python"] * self.full_python + ["--exec"] * self.exec


def strings(values: Any) -> tuple[str, ...]:
    """Sorted and distinct. One string or path stands for itself, and not for its letters."""
    if isinstance(values, str) or hasattr(values, "__fspath__"):
        return (text_of(values),)
    return tuple(sorted(set(map(text_of, values)))) if values else ()


def text_of(path: Any) -> str:
    text = path.__fspath__() if hasattr(path, "__fspath__") else path
    if not isinstance(text, str):
        raise TypeError(f"expected a string or a path, not {type(path).__name__}")
    return text


def _admits(pattern: str, endpoint: str) -> bool:
    host = endpoint.rpartition(":")[0]
    # A grant of an address opens it even if it is private, which a wildcard never does.
    if (host.startswith("[") or host.replace(".", "").isdigit()) and not pattern.startswith(f"{host}:"):
        return False
    return fnmatchcase(endpoint, pattern.replace("[", "[[]"))
