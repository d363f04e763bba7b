"""Unpacks a zip or tar archive in memory, to the files of the folder that it holds."""

import bz2
import encodings.cp437  # noqa: F401  zipfile asks for it late, when a sealed cell cannot import.
import gzip
import io
import lzma
import re
import stat
import struct
import tarfile
import zipfile
import zlib
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial

from skillcell_protocol import limits
from skillcell_protocol.messages.package import Files, Observation
from skillcell_worker.failure import Unreadable

_COMPRESSIONS: dict[bytes, Callable[[io.BytesIO], io.BufferedIOBase]] = {
    b"\x1f\x8b": gzip.open,
    b"BZh": bz2.open,
    b"\xfd7zXZ\0": lzma.open,
}
_DAMAGE = (
    *(zipfile.BadZipFile, tarfile.TarError, lzma.LZMAError, zlib.error, struct.error),
    *(
        OSError,
        EOFError,
        ValueError,
        LookupError,
        OverflowError,
        NotImplementedError,
        RecursionError,
        MemoryError,
    ),
)
_ABSOLUTE = re.compile(r"/|[A-Za-z]:/")
_APPLE_DOUBLE = b"\0\x05\x16\x07"
_ENCRYPTED = 0x1
_UTF8_NAME = 0x800

_Member = tuple[str, int, Callable[[], bytes] | None]
"""A name, a size and what reads the content, which is None for a folder."""


def unpack(data: bytes) -> tuple[Files, Observation | None]:
    """Never raises for a bad archive."""
    try:
        is_zip = data.startswith((b"PK\x03\x04", b"PK\x05\x06"))
        members = _admitted(_zip(data) if is_zip else _tar(data))
        return _unwrapped({path: read() for path, read in members.items()}), None
    except Unreadable as error:
        return {}, error.observation
    except _DAMAGE:
        return {}, Observation("archive-damaged")


def _admitted(members: Iterator[_Member]) -> dict[str, Callable[[], bytes]]:
    """Judge every header before any member is read."""
    admitted = {}
    total = 0
    for count, (name, size, read) in enumerate(members, 1):
        if count > limits.ARCHIVE_MEMBERS:
            raise Unreadable("archive-members", limits.ARCHIVE_MEMBERS)
        if _ABSOLUTE.match(name) or "\0" in name or ".." in name.replace("\\", "/").split("/"):
            raise _refusal("archive-path", name)
        path = "/".join(part for part in name.split("/") if part not in ("", "."))
        if read is None or path.startswith("__MACOSX/"):
            continue
        if not path or size < 0:
            raise Unreadable("archive-damaged")
        if path in admitted:
            raise _refusal("archive-duplicate", name)
        total += size
        if total > limits.PACKAGE_BYTES:
            raise _too_large()
        admitted[path] = read
    return admitted


def _zip(data: bytes) -> Iterator[_Member]:
    # zipfile builds its whole directory at once. The margin is for archives stored inside this one.
    if data.count(b"PK\x01\x02") > 4 * limits.ARCHIVE_MEMBERS:
        raise Unreadable("archive-members", limits.ARCHIVE_MEMBERS)
    archive = zipfile.ZipFile(io.BytesIO(data))
    for member in archive.infolist():
        name = member.orig_filename.replace("\\", "/")
        if not member.flag_bits & _UTF8_NAME:
            with suppress(UnicodeError):  # macOS and Info-ZIP write UTF-8 without saying so.
                name = name.encode("cp437").decode()
        if stat.S_IFMT(member.external_attr >> 16) not in (0, stat.S_IFREG, stat.S_IFDIR):
            raise _refusal("archive-special", name)
        if member.flag_bits & _ENCRYPTED:
            raise _refusal("archive-encrypted", name)
        # zipfile puts no bound on what the other methods give.
        if member.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
            raise _refusal("archive-method", name)
        yield name, member.file_size, None if name.endswith("/") else partial(_inflated, archive, member)


def _inflated(archive: zipfile.ZipFile, member: zipfile.ZipInfo) -> bytes:
    with archive.open(member) as stream:
        return stream.read(member.file_size + 1)


def _tar(data: bytes) -> Iterator[_Member]:
    for magic, opened in _COMPRESSIONS.items():
        if data.startswith(magic) and data[257:262] != b"ustar":
            data = opened(io.BytesIO(data)).read(limits.BULK_BYTES + 1)
            break
    if len(data) > limits.BULK_BYTES:
        raise _too_large()
    with tarfile.open(fileobj=io.BytesIO(data), mode="r:", encoding="utf-8") as archive:
        for member in archive:
            if not (member.isfile() or member.isdir()) or member.issparse():
                raise _refusal("archive-special", member.name)
            span = slice(member.offset_data, member.offset_data + member.size)
            yield member.name, member.size, None if member.isdir() else memoryview(data)[span].tobytes
        # tarfile takes a damaged or missing header for the end of the archive.
        rest = data[archive.offset :]
        if len(rest) < tarfile.BLOCKSIZE or rest.strip(b"\0"):
            raise Unreadable("archive-damaged")


def _unwrapped(files: Files) -> Files:
    """Without what macOS adds when it packs, and without one folder that wraps all the rest."""
    files = {
        path: data
        for path, data in files.items()
        if not (path.rpartition("/")[2].startswith("._") and data.startswith(_APPLE_DOUBLE))
    }
    paths = [path for path in files if path != ".DS_Store"]
    folder = paths[0].partition("/")[0] + "/" if paths else "."
    # A folder such as `.claude-plugin` is a part of the package.
    if folder.startswith(".") or not all(path.startswith(folder) for path in paths):
        return files
    return {path.removeprefix(folder): files[path] for path in paths}


def _refusal(code: str, name: str) -> Unreadable:
    return Unreadable(code, file=name[: limits.PATH_BYTES + 1].encode(errors="replace").decode())


def _too_large() -> Unreadable:
    return Unreadable("archive-size", limits.PACKAGE_BYTES // limits.MIB)
