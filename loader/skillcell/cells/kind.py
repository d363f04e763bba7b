"""How one package's cells are started. Each kind of cell is a subclass, and `kinds.choose` picks one."""

from abc import ABC, abstractmethod
from functools import cached_property
from typing import TYPE_CHECKING

from skillcell.base.steps import Steps
from skillcell.cells.cell import Cell
from skillcell.cells.channel import Channel
from skillcell.cells.tenant import Tenant
from skillcell.cells.terms import Site, Terms, Watch
from skillcell.trust.recheck import Examination
from skillcell.trust.snapshot import Snapshot

if TYPE_CHECKING:
    from skillcell.cells.jail.host import Jail


class Kind(ABC):
    gives_content = False
    """Its results are MCP's blocks of content."""
    causes = {
        "arguments": "was given arguments that do not fit its schema",
        "raised": "raised an exception",
        "result": "returned something that is not JSON data",
        "drift": "does not lead to the handler that was approved.",
    }
    """What each kind of `Failure` says of a tool."""

    def __init__(self, site: Site, snapshot: Snapshot, examination: Examination, terms: Terms, trace: bool):
        self._site = site
        self._pools = site.pools
        self._snapshot = snapshot
        self._examination = examination
        self._trace = trace
        self.terms = terms

    @cached_property
    def jail(self) -> "Jail":
        """Any package may run scripts. A host whose packages run none never imports this."""
        from skillcell.cells.jail.host import Jail

        return Jail(self._site, self._snapshot, self.terms, self._trace)

    def prepare(self) -> None:  # noqa: B027
        """Before a load: whatever may refuse it or take long, and is not the package's time."""

    @abstractmethod
    def start(
        self, tenant: Tenant, deadline: float, watch: Watch, spare: Channel | None = None
    ) -> Steps[Cell]:
        """A new cell, bound. `spare` is a sealed one that has been sent `bind` already."""

    def close(self) -> None:
        if "jail" in self.__dict__:
            self.jail.close()


class SealedKind(Kind):
    def start(
        self, tenant: Tenant, deadline: float, watch: Watch, spare: Channel | None = None
    ) -> Steps[Cell]:
        def bind(cell: Channel) -> "Steps[Cell]":  # Unquoted, each load would work this type out.
            watch(cell)
            if cell is spare:
                yield from cell.reply(deadline)
            else:
                yield from cell.request("bind", (self._examination.program,), deadline)
            return cell

        return self._pools.take("runner", bind, deadline, spare)
