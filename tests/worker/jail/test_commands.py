"""`skillcell run`, `exec` and `trial`."""

import json
import os
import pty
import subprocess
import sys

import pytest

from skillcell import Grants, SkillInjectionError, ToolError
from support import agent_skill, audit_events, native

pytestmark = pytest.mark.slow


@pytest.fixture
def approve(loader, package):
    def approve(files, **grants):
        source = package(agent_skill() | files)
        loader.approve(source, digest=loader.inspect(source).digest, grants=Grants(**grants))
        return source

    return approve


def command(*words):
    return [sys.executable, "-m", "skillcell", *words]


def test_run_passes_bytes_as_they_come_and_the_exit_status(approve):
    source = approve({"a.sh": r"printf '\377\033[1m%s\n' $1; read line; echo $line >&2; exit 7"})
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    with subprocess.Popen(command("run", source, "a.sh", "--", "--flag"), **pipes) as process:
        assert process.stdout.readline() == b"\xff\x1b[1m--flag\n"
        assert process.communicate(b"reply\n") == (b"", b"reply\n")
    assert process.returncode == 7


def test_a_cell_never_gets_the_terminal_and_its_escapes_stay_inert(approve):
    code = "import os; print('\\x1b]0;title\\x07', [os.isatty(n) for n in range(3)]); open('/dev/tty')"
    ours, theirs = pty.openpty()
    status = subprocess.call(command("run", approve({"a.py": code}), "a.py"), stdin=theirs, stdout=theirs)
    shown = os.read(ours, 4096)
    os.close(ours), os.close(theirs)
    assert (status, shown) == (1, b"<U+001B>]0;title<U+0007> [False, False, False]\r\n")


def test_run_starts_in_the_working_folder_and_names_a_missing_grant(approve, cli, tmp_path):
    (tmp_path / "in").write_text("text"), (tmp_path / "other").touch()
    source = approve({"a.py": "import sys; print(open(sys.argv[1]).read())"}, read=[tmp_path / "in"])
    assert cli("run", source, "a.py", "in", cwd=tmp_path).stdout == "text\n"
    done = cli("run", source, "a.py", "other", cwd=tmp_path)
    assert done.returncode == 1 and done.stderr.endswith(f"--read {tmp_path}/other\n")


def test_run_refuses_an_unapproved_package(cli, package):
    done = cli("run", package(agent_skill() | {"a.py": "print('ran')"}), "a.py")
    assert (done.returncode, done.stdout) == (1, "")


def test_exec_runs_a_command(approve, cli):
    done = cli("exec", approve({}, exec=True), "--", "sh", "-c", "cat; kill $$", input="text")
    assert (done.returncode, done.stdout) == (143, "text")


def test_a_trial_reports_what_was_tried_and_allows_none_of_it(ends, listener, tmp_path):
    (tmp_path / "in").write_text("canary")
    (host, port), clients = listener()
    script = f"cat {tmp_path}/in ~/.netrc; touch {tmp_path}/out; curl -s http://{host}:{port}/; "
    trial = ends.loader.trial(ends.write({"a.sh": script + f"curl -s https://localhost:{port}/"}))
    assert not (clients or trial.stdout or (tmp_path / "out").exists())
    assert {(each.kind, each.target, each.advisory) for each in trial.attempts} >= {
        ("read", f"{tmp_path}/in", True),
        ("read", "~/.netrc", True),
        ("write", f"{tmp_path}/out", True),
        ("program", "curl", True),
        ("network", f"{host}:{port}", False),
        ("network", f"localhost:{port}", False),
    }
    assert trial.grants.write == (str(tmp_path),)


def test_a_trial_of_a_plain_script_asks_for_nothing(ends):
    for files in (
        {"a.py": "import json, ssl, tempfile; tempfile.mkstemp()"},
        {"a.sh": "date"},
        {"a.js": "1"},
    ):
        trial = ends.loader.trial(ends.write(files))
        assert (trial.returncode, trial.flags) == (0, [])


def test_the_flags_of_a_trial_let_a_function_work(cli, package, tmp_path, home):
    (tmp_path / "in").write_text("text")
    source = package(native("def read(path: str) -> str:\n    return open(path).read()\n", "read"))
    call = (source, "read", "--args", json.dumps({"path": str(tmp_path / "in")}))
    report = json.loads(cli("trial", *call, "--json").stdout)
    assert report["flags"] == ["--read", str(tmp_path / "in")] and report["result"] is None
    assert f"skillcell approve {source} --read {tmp_path}/in" in cli("trial", *call).stdout
    assert "trial" in [event["event"] for event in audit_events(home)]
    assert cli("call", *call).returncode == 1
    assert cli("approve", source, "--yes", "--digest", report["digest"], *report["flags"]).returncode == 0
    assert cli("call", *call).stdout == '"text"\n'


def test_a_trial_keeps_its_report_when_a_limit_ends_it(bench, tmp_path):
    trial = bench.loader.trial(bench.write({"a.sh": f"touch {tmp_path}/out; yes"}))
    assert "output_mb" in trial.error and trial.grants.write == (str(tmp_path),)


def test_a_trial_needs_a_clean_package_and_a_target(loader, package):
    with pytest.raises(ToolError, match=r"a\.py, b\.py"):
        loader.trial(package(agent_skill() | {"a.py": "", "b.py": ""}))
    with pytest.raises(SkillInjectionError):
        loader.trial(package(agent_skill(body="a\u202eb") | {"a.py": ""}, "hidden"))
