"""Hosts in odd states, and machines that are short of something."""

import errno
import random
import subprocess
import sys
from pathlib import Path

import pytest

from skillcell import CellError, Loader, Policy
from skillcell.base import installation
from skillcell.cells import pool

pytestmark = pytest.mark.slow

HERE = Path(__file__).parent


@pytest.mark.parametrize(
    "state",
    [
        "ignored_sigchld",
        "default_sigpipe",
        "ignored_and_blocked_signals",
        "socket_timeout",
        "closed_streams",
        "no_descriptors",
        "full_disk",
        "full_cache",
    ],
)
def test_a_host_gets_right_answers_or_typed_errors_with(kit, state):
    command = [sys.executable, HERE / "odd_host.py", state, kit.sealed, kit.jailed, kit.scripts]
    done = subprocess.run(command, input="", capture_output=True, text=True, timeout=300)
    assert done.returncode == 0, done.stderr


def test_a_failing_fork_is_a_typed_error_and_is_forgotten_once_it_has_passed(kit, tmp_path, monkeypatch):
    monkeypatch.setitem(pool.ROLES, "runner", "no_fork")
    folders = [*installation.SEARCH_PATH, str(HERE / "stand_in"), str(tmp_path)]
    monkeypatch.setattr(installation, "SEARCH_PATH", folders)
    with Loader(Policy(spares=3), prestart=()) as loader:
        other = loader.load(kit.other)
        (tmp_path / "short").touch()
        with pytest.raises(CellError, match="ulimit -u") as caught:
            for _ in range(5):
                loader.unload(loader.load(kit.sealed).name)
        assert caught.value.reason == "resources"
        assert other.call("note", {"value": 0}) == [0, 1]
        (tmp_path / "short").unlink()
        assert loader.load(kit.sealed).call("note", {"value": 0}) == [0, 1]


def test_a_fork_server_that_cannot_be_started_is_a_typed_error(kit, monkeypatch):
    def refuse(*_, **__):
        raise OSError(errno.EAGAIN, "Resource temporarily unavailable")

    with Loader(prestart=()) as loader:
        with monkeypatch.context() as patch, pytest.raises(CellError, match="temporarily unavailable"):
            patch.setattr(subprocess, "Popen", refuse)
            loader.load(kit.sealed)
        assert loader.load(kit.sealed).call("note", {"value": 0}) == [0, 1]


def test_a_damaged_cache_is_rebuilt_and_never_runs(kit, home):
    chance = random.Random(7)

    def flip(entry, data):
        at = chance.randrange(len(data))
        entry.write_bytes(data[:at] + bytes([data[at] ^ 1 << chance.randrange(8)]) + data[at + 1 :])

    def swap(entry, data):
        entry.write_bytes(others)

    def link(entry, data):
        entry.unlink()
        entry.symlink_to("/dev/zero")

    def folder(entry, data):
        entry.unlink()
        entry.mkdir()

    def cut(entry, data):
        entry.write_bytes(data[: chance.randrange(len(data))])

    def entry_of(source):
        for entry in home.glob("cache/entries-*/*"):
            entry.unlink()
        loader.unload(loader.load(source).name)
        return next(home.glob("cache/entries-*/*"))

    with Loader(Policy(spares=1), prestart=()) as loader:
        others = entry_of(kit.other).read_bytes()
        entry = entry_of(kit.sealed)
        whole = entry.read_bytes()
        for damage in [*[flip, cut] * 10, swap, link, folder]:
            damage(entry, whole)
            assert loader.load(kit.sealed).call("note", {"value": 0}) == [0, 1]
            assert damage is folder or len(entry.read_bytes()) == len(whole)
            loader.unload("sealed")
