"""Where things are in a runtime, whether skillcell built it or the operator did."""

import os
import sys
from glob import escape, glob
from typing import NamedTuple

from skillcell.base.errors import InstallError

BASE_PYTHON = os.path.realpath(getattr(sys, "_base_executable", sys.executable))
"""The host's interpreter, outside the host's virtual environment."""
SITE_PACKAGES = f"lib/python3.{sys.version_info.minor}/site-packages"


class Runtime(NamedTuple):
    """An environment that a jail may read and execute, beside the system's."""

    root: str
    """The environment's folder. Its `bin` leads the jail's PATH."""
    python: str | None = None
    """Its interpreter."""
    site_packages: str | None = None
    """`…/pythonX.Y/site-packages`. The warm interpreter uses it if it is X.Y too; else `python` runs."""
    node_modules: str | None = None


def find(root: str) -> Runtime:
    """By looking only: to ask its interpreter would run its .pth files."""
    python = os.path.join(root, "bin", "python")
    sites = sorted({os.path.realpath(path) for path in glob(f"{escape(root)}/lib/python3.*/site-packages")})
    node_modules = os.path.join(root, "node_modules")
    has_python, has_node = len(sites) == 1 and os.path.isfile(python), os.path.isdir(node_modules)
    if not (has_python or has_node):
        raise InstallError(
            f"The runtime {root} is neither a virtual environment nor a folder with node_modules. "
            "Build it there, or approve the package with another --runtime."
        )
    runtime = Runtime(root, node_modules=node_modules if has_node else None)
    return runtime._replace(python=python, site_packages=sites[0]) if has_python else runtime
