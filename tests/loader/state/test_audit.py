import errno
import json
import os
import subprocess
import sys
from contextlib import closing, suppress
from datetime import UTC, datetime, timedelta

import pytest

from skillcell import Grants, SkillcellError, StateError
from skillcell.state.audit import Audit, entries
from skillcell_protocol import limits
from support import agent_skill, approved, native

WRITER = """
import os, sys, threading
from skillcell.state.audit import Audit
from skillcell_protocol import limits

limits.AUDIT_FILE_BYTES = 100_000
audit = Audit(sys.argv[1])
audit.record("start")
child = os.fork()

def write(thread):
    for number in range(100):
        audit.record("test", thread=thread, number=number, text="a\\n" * (number % 10 * 400))

threads = [threading.Thread(target=write, args=[each]) for each in range(2)]
[each.start() for each in threads]
[each.join() for each in threads]
sys.exit(child and os.wait()[1] != 0)
"""

# Writes until the kernel says that the file may grow no more.
FILLER = """
import resource, sys
from skillcell.state.audit import Audit

resource.setrlimit(resource.RLIMIT_FSIZE, (1000, 1000))
while True:
    Audit(sys.argv[1]).record("test", text="a" * 300)
"""


@pytest.fixture
def audit(tmp_path):
    with closing(Audit(str(tmp_path / "audit.jsonl"))) as audit:
        yield audit


def test_many_writers_leave_whole_lines_and_rotation_loses_none(tmp_path):
    path = tmp_path / "audit.jsonl"
    writers = [subprocess.Popen([sys.executable, "-c", WRITER, path]) for _ in range(3)]
    assert [each.wait() for each in writers] == [0, 0, 0]
    numbers = {}
    for entry in entries(str(path)):
        assert entry["event"] != "damaged"
        if entry["event"] == "test":
            numbers.setdefault((entry["pid"], entry["thread"]), []).append(entry["number"])
    assert list(numbers.values()) == [list(range(100))] * 12
    files = list(tmp_path.iterdir())
    assert len(files) > 10
    assert all(file.stat().st_size < 112_000 and file.stat().st_mode & 0o077 == 0 for file in files)


def test_a_rotation_during_a_reading_hides_nothing(audit, monkeypatch):
    monkeypatch.setattr(limits, "AUDIT_FILE_BYTES", 1)
    for event in "abc":
        audit.record(event)
    reading = entries(audit.path)
    first = next(reading)
    audit.record("d")
    assert [entry["event"] for entry in (first, *reading)] == list("abc")


def test_a_log_that_cannot_be_renamed_keeps_growing(audit, monkeypatch):
    def busy(*_):
        raise OSError(errno.EBUSY, "busy")

    monkeypatch.setattr(limits, "AUDIT_FILE_BYTES", 1)
    monkeypatch.setattr(os, "rename", busy)
    audit.record("a")
    audit.record("b")
    assert [entry["event"] for entry in entries(audit.path)] == ["a", "b"]


def test_a_log_that_another_tool_moved_is_started_again(audit):
    audit.record("a")
    os.rename(audit.path, f"{audit.path}.old")
    audit.record("b")
    assert [entry["event"] for entry in entries(audit.path)] == ["b"]


def test_a_torn_line_is_reported_and_spoils_no_other(audit):
    audit.record("a")
    with open(audit.path, "a") as file:
        file.write('{"event":"cut')
    audit.record("b")
    assert [entry["event"] for entry in entries(audit.path)] == ["a", "damaged", "b"]


def test_a_line_that_does_not_fit_is_taken_back(tmp_path):
    path = tmp_path / "audit.jsonl"
    filler = subprocess.run([sys.executable, "-B", "-c", FILLER, path], capture_output=True, text=True)
    assert StateError.__name__ in filler.stderr
    assert [json.loads(line)["event"] for line in path.read_text().splitlines()] == ["test", "test"]


TOOLS = """
def echo(value: str):
    return value

def fail(value: str):
    raise ValueError(value)

def spin(value: str):
    while True:
        pass
"""
SCRIPT = """
import contextlib, os, sys
for secret in (sys.argv[1], sys.stdin.read(), os.environ["TOKEN"], os.environ["OTHER"]):
    print(secret), print(secret, file=sys.stderr)
    try:
        open(os.path.join(sys.argv[2], secret), "w")
    except OSError as error:
        print(error, file=sys.stderr)
sys.exit(1)
"""


def test_no_argument_result_or_variable_is_logged(loader, package, home, tmp_path, monkeypatch):
    monkeypatch.setenv("TOKEN", "canary-variable")
    kit = approved(loader, package(native(TOOLS, "echo", "fail", "spin")))
    assert kit.call("echo", {"value": "canary-argument"}) == "canary-argument"
    for tool, arguments in (("fail", {"value": "canary"}), ("echo", {"canary": 1}), ("canary", {})):
        with pytest.raises(SkillcellError):
            kit.call(tool, arguments)
    with pytest.raises(SkillcellError):
        kit.call("spin", {"value": "canary"}, timeout=0.2)
    source = package(agent_skill() | {"leak.py": SCRIPT}, "guide")
    guide = approved(loader, source, grants=Grants(env=["TOKEN", "OTHER"]))
    monkeypatch.setenv("OTHER", "canary-other")
    for env in (None, {"TOKEN": "canary-given", "OTHER": "canary-too"}):
        ran = guide.run("leak.py", ["canary-word", tmp_path], stdin="canary-input", env=env)
        assert ran.stdout.count("canary-") == 4
    with suppress(SkillcellError):
        guide.run("leak.py", env={"UNGRANTED": "canary"})
    log = (home / "audit.jsonl").read_text()
    assert "canary" not in log
    assert {"approval", "load", "violation", "missing-grant"} <= {
        e["event"] for e in entries(loader._audit.path)
    }


def test_each_entry_has_its_own_time_in_utc_and_its_text_as_given(audit, monkeypatch):
    moments = ["2027-12-31T23:59:59.999999Z", "2028-01-01T00:00:00.000000Z", "2026-02-03T04:05:06.000007Z"]
    for moment in moments:
        since = datetime.fromisoformat(moment) - datetime.fromtimestamp(0, UTC)
        with monkeypatch.context() as patch:
            patch.setattr("time.time_ns", lambda since=since: since // timedelta(microseconds=1) * 1000)
            audit.record("test", source="/100%d/%s")
    assert [(each["time"], each["source"], each["pid"]) for each in entries(audit.path)] == [
        (moment, "/100%d/%s", os.getpid()) for moment in moments
    ]
