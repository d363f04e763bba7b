"""A revocation or an unload ends every cell, though nothing calls or watches."""

import errno
import json
import os
from concurrent.futures import ThreadPoolExecutor

import pytest

from servers import StandIn
from skillcell import Grants, Loader, Policy, StateError, ToolError, UntrustedManifestError
from skillcell.state import lock
from support import agent_skill, approved, audit_events, descendants, eventually, is_running, native

pytestmark = pytest.mark.slow

COUNTER = """
    calls = []
    def count():
        calls.append(1)
        return len(calls)
    def spin():
        while True:
            pass
"""
WRITER = """
    import threading, time
    def write():
        while True:
            open("beats", "a").write("x"), time.sleep(0.01)
    def start():
        threading.Thread(target=write, daemon=True).start()
"""


@pytest.fixture
def loader():
    with Loader(Policy(spares=0, timeout=60), prestart=()) as loader:
        yield loader


@pytest.fixture(params=["here", "elsewhere", "unload", "lock removed", "lock damaged"])
def stop(request, loader, cli, home):
    return {
        "here": loader.revoke,
        "elsewhere": lambda name: cli("revoke", name),
        "unload": loader.unload,
        "lock removed": lambda name: (home / "skillcell.lock").unlink(),
        "lock damaged": lambda name: (home / "skillcell.lock").write_text("{"),
    }[request.param]


def cells(loader):
    servers = [server for role, server in list(loader._pools.servers.items()) if role != "parser"]
    return [pid for server in servers for pid in descendants(server.pid) if is_running(pid)]


def assert_stopped(future, home):
    assert isinstance(future.exception(30), UntrustedManifestError | ToolError | StateError)
    assert "violation" not in [entry["event"] for entry in audit_events(home)]


def test_a_revocation_ends_idle_sessions_and_their_threads(loader, package, tmp_path, stop):
    (folder := tmp_path / "out").mkdir()
    source = package(native(WRITER, "start"))
    skill = approved(loader, source, grants=Grants(write=[folder]))
    (older := skill.session()).call("start")
    (source / "tools.py").write_text((source / "tools.py").read_text() + "# Changed\n")
    newer = approved(loader, source, grants=Grants(write=[folder])).session()
    newer.call("start"), skill.call("start")
    eventually(lambda: (folder / "beats").exists() and len(cells(loader)) == 6)
    stop("kit")
    eventually(lambda: not cells(loader))
    for session in (older, newer):
        with pytest.raises((UntrustedManifestError, ToolError, StateError)):
            session.call("start")


@pytest.mark.parametrize("jailed", [False, True])
def test_a_revocation_ends_a_call_that_is_under_way(loader, package, home, stop, jailed):
    skill = approved(loader, package(native(COUNTER, "count", "spin")), grants=Grants(full_python=jailed))
    with ThreadPoolExecutor() as threads:
        spinning = threads.submit(skill.call, "spin")
        eventually(lambda: skill._dispatcher.slot.cell._exchange.pending)
        stop("kit")
        assert_stopped(spinning, home)
    eventually(lambda: not cells(loader))


def test_a_revocation_ends_a_script_that_is_running(loader, package, tmp_path, home, stop):
    (folder := tmp_path / "out").mkdir()
    source = package(agent_skill() | {"a.sh": "touch started; sleep 600"})
    skill = approved(loader, source, grants=Grants(write=[folder]))
    with ThreadPoolExecutor() as threads:
        running = threads.submit(skill.run, "a.sh", cwd=folder)
        eventually((folder / "started").exists)
        stop("guide")
        assert_stopped(running, home)
    eventually(lambda: not cells(loader))


@pytest.mark.parametrize("jailed", [False, True])
def test_a_revocation_ends_a_module_that_never_finishes_its_import(loader, package, home, cli, jailed):
    source = package(native(COUNTER + "    spin()\n", "count"))
    loader.approve(source, digest=loader.inspect(source).digest, grants=Grants(full_python=jailed))
    with ThreadPoolExecutor() as threads:
        loading = threads.submit(loader.load, source)
        eventually(lambda: loader._live.underway)
        cli("revoke", "kit")
        assert_stopped(loading, home)
    eventually(lambda: not cells(loader))


def test_a_revocation_ends_a_server(loader, package, tmp_path, home, stop):
    skill = StandIn(loader, package, tmp_path / "granted").load()
    with skill.session() as session, ThreadPoolExecutor() as threads:
        hanging = threads.submit(session.call, "act", {"what": "hang", "value": f"{tmp_path}/granted/hung"})
        eventually((tmp_path / "granted/hung").exists)
        stop("stand-in")
        assert_stopped(hanging, home)
        eventually(lambda: not cells(loader))


def test_a_revocation_reaches_a_forked_host(loader, package, cli):
    skill = approved(loader, package(native(COUNTER, "count")))
    if (child := os.fork()) == 0:
        try:
            assert skill.call("count") == 1 and cells(loader)
            cli("revoke", "kit")
            eventually(lambda: not cells(loader))
            os._exit(0)
        finally:
            os._exit(1)
    assert os.waitpid(child, 0)[1] == 0


def test_another_packages_cell_keeps_its_state(loader, package):
    kept, _ = (approved(loader, package(native(COUNTER, "count", name=name), name)) for name in "ab")
    assert kept.call("count") == 1
    loader.revoke("b")
    eventually(lambda: len(cells(loader)) == 1)
    assert kept.call("count") == 2


def test_after_a_new_approval_a_cell_keeps_its_state_again(loader, package):
    source = package(native(COUNTER, "count"))
    assert approved(loader, source).call("count") == 1
    loader.revoke("kit")
    skill = approved(loader, source)
    assert [skill.call("count") for _ in range(3)] == [1, 2, 3]


def test_revoking_works_when_the_log_does_not(loader, package, cli):
    skill = approved(loader, package(native(COUNTER, "count")))
    done = cli("revoke", "kit", "--audit", "/dev/full")
    assert done.returncode == 0 and "was not logged" in done.stderr
    loader._audit.close()
    loader._audit.path = "/dev/full"
    with pytest.raises(UntrustedManifestError, match="revoked"):
        skill.call("count")


def test_revoking_works_when_the_locks_disk_is_full_too(loader, package, home, monkeypatch):
    kept, gone = (approved(loader, package(native(COUNTER, "count", name=name), name)) for name in "ab")

    def full(*_, **__):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    monkeypatch.setattr(lock, "_write", full)
    loader.revoke("b")
    written = json.loads((home / "skillcell.lock").read_text())
    assert ([each["name"] for each in written["packages"]], written["revoked"]) == (["a"], {gone.digest: "b"})
    assert kept.call("count") == 1
    with pytest.raises(StateError, match="It is as it was"):
        loader.approve(kept.source, digest=kept.digest, name="c")
