import gc
import os
import shutil
import signal
from concurrent.futures import ThreadPoolExecutor

import msgspec
import pytest

from skillcell import CellError, Loader, ManifestError, Policy, SignatureError, StateError, ToolError
from skillcell import UntrustedManifestError as Untrusted
from skillcell.admission.examiner import Entry
from skillcell.cells import linux
from skillcell.cells.channel import Channel
from skillcell.state import snapshots
from support import audit_events, children, eventually, is_running, native, returning

pytestmark = pytest.mark.slow

FILES = returning(1) | {"data/a.txt": "a", "empty": ""}


def approve(source):
    with Loader(prestart=()) as operator:
        operator.approve(source, digest=operator.inspect(source).digest)
    return source


@pytest.fixture
def source(package):
    return approve(package(FILES))


@pytest.fixture
def host(source):
    """A loader that has read the approval ahead."""
    with Loader(prestart=["runner"]) as host:
        yield host


def replaced(path, make):
    shutil.move(path, outside := path.parent.parent / "moved")
    make(outside, path)


def same_size_and_times(path):
    status = path.stat()
    path.write_text(path.read_text().replace("1", "2"))
    os.utime(path, ns=(status.st_atime_ns, status.st_mtime_ns))


CHANGES = {
    "edited": (lambda at: same_size_and_times(at / "tools.py"), Untrusted),
    "grown": (lambda at: (at / "data/a.txt").write_text("ab"), Untrusted),
    "cut": (lambda at: (at / "data/a.txt").write_text(""), Untrusted),
    "added": (lambda at: (at / "data/b.txt").write_text("b"), Untrusted),
    "removed": (lambda at: (at / "empty").unlink(), Untrusted),
    "renamed": (lambda at: (at / "empty").rename(at / "other"), Untrusted),
    "folder-for-file": (lambda at: replaced(at / "empty", lambda _, path: path.mkdir()), Untrusted),
    "pipe-for-file": (lambda at: replaced(at / "empty", lambda _, path: os.mkfifo(path)), ManifestError),
    "file-linked-out": (lambda at: replaced(at / "tools.py", os.symlink), ManifestError),
    "folder-linked-out": (lambda at: replaced(at / "data", os.symlink), ManifestError),
    "badly-signed": (lambda at: (at / "skill.oms.sig").write_text("{}"), SignatureError),
    "gone": (shutil.rmtree, ManifestError),
}


@pytest.mark.parametrize("change", CHANGES)
def test_any_change_after_the_loader_has_started_is_seen(host, source, home, change):
    make, error = CHANGES[change]
    make(source)
    with pytest.raises(error):
        host.load(source)
    assert host.tools() == []
    assert [entry["event"] for entry in audit_events(home)] == ["approval", "refusal"]


def test_an_unchanged_source_gives_the_same_load_with_no_new_snapshot(host, source, home, monkeypatch):
    (source / "__pycache__").mkdir()
    with monkeypatch.context() as patch:
        patch.setattr(snapshots, "take", None)
        early = host.load(source)
    assert early.call("get") == 1
    late = host.reload(early.name)
    assert early._pin.snapshot == snapshots.take(str(source), linux, None, False) and late.call("get") == 1
    first, second = (entry | {"time": None} for entry in audit_events(home)[1:])
    assert first == second


def test_a_single_file_is_compared_too(package):
    source = approve(package({"kit.py": "def get():\n    return 1\n"}) / "kit.py")
    with Loader(prestart=["runner"]) as one, Loader(prestart=["runner"]) as two:
        assert one.load(source).call("get") == 1
        same_size_and_times(source)
        with pytest.raises(Untrusted):
            two.load(source)


def test_a_change_that_keeps_the_digest_still_loads(host, source):
    (source / "new-folder").mkdir()
    assert host.load(source).call("get") == 1


def test_a_lock_that_changed_after_the_loader_started_decides(host, source, loader):
    loader.revoke(source)
    with pytest.raises(Untrusted, match="revoked"):
        host.load(source)
    loader.approve(source, digest=loader.inspect(source).digest, withhold_text=True)
    assert host.load(source)._pin.admission.approval.withhold_text


def test_a_trusted_root_still_gives_its_standing(source):
    with Loader(Policy(trusted_roots=[str(source.parent)]), prestart=["runner"]) as host:
        assert host.load(source).standing == "trusted"


