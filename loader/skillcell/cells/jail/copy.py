"""The private copy of a snapshot that jails run from. No grant reaches it, and a jail only reads it."""

import os
import shutil

from skillcell.base.errors import StateError
from skillcell.trust.snapshot import Snapshot
from skillcell_protocol.rules.text import is_identifier


class Copy:
    def __init__(self, snapshot: Snapshot, folder: str, node_modules: str | None) -> None:
        self.folder = folder
        self.users = 0
        self._owner = os.getpid()
        self._top = f"{folder}/package-{os.urandom(6).hex()}"
        name = snapshot.default_name
        plain = is_identifier(name) and name.strip(".") and name != "node_modules"
        self.path = f"{self._top}/{name if plain else 'package'}"
        files = {f"{self.path}/{path}": content for path, content in snapshot.files.items()}
        folders = {self._top, self.path}
        for path in files:
            while (path := os.path.dirname(path)) not in folders:
                folders.add(path)
        try:
            for path in sorted(folders):
                os.mkdir(path, 0o755)
            for path, content in files.items():
                # Landlock keeps it read-only. The mode does not, since a script's own copies inherit it.
                runs = content.startswith((b"#!", b"\x7fELF")) or path.endswith(".sh")
                mode = 0o755 if runs else 0o644
                with open(os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, mode), "wb") as file:
                    file.write(content)
            if node_modules:
                os.symlink(node_modules, f"{self._top}/node_modules")  # `import` does not read NODE_PATH.
            self._paths = (*folders, *files)
            self._state = self._stat()
        except OSError as error:
            self.remove()
            raise StateError(f"The cache {folder} cannot be written: {error.strerror}. Make room.") from None

    def _stat(self) -> list[tuple[int, int, int]]:
        return [(each.st_ino, each.st_size, each.st_ctime_ns) for each in map(os.lstat, self._paths)]

    def intact(self) -> bool:
        try:
            return self._stat() == self._state
        except OSError:
            return False

    def remove(self) -> None:
        if os.getpid() == self._owner:  # A forked host leaves its parent's copy alone.
            shutil.rmtree(self._top, ignore_errors=True)
