"""What a caller has of a cell, whether it is sealed, jailed or an MCP server."""

from abc import abstractmethod
from typing import Any

from skillcell.base.closing import Closing
from skillcell.base.errors import CellError
from skillcell.base.steps import Steps
from skillcell_protocol import limits


class Failure(Exception):
    """The cell says that a request failed. `detail` is the package's text, and must be fenced."""

    def __init__(self, kind: str, detail: str) -> None:
        self.kind = kind
        self.detail = detail


class Unsendable(Exception):
    """A request is not plain data, or is too large. Nothing was sent."""


class Undelivered(CellError):
    """The cell died without reading the request, so the request can go to another without being repeated."""


class Cell(Closing):
    __slots__ = ()
    closed: bool

    @abstractmethod
    def request(
        self, name: str, arguments: tuple[object, ...], deadline: float, limit: int = limits.BULK_BYTES
    ) -> Steps[Any]:
        """Send at most `limit` bytes and return the reply. A CellError or a cancellation ends the cell."""

    @abstractmethod
    def kill(self) -> None:
        """End it from any thread, without waiting. Whoever is using it finds it dead."""
