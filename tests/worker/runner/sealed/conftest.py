from time import monotonic

import pytest

from programs import built
from skillcell import Policy
from skillcell.base import steps
from skillcell.cells.pool import Pools
from skillcell_protocol.rules import names


@pytest.fixture(scope="package")
def pools():
    pools = Pools(Policy())
    yield pools
    pools.close()


@pytest.fixture
def sealed(pools):
    """Runs `tools:f` in a fresh sealed cell, behind the real filter."""

    def run(files, **arguments):
        def bind(cell):
            yield from cell.request("bind", (program,), monotonic() + 60)
            return cell

        program = built(files)
        with steps.run(pools.take("runner", bind)) as cell:
            return cell.ask("call", "f", names.implementation("digest", "tools:f"), arguments)

    return run
