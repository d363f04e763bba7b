"""An environment that a jail may read and execute, beside the system's."""

from typing import NamedTuple


class Runtime(NamedTuple):
    root: str
    """The environment's folder. Its `bin` leads the jail's PATH."""
    python: str | None = None
    """Its interpreter."""
    site_packages: str | None = None
    """`…/pythonX.Y/site-packages`. The warm interpreter uses it if it is X.Y too; else `python` runs."""
    node_modules: str | None = None
