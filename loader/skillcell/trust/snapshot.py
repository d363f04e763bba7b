"""A package's bytes, read once and hashed. Every later step uses these bytes and never the disk."""

from hashlib import sha256

from msgspec import Struct

from skillcell_protocol.messages.package import Files

ARCHIVES = (".zip", ".skill", ".mcpb", ".dxt", ".tar", ".tgz", ".tar.gz", ".tar.bz2", ".tar.xz")
_FILES = (".py", ".json", ".yaml", ".yml", ".toml", ".md")


class Snapshot(Struct, frozen=True, gc=False):
    source: str
    """The absolute path that was read."""
    real_path: str
    """Where the descriptor that was read led, so a link swapped meanwhile cannot lend its standing.

    Empty if no one asked, as it matters only to a policy with trusted roots.
    """
    digest: str
    files: Files
    hashes: dict[str, str]
    signature: bytes | None

    @property
    def default_name(self) -> str:
        return default_name(self.source)


def default_name(source: str) -> str:
    """The name of a package that states none."""
    name = source.rpartition("/")[2]
    if "." not in name:
        return name
    suffix = next((each for each in (*ARCHIVES, *_FILES) if name.lower().endswith(each)), "")
    return name[: len(name) - len(suffix)]


def digest_of(hashes: dict[str, str]) -> str:
    """A path holds no NUL, so the framing is unambiguous."""
    listing = "".join([f"{path}\0{value}\0" for path, value in sorted(hashes.items())])
    return "sha256:" + sha256(listing.encode()).hexdigest()
