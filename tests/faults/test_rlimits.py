"""The limits that the kernel keeps, tried with appetites that are harmless without them."""

import resource
import subprocess
import sys

import pytest

from skillcell import CellError, Loader, Policy
from support import agent_skill, approved, children, native

pytestmark = pytest.mark.slow


def test_a_body_gets_the_policys_memory_and_no_more(package):
    source = package(native("def take():\n    return len(bytearray(100_000_000))\n", "take"))
    with Loader(Policy(memory_mb=256, spares=0), prestart=()) as loader:
        assert approved(loader, source).call("take") == 100_000_000
    with Loader(Policy(memory_mb=32, spares=0), prestart=()) as loader, pytest.raises(CellError) as caught:
        loader.load(source).call("take")
    assert caught.value.reason == "memory"


def test_a_cell_can_leave_no_core_file(kit):
    assert resource.getrlimit(resource.RLIMIT_CORE)[1] != 0
    with Loader(Policy(spares=0), prestart=()) as loader:
        loader.load(kit.sealed)
        (cell,) = children(loader._pools.servers["runner"].pid)
        assert resource.prlimit(cell, resource.RLIMIT_CORE) == (0, 0)


def test_a_jailed_body_cannot_reserve_memory_without_end(package):
    code = "import mmap; held = [mmap.mmap(-1, 2**28, mmap.MAP_PRIVATE) for _ in range(6)]"
    subprocess.run([sys.executable, "-c", code], check=True)
    with Loader(Policy(memory_mb=64, spares=0), prestart=()) as loader:
        done = approved(loader, package(agent_skill() | {"main.py": code})).run("main.py")
    assert "Cannot allocate memory" in done.stderr
