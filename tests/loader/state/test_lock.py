import json
import os
import signal
import subprocess
import sys

import pytest

from skillcell import Grants, Loader, StateError
from skillcell.state.policy_file import load_policy
from support import approved, returning

pytestmark = pytest.mark.slow

# Runs `skillcell approve`, and kills it just after the given call that writing the lock makes.
KILLED = """
import os, signal, sys
from skillcell.cli.main import main
from skillcell.state.lock import Lock

def change(*arguments, change=Lock.change, left=[int(sys.argv.pop(1))]):
    def count(frame, event, function):
        if event == "c_return" and function.__name__ in ("flock", "open", "flush", "fsync", "rename"):
            left[0] -= 1
            if left[0] == 0:
                os.kill(os.getpid(), signal.SIGKILL)
    sys.setprofile(count)
    change(*arguments)
    sys.setprofile(None)

Lock.change = change
sys.exit(main())
"""


@pytest.fixture
def lock(home, loader, package):
    """The path of a lock that approves `kit`."""
    source = package(returning(1))
    loader.approve(source, digest=loader.inspect(source).digest)
    return home / "skillcell.lock"


def names(lock):
    return {entry["name"] for entry in json.loads(lock.read_text())["packages"]}


def test_concurrent_commands_lose_no_approval_or_revocation(lock, package):
    batches = [[package(returning(1, f"kit-{a}{b}"), f"{a}{b}") for b in range(6)] for a in "abcd"]
    commands = [["approve", "--yes", *batch] for batch in batches] + [["revoke", "kit"]]
    running = [
        subprocess.Popen(
            [sys.executable, "-m", "skillcell", *words, "--lock", lock], stdout=subprocess.DEVNULL
        )
        for words in commands
    ]
    assert [each.wait() for each in running] == [0] * 5
    assert names(lock) == {f"kit-{a}{b}" for a in "abcd" for b in range(6)}
    assert list(json.loads(lock.read_text())["revoked"].values()) == ["kit"]


def test_a_command_killed_at_any_step_leaves_the_old_lock_or_the_new(lock, loader, package, home):
    source, before, outcomes = package(returning(2, "new"), "new"), lock.read_bytes(), []
    for step in range(1, 30):
        lock.write_bytes(before)
        (home / "audit.jsonl").write_text("")
        words = [sys.executable, "-c", KILLED, str(step), "approve", "--yes", "--lock", lock, source]
        status = subprocess.run(words, stdout=subprocess.DEVNULL).returncode
        if status != -signal.SIGKILL:
            break
        outcomes.append(lock.read_bytes() != before)
        if outcomes[-1]:
            assert loader.load(source).call("get") == 2 and names(lock) == {"kit", "new"}
            assert '"event":"approval"' in (home / "audit.jsonl").read_text()
    assert status == 0 and set(outcomes) == {False, True}
    assert not list(home.glob(".skillcell*"))


def entry(**changes):
    def change(text):
        lock = json.loads(text)
        lock["packages"][0] |= changes
        return json.dumps(lock)

    return change


def twice(text):
    lock = json.loads(text)
    return json.dumps(lock | {"packages": lock["packages"] * 2})


@pytest.mark.parametrize(
    ("damage", "cause"),
    [
        (lambda text: "", "is empty"),
        (lambda text: text[:-20], "truncated"),
        (lambda text: text.replace('"version": 1,', '"version": 1,,'), "malformed.*line 2"),
        (
            lambda text: text.replace('  "version"', '<<<<<<< HEAD\n  "version"'),
            "line 2 starts a merge conflict",
        ),
        (lambda text: text.encode("utf-16"), "not UTF-8"),
        (lambda text: text.replace('"version": 1', '"version": 2'), "version 2.*Upgrade"),
        (lambda text: '{"version": 2, "entries": 7}', "version 2.*Upgrade"),
        (lambda text: text.replace('"revoked"', '"revoked": {}, "revoked"'), "revoked.*twice"),
        (entry(expires="soon"), "expires"),
        (entry(digest="sha256:0"), "digest"),
        (entry(name="a__b"), "name"),
        (entry(grants={"network": ["nowhere"]}), "HOST:PORT"),
        (twice, "two entries"),
    ],
)
def test_a_damaged_or_newer_lock_is_refused_and_never_overwritten(lock, loader, tmp_path, damage, cause):
    source = tmp_path / "package"
    skill = loader.load(source)
    content = damage(lock.read_text())
    lock.write_bytes(content := content if isinstance(content, bytes) else content.encode())
    for attempt in (
        lambda: Loader(prestart=()),
        lambda: loader.load(source),
        lambda: skill.call("get"),
        lambda: loader.approve(source, digest=skill.digest),
        lambda: loader.revoke("kit"),
    ):
        with pytest.raises(StateError, match=f"{lock}.*{cause}"):
            attempt()
    assert lock.read_bytes() == content


@pytest.mark.parametrize("make", [os.mkfifo, os.mkdir])
def test_a_lock_that_is_no_file_is_refused_without_a_hang(home, make):
    make(home / "skillcell.lock")
    with pytest.raises(StateError, match="cannot be read"):
        Loader(prestart=())


@pytest.mark.parametrize(("start", "newline"), [(b"", b"\r\n"), (b"\xef\xbb\xbf", b"\n")])
def test_a_lock_saved_on_windows_opens(lock, loader, package, tmp_path, start, newline):
    lock.write_bytes(start + lock.read_bytes().replace(b"\n", newline))
    assert loader.load(tmp_path / "package").call("get") == 1
    approved(loader, package(returning(2, "new"), "new"))
    assert names(lock) == {"kit", "new"}


def test_an_approval_that_could_not_be_read_back_is_not_written(lock, loader, package):
    odd, before = os.fsdecode(b"caf\xe9"), lock.read_bytes()
    for folder, terms in (
        (odd, {}),
        ("a", {"grants": Grants(read=[f"/{odd}"])}),
        ("a", {"withhold_text": 1}),
    ):
        with pytest.raises(StateError, match="cannot hold this"):
            approved(loader, package(returning(2, "new"), folder), **terms)
    assert lock.read_bytes() == before


def test_the_lock_keeps_its_mode_and_its_link_and_shows_only_ascii(lock, loader, package, tmp_path):
    target = lock.rename(tmp_path / "kept.lock")
    lock.symlink_to(target)
    target.chmod(0o640)
    approved(loader, package(returning(2, "new") | {"é.bin": b"\0"}, "new"))
    assert lock.is_symlink() and target.stat().st_mode & 0o777 == 0o640
    assert target.read_text() == json.dumps(json.loads(target.read_text()), indent=2) + "\n"


def test_a_policy_saved_on_windows_opens(home):
    (home / "policy.toml").write_bytes(b'\xef\xbb\xbfstrict = true\r\nhost_tools = ["a"]\r\n')
    assert (load_policy().strict, load_policy().host_tools) == (True, ("a",))


@pytest.mark.parametrize(
    "line",
    [
        "timeout = inf",
        "timeout = nan",
        f"memory_mb = {2**62}",
        'keys = [{key = ""}]',
        'trusted_roots = ["\\u0000"]',
    ],
)
def test_a_policy_that_could_not_be_applied_is_refused_when_it_is_read(home, line):
    (home / "policy.toml").write_text(line)
    with pytest.raises(StateError, match="policy.toml is not valid"):
        load_policy()
