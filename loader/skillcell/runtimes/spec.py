"""What the lock records of a package's dependencies. It names no index, so any mirror rebuilds it."""

from msgspec import Struct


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
