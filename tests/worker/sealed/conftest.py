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
        cell = steps.run(pools.take("runner"))
        try:
            cell.ask("bind", built(files))
            return cell.ask("call", "f", names.implementation("digest", "tools:f"), arguments)
        finally:
            cell.close()

    return run
