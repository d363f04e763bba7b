"""Builds a runtime from pins. Nothing that is installed runs here."""

import fcntl
import shutil
from pathlib import Path

from skillcell.base.errors import StateError
from skillcell.state.runtimes import node, wheels
from skillcell.trust.approvals import RuntimeSpec


def build(spec: RuntimeSpec, root: Path) -> None:
    """`root` appears whole or not at all. Of several processes, one builds and the rest wait."""
    work = root.with_suffix(".partial")
    try:
        root.parent.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        root.parent.mkdir(exist_ok=True)
        with root.with_suffix(".lock").open("w") as turn:
            fcntl.flock(turn, fcntl.LOCK_EX)
            if root.exists():
                return
            shutil.rmtree(work, ignore_errors=True)  # A killed build leaves it behind.
            try:
                (work / "root").mkdir(parents=True)
                if spec.wheels or not spec.node_packages:
                    wheels.install(spec.wheels, work / "root", work)
                if spec.node_packages:
                    node.install(spec.node_packages, work / "root", work)
                (work / "root").rename(root)
            finally:
                shutil.rmtree(work, ignore_errors=True)
    except OSError as error:
        raise StateError(
            f"A runtime cannot be built in {root.parent}: {error.strerror}. Choose a writable cache."
        ) from None