def test_cached_files_count_only_if_they_have_the_approved_digest(source, package, home, loader):
    package(returning(2))
    (path,) = (each for each in home.glob("cache/entries-*/*") if b"admissible" in each.read_bytes())
    entry = msgspec.msgpack.decode(loader._cache.get(path.name), type=Entry)
    forged = Entry(entry.examination, snapshots.take(str(source), linux, None).files)
    loader._cache.put(path.name, msgspec.msgpack.encode(forged))
    with Loader(prestart=["runner"]) as host, pytest.raises(Untrusted):
        host.load(source)


def test_a_package_too_large_to_compare_is_hashed(package):
    source = approve(package(returning(1) | {"large.bin": b"\0" * 100_000}))
    with Loader(prestart=["runner"]) as host:
        assert len(host.load(source)._pin.snapshot.files["large.bin"]) == 100_000


def test_no_load_without_its_line_in_the_log(source, tmp_path):
    with Loader(audit="/dev/full", prestart=["runner"]) as host:
        with pytest.raises(StateError):
            host.load(source)
        assert host.tools() == []


def test_a_module_that_raises_fails_a_load_that_had_a_head_start(package):
    source = approve(package(native("def get(): ...\n1 / 0\n", "get")))
    with Loader(Policy(spares=1), prestart=["runner"]) as host:
        eventually(lambda: children(host._pools.servers["runner"].pid))
        with pytest.raises(ToolError, match="raised"):
            host.load(source)
        assert host.tools() == []


def test_spares_that_were_nudged_or_killed_cost_no_load(host, source):
    server = host._pools.servers["runner"]
    eventually(lambda: len(children(server.pid)) == host.policy.spares)
    server.restock()
    for _ in range(3):
        server.nudge()
    skill = host.load(source)
    assert skill.call("get") == 1
    host.unload(skill.name)
    eventually(lambda: len(children(server.pid)) == host.policy.spares)
    for pid in children(server.pid):
        os.kill(pid, signal.SIGKILL)
        eventually(lambda pid=pid: not is_running(pid))
    assert host.load(source).call("get") == 1


@pytest.mark.parametrize("deaths", [3, 100])
def test_a_spare_that_dies_at_its_bind_is_replaced_but_not_for_ever(host, source, monkeypatch, deaths):
    post, binds = Channel.post, []

    def dying(cell, name, *rest):
        if name == "bind":
            binds.append(cell.number)
            if len(binds) <= deaths:
                cell.exit_status()
        post(cell, name, *rest)

    monkeypatch.setattr(Channel, "post", dying)
    if deaths < host.policy.spares:
        assert host.load(source).call("get") == 1 and len(set(binds)) == deaths + 1
    else:
        with pytest.raises(CellError):
            host.load(source)
        assert len(binds) < 2 * host.policy.spares and host.skills == []


def test_threads_that_load_one_package_at_once_end_with_one_skill(host, source):
    with ThreadPoolExecutor(8) as threads:
        skills = list(threads.map(host.load, [source] * 8))
    assert [skill.call("get") for skill in skills] == [1] * 8 and len(host.skills) == 1


def test_a_head_start_on_bytes_that_have_changed_is_thrown_away(package):
    source = package(returning(1))
    with Loader(Policy(spares=1)) as loader:
        loader.approve(source, digest=loader.inspect(source).digest)
        server = loader._pools.servers["runner"].pid
        (spare,) = eventually(lambda: children(server))
        package(returning(2))
        with pytest.raises(Untrusted):
            loader.load(source)
        eventually(lambda: spare not in children(server))
        assert loader.tools() == []
        package(returning(1))
        assert loader.load(source).call("get") == 1


@pytest.mark.parametrize("damage", ["huge", "misshapen"])
def test_a_damaged_entry_stops_no_loader(source, home, loader, damage):
    for path in list(home.glob("cache/entries-*/*")):
        os.truncate(path, 2**40) if damage == "huge" else loader._cache.put(path.name, b"\x90")
    with Loader(prestart=["runner"]) as host:
        assert host.load(source).call("get") == 1


def test_a_loader_that_is_dropped_unused_ends_its_servers_at_once(source):
    gc.disable()
    try:
        server = Loader(prestart=["runner"])._pools.servers["runner"].pid
        assert not is_running(server)
    finally:
        gc.enable()
