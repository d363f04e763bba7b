"""What the readers of each language yield, and the patterns that they share."""

import re
from collections.abc import Iterator
from typing import Literal, NamedTuple

Kind = Literal["download-and-execute", "host", "env", "write", "program", "import"]
UNKNOWN = "unknown"
"""The value of a fact whose subject is only known when the code runs."""

HOST = r"[A-Za-z0-9][A-Za-z0-9.-]{0,252}+"
_URL = re.compile(rf"://(?:[^\s/@'\"]{{1,128}}+@)?({HOST})(?![_${{<])(?::(\d{{1,5}})|(:))?")
_SCHEME = re.compile(r"[a-z][a-z0-9]{0,11}\Z")
_ADDRESS = re.compile(r"localhost|\d+\.\d+\.\d+\.\d+|(?:[a-z0-9-]++\.)+[a-z][a-z0-9-]+")
_PORTS = {"http": 80, "https": 443, "ws": 80, "wss": 443, "ftp": 21, "ssh": 22, "sftp": 22, "git": 9418}
# XML and JSON name their vocabularies by addresses that nothing fetches.
_NAMESPACES = re.compile(
    r"www\.w3\.org|purl\.org|json-schema\.org|ns\.adobe\.com|(?:schemas\.)?openxmlformats\.org|schemas\.microsoft\.com"
)
_PROGRAM = re.compile(r"[A-Za-z0-9_][\w.+-]{0,63}", re.ASCII)
_LITERAL_PATH = re.compile(r"(?!\.\.\.)[\w./~-]{1,255}", re.ASCII)
_STREAMS = ("/dev/null", "/dev/std", "/dev/fd/", "/dev/tty", "/dev/tcp/", "/dev/udp/")


class Fact(NamedTuple):
    kind: Kind
    value: str
    at: int


def host(name: str, port: int | str | None, at: int) -> Iterator[Fact]:
    name = name.lower().rstrip(".")
    if _ADDRESS.fullmatch(name) and not _NAMESPACES.fullmatch(name):
        yield Fact("host", f"{name}:{int(port)}" if port and 0 < int(port) < 65536 else name, at)


def urls(code: str) -> Iterator[Fact]:
    for match in _URL.finditer(code):
        if scheme := _SCHEME.search(code, max(match.start() - 12, 0), match.start()):
            port = match[2] or (None if match[3] else _PORTS.get(scheme[0]))
            yield from host(match[1], port, match.start())


def download(code: str, at: int) -> Fact:
    """Names the first host in `code` as where the download is from."""
    return Fact("download-and-execute", next((each.value for each in urls(code)), UNKNOWN), at)


def program(word: str, at: int) -> Iterator[Fact]:
    name = word.rpartition("/")[2]
    if _PROGRAM.fullmatch(name) and not (name.isdigit() or name.isupper() and len(name) > 1 or "://" in word):
        yield Fact("program", name, at)


def write(path: str | None, at: int) -> Iterator[Fact]:
    if path != "-" and not (path or "").startswith(_STREAMS):
        yield Fact("write", path if path and _LITERAL_PATH.fullmatch(path) else UNKNOWN, at)


def blank(match: re.Match[str]) -> str:
    """For `sub`: keeps group 1 if it matched, and otherwise only the match's length and lines."""
    return match[1] or "\n".join(" " * len(line) for line in match[0].split("\n"))
