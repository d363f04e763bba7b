"""The operator's standing choices, from code or from `policy.toml`."""

from collections.abc import Sequence

import msgspec
from msgspec.structs import force_setattr

from skillcell.trust.grants import Grants, strings, text_of

_NUMBERS = ("timeout", "memory_mb", "processes", "output_mb", "scratch_mb", "max_cells")
LARGEST = 2_000_000  # In seconds, about the longest that poll() can wait.


class TrustedKey(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """A signer, and how far its signature counts as an approval."""

    key: str
    """The path of a PEM public key or root certificate."""
    packages: Sequence[str] = ()
    """The package names that it may sign. `*` is a wildcard."""
    tools: Sequence[str] = ()
    """The outside tools that those packages may name."""
    grants: Grants = Grants()
    """The most that those packages may ask for."""

    def __post_init__(self) -> None:
        force_setattr(self, "key", text_of(self.key))
        if not self.key:
            raise ValueError("a key is the path of a PEM file, and cannot be empty")
        force_setattr(self, "packages", strings(self.packages))
        force_setattr(self, "tools", strings(self.tools))


class Policy(msgspec.Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    host_tools: Sequence[str] = ()
    """The host's own tools. No package may take these names, nor mention one undeclared."""
    allow_tools: Sequence[str] = ()
    """Outside tools that any package may mention."""
    trusted_roots: Sequence[str] = ()
    """Folders whose approved packages keep their own tool names and unfenced text."""
    keys: Sequence[TrustedKey] = ()
    strict: bool = False
    """Also refuse imperative and second-person text."""
    timeout: float = 30.0
    """Seconds for a call or a run, the wait for its turn included."""
    memory_mb: int = 512
    processes: int = 64
    """In one jailed cell."""
    output_mb: int = 16
    """From one run."""
    scratch_mb: int = 512
    max_cells: int = 256
    """Live cells of loaded skills. The limit on descriptors may lower it."""
    spares: int = 6
    """Ready cells of each role."""
    file: str | None = None
    """Where it was loaded from, which no grant may reach."""

    def __post_init__(self) -> None:
        for field in ("host_tools", "allow_tools", "trusted_roots"):
            force_setattr(self, field, strings(getattr(self, field)))
        force_setattr(self, "keys", tuple(self.keys))
        for field in _NUMBERS:
            if not 0 < getattr(self, field) <= LARGEST:
                raise ValueError(f"{field} must be above 0 and at most {LARGEST}")
        if not 0 <= self.spares <= 64:
            raise ValueError("spares must be from 0 to 64")
        if "" in self.trusted_roots:
            raise ValueError("a trusted root cannot be empty")
