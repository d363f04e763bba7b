"""One module for each format, found by listing this folder.

A format defines `RANK` and `read(package)`, which fills in the record if the files are its own. All
are asked, lowest rank first, since one folder may be a native package, an Agent Skill and a plugin
at once. The first to call `package.claim` names the format. `common/` holds what they share.
"""

import importlib
import pkgutil

from skillcell_worker.failure import Unreadable
from skillcell_worker.parser.package import Package

_MODULES = [
    importlib.import_module(f"{__name__}.{each.name}")
    for each in pkgutil.iter_modules(__path__)
    if not each.ispkg
]
_READERS = [module.read for module in sorted(_MODULES, key=lambda module: module.RANK)]


def read(package: Package) -> None:
    """Raises Unreadable."""
    for reader in _READERS:
        reader(package)
    if package.manifest is None:
        raise Unreadable("no-manifest")
