"""What a trial comes to."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from msgspec import Struct, to_builtins

from skillcell.base.errors import CellError, ToolError
from skillcell.cells.cell import Failure, Unsendable
from skillcell.trust.gate import Protected
from skillcell.trust.grants import Grants
from skillcell_protocol.messages.jail import Attempt
from skillcell_protocol.rules.paths import overlaps


class Trial(Struct, frozen=True):
    """For a person. Every path, host and output in it is the package's own text."""

    source: str
    digest: str
    attempts: tuple[Attempt, ...]
    grants: Grants
    """What would allow those attempts, less any that no approval can grant."""
    returncode: int | None = None
    """Of a script."""
    stdout: str = ""
    stderr: str = ""
    result: Any = None
    """Of a tool."""
    error: str | None = None
    """Why the tool gave no result, or which limit ended the cell."""
    is_server: bool = False
    tools: tuple[str, ...] | None = None
    """Of an MCP server: those that it listed, less any that were halted. `digest` covers the list."""
    findings: tuple[str, ...] = ()
    """The errors that the gate finds in that list."""

    @property
    def flags(self) -> list[str]:
        return self.grants.flags()

    def to_dict(self) -> dict[str, Any]:
        fields: dict[str, Any] = to_builtins(self)
        return fields | {"flags": self.flags}


@contextmanager
def recording(explain: Callable[[Failure | CellError], str]) -> Iterator[dict[str, Any]]:
    """Fields of a Trial, for its work to fill in. What the package does wrong is part of the report."""
    outcome: dict[str, Any] = {"error": None}
    try:
        yield outcome
    except Unsendable as error:
        raise ToolError(f"The arguments cannot be sent: {error}.") from None
    except (Failure, CellError) as error:
        outcome["error"] = explain(error)


def grantable(protected: Protected, grants: Grants) -> Grants:
    def clear_of(paths: Sequence[str], places: Sequence[str]) -> list[str]:
        return [path for path in paths if not any(overlaps(path, each) for each in places)]

    state, code = protected.state, protected.code
    read, write = clear_of(grants.read, state), clear_of(grants.write, (*state, *code))
    return Grants(read=read, write=write, network=grants.network, env=grants.env)
