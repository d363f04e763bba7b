"""Whom a cell works for."""

from collections.abc import Mapping
from typing import NamedTuple


class Tenant(NamedTuple):
    cwd: str | None = None
    """An absolute path, to which the grant that holds it narrows."""
    env: Mapping[str, str] | None = None
    """The values of granted variables. Only None stands for the host's own."""
    key: str | None = None
    """Tells this tenant's own folder from the others'. With None it has none."""
    shallow: bool = False
    """It may only read the files at the top of each granted folder."""


SHARED = Tenant(key="")
"""All who call a package's shared cell, and the scripts of a toolbox."""
LOADING = Tenant(shallow=True)
"""A load works for no one, so the code that it runs must not reach the tenants' folders."""
