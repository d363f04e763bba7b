"""Jailed cells that last: functions with grants, and servers."""

import socket
import sys

import pytest

from skillcell import CellError, ToolError, UntrustedManifestError
from skillcell.base import steps
from skillcell.cells.tenant import Tenant
from support import eventually

TOOLS = """
    import os, time
    from pathlib import Path

    calls = []

    def read(path: str) -> str:
        calls.append(path)
        print("noise")
        return Path(path).read_text()

    def write(path: str) -> int:
        return Path(path).write_text("changed")

    def count() -> int:
        return len(calls)

    def token() -> str:
        return os.environ.get("TOKEN", "unset")

    def misbehave(how: str) -> None:
        if how == "memory":
            calls.append(b"x" * (100 << 20))
            return calls.clear()
        if how == "crash":
            os.abort()
        time.sleep(60)
"""


def test_a_function_reads_under_its_folder_and_does_no_more(walls, tmp_path):
    (tmp_path / "granted").mkdir()
    inside, outside = tmp_path / "granted" / "file", tmp_path / "file"
    inside.write_text("inside"), outside.write_text("outside")
    skill = walls.load({"tools.py": TOOLS}, read=[inside.parent])
    assert skill.call("read", {"path": str(inside)}) == "inside"
    for tool, path in (("read", outside), ("write", inside)):
        with pytest.raises(ToolError):
            skill.call(tool, {"path": str(path)})
    assert (inside.read_text(), skill.call("count")) == ("inside", 2)
    logged = [(each["kind"], each["target"]) for each in walls.logged(skill, "missing-grant")]
    assert logged == [("read", f"{tmp_path}/(withheld)"), ("write", f"{inside.parent}/(withheld)")]


@pytest.mark.parametrize("how", ["memory", "crash", "deadline"])
def test_a_lost_function_cell_costs_one_error(new_bench, how):
    skill = new_bench(memory_mb=64).load({"tools.py": TOOLS}, full_python=True)
    with pytest.raises(CellError, match="signal 6" if how == "crash" else how) as raised:
        skill.call("misbehave", {"how": how}, timeout=0.1 if how == "deadline" else 30)
    assert raised.value.reason == how
    assert skill.call("count") == 0


def test_a_call_may_carry_variables_that_no_other_call_gets(bench):
    skill = bench.load({"tools.py": TOOLS}, env=["TOKEN"])
    assert [skill.call("token", env={"TOKEN": "x"}), skill.call("token")] == ["x", "unset"]
    with pytest.raises(UntrustedManifestError):
        skill.call("token", env={"OTHER": "x"})


def test_a_server_talks_over_its_descriptor_until_it_is_closed(ends):
    code = "import os, sys\nprint('up', file=sys.stderr)\n"
    code += (
        "for line in sys.stdin: print(line.strip(), os.listdir(os.environ['ROOT']).count('s.py'), flush=True)"
    )
    jail = ends.load({"s.py": code})._dispatcher.kind.jail
    ours, theirs = socket.socketpair()
    with ours:
        with theirs:
            cell = steps.run(
                jail.spawn(theirs.fileno(), Tenant(), ["python", "{package}/s.py"], {"ROOT": "{package}"})
            )
        ours.sendall(b"ping\n")
        assert ours.recv(99) == b"ping 1\n"
        eventually(lambda: steps.run(cell.look()) or cell.stderr == b"up\n")
        assert cell.returncode is None
        cell.close()
        assert ours.recv(99) == b""


def test_functions_refuse_a_runtime_of_another_python(bench, tmp_path):
    (tmp_path / "lib" / "python3.0" / "site-packages").mkdir(parents=True)
    (tmp_path / "bin").mkdir(), (tmp_path / "bin" / "python").symlink_to(sys.executable)
    with pytest.raises(UntrustedManifestError, match="another version of Python"):
        bench.load({"tools.py": TOOLS}, runtime=tmp_path)
