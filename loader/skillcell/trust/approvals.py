"""What the operator approved, as the lock records it.

A runtime's pins name no index, so any mirror rebuilds it.
"""

from functools import cached_property
from typing import Annotated

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from skillcell.trust.grants import Grants

Digest = Annotated[str, msgspec.Meta(min_length=71, max_length=71)]
NO_GRANTS = Grants()


class _Record(Struct, frozen=True, forbid_unknown_fields=True, omit_defaults=True):
    pass


class Wheel(_Record, frozen=True):
    requirement: str
    """`name==version`, then `; marker` where only some Pythons need it."""
    hashes: tuple[str, ...]
    """`sha256:HEX` of each wheel that a Linux machine may pick."""


class NodePackage(_Record, frozen=True):
    path: str
    """Where npm puts it, such as `node_modules/zod`."""
    name: str
    version: str
    integrity: str
    bin: dict[str, str] = {}
    """Its commands, each with its file."""
    os: tuple[str, ...] = ()
    cpu: tuple[str, ...] = ()
    libc: tuple[str, ...] = ()
    optional: bool = False


class RuntimeSpec(_Record, frozen=True):
    """Either pinned packages or the `path` of a prebuilt environment."""

    requirements: tuple[str, ...] = ()
    """What was asked of Python's index. `wheels` is the answer, and all that gets installed."""
    wheels: tuple[Wheel, ...] = ()
    npm: tuple[str, ...] = ()
    """What was asked of npm. `node_packages` is the answer."""
    node_packages: tuple[NodePackage, ...] = ()
    path: str | None = None


class Approval(msgspec.Struct, frozen=True, gc=False, omit_defaults=True, forbid_unknown_fields=True):
    name: str
    source: str
    """Absolute here. In the file it is relative to the lock's folder."""
    digest: Digest
    files: dict[str, str]
    """The SHA-256 of each file."""
    tools: tuple[str, ...] = ()
    requires: tuple[str, ...] = ()
    capabilities: tuple[str, ...] = ()
    """For the reader of a diff. Nothing is decided by them."""
    grants: Grants = NO_GRANTS
    runtime: RuntimeSpec | None = None
    alias: str | None = None
    """The name that the operator chose."""
    prefix: str = ""
    allow_tools: tuple[str, ...] = ()
    prefer_keys: tuple[str, ...] = ()
    withhold_text: bool = False
    retired: tuple[str, ...] = ()
    """Earlier digests. No signature brings them back."""

    @property
    def jailed(self) -> bool:
        return self.runtime is not None or (self.grants is not NO_GRANTS and bool(self.grants))


class Approvals:
    """One reading of the lock. It never changes."""

    def __init__(self, packages: list[Approval], revoked: dict[str, str]) -> None:
        self.by_name = {approval.name: approval for approval in packages}
        self.by_source = {approval.source: approval for approval in packages}
        self.by_digest = {approval.digest: approval for approval in reversed(packages)}
        self.revoked = revoked
        """The name that each revoked digest had."""

    @cached_property
    def retired(self) -> frozenset[str]:
        return frozenset(digest for approval in self.by_name.values() for digest in approval.retired)

    @cached_property
    def last_parts(self) -> frozenset[str]:
        return frozenset(source.rpartition("/")[2] for source in self.by_source)

    def adding(self, approval: Approval) -> "Approvals":
        """With `approval` in place of whatever had its name or its source."""
        olds = {
            old.name: old
            for old in (self.by_name.get(approval.name), self.by_source.get(approval.source))
            if old
        }
        retired = {digest for old in olds.values() for digest in (old.digest, *old.retired)} - {
            approval.digest
        }
        kept = [each for name, each in self.by_name.items() if name not in olds]
        revoked = {digest: name for digest, name in self.revoked.items() if digest != approval.digest}
        return Approvals([*kept, replace(approval, retired=tuple(sorted(retired)))], revoked)

    def revoking(self, name: str, digests: list[str]) -> "Approvals":
        kept = [each for each in self.by_name.values() if each.name != name]
        shared = {each.digest for each in kept}
        return Approvals(kept, self.revoked | dict.fromkeys(set(digests) - shared, name))
