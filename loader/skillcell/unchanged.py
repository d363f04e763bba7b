"""Whether a source still holds a snapshot's bytes. Equal bytes have an equal digest, so none is hashed.

This can only confirm. At a link, an error or any other doubt it says no, and a new snapshot decides.
"""

import os

from skillcell_protocol.messages.signatures import LEFT_OUT

from skillcell.state.snapshots import OPEN, OPEN_ITSELF
from skillcell.trust.snapshot import Snapshot

Tree = bytes | dict[str, "Tree"]
"""A file's content, or a folder's entries."""


def tree_of(snapshot: Snapshot) -> Tree:
    """For an unsigned snapshot."""
    if snapshot.files.keys() == {name := snapshot.source.rpartition("/")[2]}:
        return snapshot.files[name]
    root: dict[str, Tree] = {}
    for path, data in snapshot.files.items():
        *folders, name = path.split("/")
        folder = root
        for each in folders:
            folder = folder.setdefault(each, {})  # type: ignore[assignment]
        folder[name] = data
    return root


def holds(path: str, tree: Tree, parent: int | None = None) -> bool:
    """Read every byte at `path`, and list every folder."""
    try:
        descriptor = os.open(path, OPEN if parent is None else OPEN_ITSELF, dir_fd=parent)
        try:
            if isinstance(tree, bytes):
                return os.pread(descriptor, len(tree) + 1, 0) == tree  # Unlike `read`, it refuses a pipe.
            missing = len(tree)
            for name in os.listdir(descriptor):
                if name in tree and holds(name, tree[name], descriptor):
                    missing -= 1
                elif name not in LEFT_OUT:
                    return False
            return not missing
        finally:
            os.close(descriptor)
    except OSError:
        return False
