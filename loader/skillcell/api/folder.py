"""A host's own way into a folder that packages write to."""

import builtins
import errno
import os
import shutil
import stat
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress

from skillcell.base.errors import FolderError
from skillcell.base.places import StrPath
from skillcell.base.terminal import one_line
from skillcell_protocol.rules.paths import MOST_LINKS, within


class Folder:
    """Reads and changes what is in one folder. It never leaves the folder, and never waits on a pipe.

    A path starts from the folder, or is absolute and lies in it. A link is followed if it stays inside.
    """

    def __init__(self, path: StrPath) -> None:
        self._spelled = os.path.abspath(path)
        self.path = os.path.realpath(path)

    def __fspath__(self) -> str:
        return self.path

    def __repr__(self) -> str:
        return f"Folder({self.path!r})"

    def read(self, path: StrPath) -> bytes:
        with self._entry(path) as (folder, name):
            self._require_file(path, os.lstat(name, dir_fd=folder).st_mode)
            flags = os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK | os.O_NOCTTY
            with open(os.open(name, flags, dir_fd=folder), "rb") as file:
                self._require_file(path, os.fstat(file.fileno()).st_mode)  # It may have been swapped.
                return file.read()

    def write(self, path: StrPath, data: bytes | str) -> None:
        """Replace a file whole or not at all, and make the folders above it. Text is saved as UTF-8."""
        content = data.encode() if isinstance(data, str) else data
        with self._entry(path, make=True) as (folder, name):
            mode = None
            with suppress(FileNotFoundError):
                self._require_file(path, mode := os.lstat(name, dir_fd=folder).st_mode)
            draft = f".{os.urandom(8).hex()}.new"
            try:
                flags = os.O_WRONLY | os.O_CREAT | os.O_EXCL
                with open(os.open(draft, flags, 0o666, dir_fd=folder), "wb") as file:
                    if mode is not None:
                        os.fchmod(file.fileno(), mode & 0o777)
                    file.write(content)
                os.rename(draft, name, src_dir_fd=folder, dst_dir_fd=folder)
            except BaseException:
                with suppress(OSError):
                    os.unlink(draft, dir_fd=folder)
                raise

    def list(self, path: StrPath = ".") -> builtins.list[str]:
        """The names in a folder, sorted. A package may have chosen them."""
        with self._entry(path) as (folder, name):
            descriptor = os.open(name, os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW, dir_fd=folder)
            try:
                return sorted(os.listdir(descriptor))
            finally:
                os.close(descriptor)

    def remove(self, path: StrPath) -> None:
        """Remove a file, a link itself, or a folder with all that it holds."""
        with self._entry(path, follow=False) as (folder, name):
            if name == ".":
                raise self._error(path, "ends in no name. Name what to remove")
            if not stat.S_ISDIR(os.lstat(name, dir_fd=folder).st_mode):
                os.unlink(name, dir_fd=folder)
                return
            try:
                shutil.rmtree(name, dir_fd=folder)
            except RecursionError:
                raise self._error(path, "is nested too deep. Remove its inner folders first") from None

    @contextmanager
    def _entry(self, path: StrPath, follow: bool = True, make: bool = False) -> Iterator[tuple[int, str]]:
        """An open folder and a name in it. The kernel follows no link and no `..` on the way."""
        try:
            with ExitStack() as stack:
                yield self._walk(path, follow, make, stack)
        except OSError as error:
            if not isinstance(error, FolderError):
                error.filename = os.path.join(self.path, path)
            raise

    def _walk(self, path: StrPath, follow: bool, make: bool, stack: ExitStack) -> tuple[int, str]:
        trail = [os.open(self.path, os.O_RDONLY | os.O_DIRECTORY)]
        stack.callback(os.close, trail[0])
        rest, links = self._parts(os.fspath(path), path), 0
        while rest:
            if (name := rest.pop()) == "..":
                trail.pop()
                if not trail:
                    raise self._outside(path)
            elif (rest or follow) and (target := _target(name, trail[-1])) is not None:
                if (links := links + 1) > MOST_LINKS:
                    raise OSError(errno.ELOOP, os.strerror(errno.ELOOP))
                rest += self._parts(target, path)
                del trail[1 if target.startswith("/") else len(trail) :]
            elif not rest:
                return trail[-1], name
            else:
                if make and ".." not in rest:
                    with suppress(FileExistsError):
                        os.mkdir(name, dir_fd=trail[-1])
                trail.append(os.open(name, os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW, dir_fd=trail[-1]))
                stack.callback(os.close, trail[-1])
        return trail[-1], "."

    def _parts(self, text: str, asked: StrPath) -> builtins.list[str]:
        """Last first."""
        if "\0" in text:
            raise self._error(asked, "has a NUL in it. Give a file's path")
        if text.startswith("/"):
            if not (root := next((each for each in (self.path, self._spelled) if within(text, each)), None)):
                raise self._outside(asked)
            text = text[len(root) :]
        return [part for part in reversed(text.split("/")) if part not in ("", ".")]

    def _require_file(self, path: StrPath, mode: int) -> None:
        if stat.S_ISDIR(mode):
            raise OSError(errno.EISDIR, os.strerror(errno.EISDIR))
        if not stat.S_ISREG(mode):
            raise self._error(path, "is a pipe, a socket or a device. Remove it")

    def _outside(self, path: StrPath) -> FolderError:
        return self._error(path, "leads out of the folder. Give a path inside it, or remove the link")

    def _error(self, path: StrPath, cause: str) -> FolderError:
        return FolderError(f"{one_line(os.fspath(path))} in {one_line(self.path)} {cause}.")


def _target(name: str, folder: int) -> str | None:
    try:
        return os.readlink(name, dir_fd=folder)
    except OSError:
        return None
