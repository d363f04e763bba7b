"""Reading a snapshot from the disk."""

import os
import stat
from collections.abc import Callable
from hashlib import sha256
from typing import Protocol

from skillcell.base.errors import ManifestError
from skillcell.trust.snapshot import ARCHIVES, Snapshot, digest_of
from skillcell_protocol import limits
from skillcell_protocol.messages.package import Files
from skillcell_protocol.messages.servers import LAUNCH_FILE
from skillcell_protocol.messages.signatures import LEFT_OUT, SIGNATURE
from skillcell_protocol.rules.paths import within
from skillcell_protocol.rules.text import inert

MANIFESTS = frozenset({"skill.md", "skill.yaml", "skill.yml", "skill.json", "skill.toml", LAUNCH_FILE})
_WORTH_A_THREAD = 2 * limits.MIB

# Without O_NONBLOCK, a file that was swapped for a pipe would hang the host.
OPEN = os.O_RDONLY | os.O_NONBLOCK | os.O_NOCTTY
OPEN_ITSELF = OPEN | os.O_NOFOLLOW


class UnreadablePackage(ManifestError):
    def __init__(self, cause: str, file: str | None = None, rule: str = "manifest") -> None:
        self.cause = cause
        self.file = file and inert(file)
        self.rule = rule
        super().__init__(f"{self.file}: {cause}" if file else cause)


class System(Protocol):
    """How to check a file and then read that very file, which no portable call does."""

    def hold(self, name: str, folder: int) -> int: ...
    def path_to(self, descriptor: int) -> str: ...


def locate(source: str | os.PathLike[str]) -> str:
    """The absolute path of a package. The path of its manifest stands for its folder."""
    path = os.fspath(source)
    if ".." in path and ".." in path.split("/"):
        path = os.path.realpath(path)  # Text alone cannot say where `link/..` leads.
    elif path[:1] != "/" or path[-1] == "/" or "/." in path or "//" in path:
        path = os.path.abspath(path)
    folder, _, name = path.rpartition("/")
    return folder or "/" if name.lower() in MANIFESTS and os.path.isfile(path) else path


def take(
    source: str, system: System, unpack: Callable[[bytes], Files], find_real_path: bool = True
) -> Snapshot:
    """Read what `locate` found. `unpack` has a cell open an archive."""
    try:
        root = os.open(source, OPEN)
    except (OSError, ValueError) as error:
        raise UnreadablePackage(
            f"it cannot be opened ({getattr(error, 'strerror', 'not a path')}). Check the path."
        ) from None
    try:
        reader = _Reader(root, system)
        real_path = reader.real(root) if find_real_path else ""
        if stat.S_ISDIR(os.fstat(root).st_mode):
            reader.folder(root, "")
        else:
            reader.file(root, name := source.rpartition("/")[2])
            if name.lower().endswith(ARCHIVES):
                reader.members(unpack(reader.files.pop(name)))
    except OSError as error:
        raise UnreadablePackage(f"it cannot be read ({error.strerror}). Check its permissions.") from None
    finally:
        os.close(root)
    return of(source, reader.files, real_path)


def of(source: str, files: Files, real_path: str = "") -> Snapshot:
    files = dict(sorted(files.items()))
    signature = files.pop(SIGNATURE, None)
    if signature and len(signature) > limits.SIGNATURE_BYTES:
        cause = f"it is over {limits.SIGNATURE_BYTES // limits.MIB} MiB. Sign the package again."
        raise UnreadablePackage(cause, SIGNATURE, "limit")
    hashes = (
        _hashes(files) if sum(map(len, files.values())) < _WORTH_A_THREAD else _hashes_side_by_side(files)
    )
    return Snapshot(source, real_path, digest_of(hashes), files, hashes, signature)


def _hashes(files: Files) -> dict[str, str]:
    return {path: sha256(data).hexdigest() for path, data in files.items()}


def _hashes_side_by_side(files: Files) -> dict[str, str]:
    """hashlib lets go of the interpreter's lock, so a second core can take half: 17% of a 5 MB load."""
    from concurrent.futures import ThreadPoolExecutor

    items = list(files.items())
    try:
        with ThreadPoolExecutor(1) as helper:
            theirs = helper.submit(_hashes, dict(items[::2]))
            hashes = _hashes(dict(items[1::2])) | theirs.result()
    except RuntimeError:  # No thread can be started.
        return _hashes(files)
    return {path: hashes[path] for path in files}


