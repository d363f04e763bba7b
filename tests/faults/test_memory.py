"""A sealed cell's memory limit, with an appetite that is harmless without it."""

import pytest

from skillcell import CellError, Loader, Policy
from support import approved, native


def test_a_body_gets_the_policys_memory_and_no_more(package):
    source = package(native("def take():\n    return len(bytearray(100_000_000))\n", "take"))
    with Loader(Policy(memory_mb=256, spares=0), prestart=()) as loader:
        assert approved(loader, source).call("take") == 100_000_000
    with Loader(Policy(memory_mb=32, spares=0), prestart=()) as loader, pytest.raises(CellError) as caught:
        loader.load(source).call("take")
    assert caught.value.reason == "memory"
