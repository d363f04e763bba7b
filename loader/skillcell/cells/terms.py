"""What cells are started with."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

from skillcell.cells.cell import Cell
from skillcell.cells.pool import Pools
from skillcell.state.audit import Audit
from skillcell.trust.approvals import RuntimeSpec
from skillcell.trust.grants import Grants
from skillcell.trust.policy import Policy

Watch = Callable[[Cell], object]
"""Is given a new cell before the package's code runs in it."""


def unwatched(cell: Cell) -> None:
    """For a trial, which has no approval to revoke."""


class Site(NamedTuple):
    """What is the same for all of one loader's cells."""

    pools: Pools
    policy: Policy
    audit: Audit
    cache: str
    folders: str
    """Where the packages' own folders are."""
    protected: Sequence[str]
    """What no jail may reach."""


class Terms(NamedTuple):
    """What is the same for all of one package's cells."""

    name: str
    source: str
    grants: Grants
    runtime: RuntimeSpec | None