class _Reader:
    __slots__ = ("entries", "files", "root", "size", "system")

    def __init__(self, root: int, system: System) -> None:
        self.system = system
        self.root = root
        self.files: Files = {}
        self.size = 0
        self.entries = 0

    def real(self, descriptor: int) -> str:
        return os.readlink(self.system.path_to(descriptor))

    def folder(self, descriptor: int, prefix: str) -> None:
        with os.scandir(descriptor) as entries:
            for entry in entries:
                if entry.name in LEFT_OUT:
                    continue
                path = prefix + entry.name
                self.admit(path)
                try:
                    child = self.open(entry, descriptor, path)
                    try:
                        if entry.is_dir():
                            self.folder(child, path + "/")
                        else:
                            self.file(child, path)
                    finally:
                        os.close(child)
                except OSError as error:
                    raise UnreadablePackage(
                        f"it cannot be read ({error.strerror}). Repair or remove it.", path
                    ) from None

    def open(self, entry: os.DirEntry[str], folder: int, path: str) -> int:
        if not entry.is_symlink():
            if not (entry.is_file() or entry.is_dir()):
                raise _special(path)
            return os.open(entry.name, OPEN_ITSELF, dir_fd=folder)
        # The target is held, then checked, then read through that hold, so it cannot be swapped.
        target = self.system.hold(entry.name, folder)
        try:
            real, root = self.real(target), self.real(self.root)
            if not within(real, root) or LEFT_OUT.intersection(real[len(root) :].split("/")):
                raise UnreadablePackage(
                    "it is a link that leaves the package. Put a copy in its place, or move it out.", path
                )
            if within(self.real(folder), real):
                raise UnreadablePackage("it is a link to a folder that holds it. Remove it.", path)
            if stat.S_IFMT(os.fstat(target).st_mode) not in (stat.S_IFREG, stat.S_IFDIR):
                raise _special(path)
            return os.open(self.system.path_to(target), OPEN)
        finally:
            os.close(target)

    def file(self, descriptor: int, path: str) -> None:
        status = os.fstat(descriptor)
        if not stat.S_ISREG(status.st_mode):
            raise _special(path)
        self.weigh(path, status.st_size)
        data = self.files[path] = os.read(descriptor, status.st_size + 1)
        if len(data) != status.st_size:
            raise UnreadablePackage("it changed while it was being read. Try again.", path)

    def members(self, files: Files) -> None:
        """Take in what a cell says that an archive holds."""
        self.size = 0
        folders: set[str] = set()
        for path, data in files.items():
            parts = path.split("/", limits.PATH_BYTES)
            if "\0" in path or {"", ".", ".."}.intersection(parts):
                raise UnreadablePackage(
                    "the archive holds a path that leaves it. Pack it again.", path, "archive"
                )
            if LEFT_OUT.isdisjoint(parts):
                self.admit(path)
                self.weigh(path, len(data))
                if any(len(part.encode()) > limits.FILE_NAME_BYTES for part in parts):
                    cause = f"its name is over {limits.FILE_NAME_BYTES} bytes. Shorten it."
                    raise UnreadablePackage(cause, path, "limit")
                folder = path
                while (folder := folder.rpartition("/")[0]) and folder not in folders:
                    if folder in files:
                        raise UnreadablePackage("its folder is also a file. Pack it again.", path, "archive")
                    folders.add(folder)
                    self.admit(folder)
                self.files[path] = data

    def admit(self, path: str) -> None:
        self.entries += 1
        if self.entries > limits.PACKAGE_FILES:
            cause = (
                f"it has more than {limits.PACKAGE_FILES} files and folders. Name one package's own folder."
            )
            raise UnreadablePackage(cause, rule="limit")
        if len(path) > limits.PATH_BYTES or path.count("/") >= limits.PATH_DEPTH:
            cause = (
                f"its path is over {limits.PATH_BYTES} characters or {limits.PATH_DEPTH} levels. Shorten it."
            )
            raise UnreadablePackage(cause, path, "limit")

    def weigh(self, path: str, size: int) -> None:
        self.size += size
        if self.size > limits.PACKAGE_BYTES:
            cause = (
                f"it takes the package past {limits.PACKAGE_BYTES // limits.MIB} MiB. Move large files out."
            )
            raise UnreadablePackage(cause, path, "limit")
        try:
            path.encode()
        except UnicodeEncodeError:
            raise UnreadablePackage("its name is not UTF-8. Rename it.", path) from None


def _special(path: str) -> UnreadablePackage:
    return UnreadablePackage("it is neither a file nor a folder. Remove it.", path)
