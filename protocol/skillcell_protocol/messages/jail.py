"""What a jailed cell's supervisor is asked and what it answers.

Before its first request the host sends one byte, which carries the job's descriptor if it has one.
"""

from typing import Annotated, Literal

from msgspec import Meta

from skillcell_protocol import limits
from skillcell_protocol.messages.package import Shape

LEAST_ABI = 3
"""Below this, Landlock cannot stop a file from being truncated."""

# Every jail reads these. Not all of /usr: /usr/src and /usr/local/etc hold applications and their secrets.
SYSTEM_FOLDERS = [
    f"{prefix}/{folder}"
    for prefix in ("", "/usr", "/usr/local")
    for folder in ("bin", "sbin", "lib", "lib32", "lib64", "libexec", "share", "include")
]

Target = Annotated[str, Meta(max_length=limits.PATH_BYTES)]
Limit = Literal["deadline", "memory", "processes", "output", "scratch"]
Refusal = Literal["link", "absent", "unreadable", "version", "crowded", "full", "unwritable"]


class Job(Shape, frozen=True, kw_only=True):
    kind: Literal["script", "command", "server", "functions"]
    """A server has the descriptor as stdin and stdout, functions are called over it, and the rest read it."""
    argv: tuple[str, ...] = ()
    package: str
    """The private copy of the snapshot. The folder above it is the jail's too."""
    modules: tuple[str, ...] = ()
    """The names that the package's files could be imported under."""
    cwd: str | None = None
    env: dict[str, str] = {}
    stdin: bytes = b""
    read: tuple[str, ...] = ()
    write: tuple[str, ...] = ()
    folder: str | None = None
    """The package's own lasting folder. It is made if need be, and is bounded as the scratch folder is."""
    shallow: bool = False
    """Of each granted folder it may only read the files at the top. The folders in it may be tenants'."""
    network: tuple[str, ...] = ()
    runtime: str | None = None
    python: str | None = None
    site_packages: str | None = None
    node_modules: str | None = None
    seconds: float | None = None
    memory: int
    processes: int
    output: int
    scratch: int
    stream: bool = False
    """Answer as soon as there is output."""
    trace: bool = False
    """Note every path and program that is tried."""


class Attempt(Shape, frozen=True):
    """Something that a body tried. The body chose `target`, so it is untrusted text.

    Only a shallow job has something `withheld`, which its grants would allow.
    """

    kind: Literal["read", "write", "network", "program", "guarded", "violation", "withheld"]
    target: Target
    advisory: bool = False
    """It was inferred, or read from memory that the body could change meanwhile."""


class Progress(Shape, frozen=True):
    """All that has happened since the last reply."""

    stdout: bytes = b""
    stderr: bytes = b""
    attempts: Annotated[tuple[Attempt, ...], Meta(max_length=limits.ATTEMPTS)] = ()
    returncode: int | None = None
    """Set once every process has ended and all output is delivered."""
    limit: Limit | None = None
    refusal: tuple[Refusal, str] | None = None
    """Why nothing ran, and the path of the job's that is the cause."""
    created: Annotated[tuple[Target, ...], Meta(max_length=limits.NEW_GUARDED)] = ()
    """New files of the guarded kinds."""


class Support(Shape, frozen=True):
    abi: int
    """Landlock's version, or 0."""
    namespaces: bool
    problem: str | None = None
    """Why no jail can be built here."""
