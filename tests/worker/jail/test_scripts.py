"""A script in a jail does what it does outside one."""

import json
import os
import shutil
import subprocess
import sys
import sysconfig
from pathlib import Path

import pytest

from skillcell import SkillcellError, ToolError, UntrustedManifestError

pytestmark = pytest.mark.slow

PYTHON = {
    "main": """
        import sys, __main__
        print(__name__, sys.argv[1:], sys.argv[0] == __file__, __spec__, __package__, sorted(globals()))
        print(sys.path[0] + "/main.py" == __file__, __main__.__dict__ is globals(), sys.flags.isolated)
        print(sys.stdin.read(), sys.stdout.encoding, sys.stdout.isatty(), sys.stdout.seekable(), "é✓")
    """,
    "exit-status": "exit(259)",
    "exit-text": "import sys; sys.exit('bad input')",
    "traceback": "def f():\n    {}['x']\ntry:\n    f()\nexcept KeyError as e:\n    raise OSError from e",
    "syntax-error": "print(1)\ndef (:\n",
    "excepthook": "import sys\nsys.excepthook = lambda *e: print(e[0])\n1 / 0",
    "interrupt": "raise KeyboardInterrupt",
    "killed": "import os; print(1, flush=True); os.kill(os.getpid(), 15)",
    "warning": "import warnings; warnings.warn('old', DeprecationWarning)",
    "ending": """
        import atexit, ctypes, logging, threading, time
        class Last:
            def __del__(self):
                print("del")
        last = Last()
        atexit.register(print, "atexit")
        threading.Thread(target=lambda: (time.sleep(0.05), print("thread"))).start()
        logging.warning("logged")
    """,
    "daemon-thread": """
        import threading
        def spin():
            while True:
                data.append(data.pop())
        data = [1]
        threading.Thread(target=spin, daemon=True).start()
    """,
    "c-stdio": "import ctypes; ctypes.CDLL(None).puts(b'from C')",
    "rewrapped": "import io, sys; sys.stdout = io.TextIOWrapper(sys.stdout.buffer, 'utf-8'); print('x')",
    "argparse": "import argparse; argparse.ArgumentParser().parse_args()",
    "subprocess": """
        import os, signal, subprocess, sys
        print(subprocess.check_output([sys.executable, "-c", "import json; print(1)"]))
        print(subprocess.check_output("yes | head -1", shell=True))
        child = subprocess.Popen(["sh", "-c", "sleep 60; true"], start_new_session=True)
        os.killpg(os.getpgid(child.pid), signal.SIGTERM)
        print(child.wait())
    """,
    "multiprocessing": """
        import multiprocessing as mp
        from concurrent.futures import ProcessPoolExecutor
        from multiprocessing import shared_memory
        def add(value):
            with value.get_lock():
                value.value += 1
        if __name__ == "__main__":
            for method in ("fork", "spawn", "forkserver"):
                context = mp.get_context(method)
                with ProcessPoolExecutor(2, context) as pool:
                    print(list(pool.map(abs, [-1, -2])))
                value = context.Value("i", 1)
                child = context.Process(target=add, args=(value,))
                child.start(), child.join(), print(value.value)
            with mp.Pool(2) as pool, mp.Manager() as manager:
                print(pool.map(abs, [-3]), dict(manager.dict(a=1)))
            block = shared_memory.SharedMemory(create=True, size=8)
            block.close(), block.unlink()
    """,
    "asyncio": """
        import asyncio
        async def main():
            child = await asyncio.create_subprocess_exec("echo", "hi", stdout=-1)
            print(await child.communicate(), await asyncio.to_thread(abs, -1))
        asyncio.run(main())
    """,
    "files": """
        import os, pathlib, shutil, sqlite3, tarfile, tempfile, zoneinfo
        with tempfile.TemporaryDirectory() as folder:
            os.chdir(folder)
            shutil.copy(__file__, "a"), shutil.copy2("a", "b"), pathlib.Path("c").touch()
            open("a", "w").close()
            with tarfile.open("t.tgz", "w:gz") as archive:
                archive.add("b", "d/b")
            shutil.unpack_archive("t.tgz", **{"filter": "data"} if hasattr(tarfile, "data_filter") else {})
            shutil.copytree("d", "e")
            database = sqlite3.connect("db")
            database.executescript("pragma journal_mode=wal; create table t(x); insert into t values (1)")
            print(database.execute("select * from t").fetchall(), sorted(os.listdir()))
        print(zoneinfo.ZoneInfo("UTC"), tempfile.TemporaryFile().write(b"x"))
    """,
}
OTHERS = {
    "pipes.sh": """
        #!/usr/bin/env bash
        set -euo pipefail
        cd "$(mktemp -d)"
        diff <(echo a) <(echo a) && echo "$1" > /dev/stderr
        cat <<< here | tr a-z A-Z > f; sed -i s/H/h/ f; cp -p f g; chmod +x g; touch g; mv g h
        tar cf t h; tar xf t; find . -type f | sort; cat h; awk '{print $1}' /dev/stdin
        timeout 0.05 sleep 60 || echo "timed out $?"
        sleep 60 & kill $!; wait $! || echo "killed $?"
        python3 -c 'print(1)'; rm -r "$PWD"; exit 3
    """,
    "git.sh": """
        cd "$(mktemp -d)"; export GIT_CONFIG_GLOBAL=/dev/null
        git init -q -b main a; cd a; echo x > f; git add f
        git -c user.name=a -c user.email=a@example.test commit -qm one
        git clone -q . ../b; git -C ../b log --format=%s; git status --short; rm -rf "$(dirname "$PWD")"
    """,
    "plain": "#!/usr/bin/python3\nimport sys; print(sys.argv[1:])",
    "node.mjs": """
        import fs from "fs"; import os from "os"; import {execSync} from "child_process";
        const folder = fs.mkdtempSync(os.tmpdir() + "/x");
        await fs.promises.copyFile(process.argv[1], folder + "/a");
        console.log(fs.readdirSync(folder), process.argv.slice(2), String(execSync("echo hi")));
        console.log(fs.readFileSync(0, "utf8"), process.memoryUsage().rss > 0);
        fs.rmSync(folder, {recursive: true}); process.exitCode = 4;
    """,
}


def same(bench, files, script, command):
    skill = bench.load(files | {"where.py": "import os; print(os.environ['SKILL_DIR'], end='')"})
    inside = skill.run(script, ["a b", "-c"], stdin="some input")
    outside = subprocess.run(
        [*command, f"{skill.source}/{script}", "a b", "-c"],
        input="some input",
        capture_output=True,
        text=True,
        env={"PATH": os.environ["PATH"], "LANG": "C.UTF-8", "PYTHONDONTWRITEBYTECODE": "1"},
    )
    stderr = inside.stderr.replace(skill.run("where.py").stdout, skill.source)
    assert (stderr, inside.stdout, inside.returncode) == (outside.stderr, outside.stdout, outside.returncode)
    return inside


@pytest.mark.parametrize("name", PYTHON)
def test_python_behaves_as_outside(ends, name):
    done = same(ends, {"main.py": PYTHON[name]}, "main.py", [sys.executable])
    assert done.attempts == ()
    if name in ("subprocess", "multiprocessing", "asyncio", "files"):
        assert done.returncode == 0


@pytest.mark.parametrize("name", OTHERS)
def test_other_languages_behave_as_outside(ends, name):
    command = {".sh": "bash", ".mjs": "node", "": sys.executable}[Path(name).suffix]
    assert same(ends, {name: OTHERS[name]}, name, [command]).stdout


def test_siblings_and_assets_are_found(bench):
    code = (
        "import helper, pathlib; print(helper.X, (pathlib.Path(__file__).parents[1] / 'a.txt').read_text())"
    )
    files = {"s/main.py": code, "s/helper.py": "X = 1", "a.txt": "asset"}
    assert same(bench, files, "s/main.py", [sys.executable]).stdout == "1 asset\n"


def test_a_sibling_shadows_a_module_that_the_warm_interpreter_holds(bench):
    files = {"main.py": "import csv; print(csv.X)", "csv.py": "X = 'mine'"}
    assert same(bench, files, "main.py", [sys.executable]).stdout == "mine\n"


def test_files_left_open_are_written_out(bench, tmp_path):
    code = """
        import gzip, zipfile
        plain = open("plain", "w"); plain.write("1")
        archive = zipfile.ZipFile("zip", "w"); archive.writestr("a", "2")
        def keep(file=open("kept", "w")):
            file.write("3")
        keep()
    """
    assert bench.load({"main.py": code}, write=[tmp_path]).run("main.py", cwd=tmp_path).stderr == ""
    shutil.unpack_archive(tmp_path / "zip", tmp_path, "zip")
    assert [(tmp_path / name).read_text() for name in ("plain", "a", "kept")] == ["1", "2", "3"]


def test_each_run_is_fresh(bench):
    code = "import json, os, random; print(os.listdir(), hasattr(json, 'x'), random.random())\n"
    skill = bench.load({"main.py": code + "json.x = open('f', 'w')"})
    first, second = (skill.run("main.py").stdout for _ in range(2))
    assert first.startswith("[] False") and second.startswith("[] False") and first != second


def test_the_pinned_bytes_run_whatever_changes_on_disk(bench):
    skill = bench.load({"main.py": "print(__file__, end='')"})
    for path in (f"{skill.source}/main.py", skill.run("main.py").stdout):
        Path(path).write_text("print('changed')")
        assert skill.run("main.py").stdout.endswith("main.py")


def test_runs_go_on_after_the_cache_is_cleared(new_bench):
    bench = new_bench()
    skill = bench.load({"main.py": "print(1)"})
    assert skill.run("main.py").stdout == "1\n"
    shutil.rmtree(bench.folder / "state" / "cache", ignore_errors=True)
    assert skill.run("main.py").stdout == "1\n"


def test_large_streams_pass_whole(bench):
    skill = bench.load({"main.py": "import sys; sys.stdout.write(sys.stdin.read())"})
    text = "é" * 5_000_000
    assert skill.run("main.py", stdin=text).stdout == text


def test_cwd_narrows_a_grant_to_one_job(ends, tmp_path):
    for tenant in "ab":
        (tmp_path / tenant).mkdir()
        (tmp_path / tenant / "in").write_text(tenant)
    code = "import sys; print(open(sys.argv[1]).read()); open('out', 'w')"
    skill = ends.load({"main.py": code}, write=[tmp_path], read=[tmp_path / "b"])
    assert skill.run("main.py", [tmp_path / "b" / "in"]).stdout == "b\n"
    assert skill.run("main.py", ["in"], cwd=tmp_path / "a").stdout == "a\n"
    assert (tmp_path / "a" / "out").exists()
    assert skill.run("main.py", ["../b/in"], cwd=tmp_path / "a").stdout == ""
    (tmp_path / "a" / "link").symlink_to("../b")
    with pytest.raises(UntrustedManifestError, match="passes through a link"):
        skill.run("main.py", ["in"], cwd=tmp_path / "a" / "link")
    with pytest.raises(UntrustedManifestError, match="no grant for the working folder"):
        skill.run("main.py", ["in"], cwd=skill.source)


def test_a_granted_file_may_be_named_through_a_link(ends, tmp_path):
    (tmp_path / "real").mkdir()
    (tmp_path / "real" / "file").write_text("text")
    (tmp_path / "link").symlink_to("real")
    code = "import sys; print(open(sys.argv[1]).read())"
    assert ends.run(code, tmp_path / "link" / "file", read=[tmp_path / "link"]).stdout == "text\n"


@pytest.mark.parametrize("value", ["canary/canary/end", "/canary/canary/end", "x://canary:canary@host/end"])
def test_no_piece_of_a_value_with_slashes_is_logged(bench, tmp_path, value):
    code = f"import os; open('{tmp_path}/' + os.getenv('TOKEN'), 'w')"
    skill = bench.load({"main.py": code}, env=["TOKEN"])
    skill.run("main.py", env={"TOKEN": value})
    assert {each["target"] for each in bench.logged(skill, "missing-grant")} == {f"{tmp_path}/(withheld)"}


def test_an_argument_that_no_program_could_be_given_is_a_wrong_call(bench, tmp_path):
    with pytest.raises(ToolError, match="Arguments"):
        bench.run("pass", "\ud800", read=[tmp_path])


def test_only_granted_variables_pass_and_none_is_logged(bench, monkeypatch, tmp_path):
    monkeypatch.setenv("TOKEN", "host-value")
    monkeypatch.setenv("OTHER", "other-value")
    code = "import os; print(os.getenv('TOKEN'), os.getenv('OTHER'))\n"
    code += f"open('{tmp_path}/' + os.getenv('TOKEN'), 'w')"
    skill = bench.load({"main.py": code}, env=["TOKEN"])
    assert skill.run("main.py").stdout == "host-value None\n"
    assert skill.run("main.py", env={"TOKEN": "call-value"}).stdout == "call-value None\n"
    with pytest.raises(UntrustedManifestError, match="--env OTHER"):
        skill.run("main.py", env={"OTHER": "call-value"})
    assert {each["target"] for each in bench.logged(skill, "missing-grant")} == {f"{tmp_path}/(withheld)"}
    assert "-value" not in bench.audit.read_text()


@pytest.mark.parametrize(
    ("script", "code"),
    [
        ("main.py", "try: open('{0}/in')\nexcept OSError: pass\nopen('{0}/out', 'w')"),
        ("main.sh", "cat {0}/in; touch {0}/out"),
    ],
)
def test_a_stopped_run_names_the_missing_grants(ends, tmp_path, script, code):
    (tmp_path / "in").touch()
    skill = ends.load({script: code.format(tmp_path)})
    assert skill.run(script).missing.flags() == ["--read", f"{tmp_path}/in", "--write", str(tmp_path)]
    assert [each["kind"] for each in ends.logged(skill, "missing-grant")] == ["read", "write"]


def test_exec_needs_its_grant(bench):
    with pytest.raises(UntrustedManifestError, match="--exec"):
        bench.load({}).exec(["true"])
    skill = bench.load({"a.txt": "asset"}, exec=True)
    assert skill.exec(["cat", "{package}/a.txt", "-"], stdin=b"!").stdout == "asset!"
    assert skill.exec(["no-such-program"]).returncode == 127


@pytest.mark.parametrize(
    ("script", "args"),
    [("../main.py", []), ("/bin/sh", []), ("main.py", "text"), ("main.py", [1]), ("main.py", ["a\0"])],
)
def test_a_wrong_call_runs_nothing(bench, script, args):
    with pytest.raises(ToolError):
        bench.load({"main.py": ""}).run(script, args)


def test_a_runtime_is_importable_warm_and_cold(ends, tmp_path):
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", tmp_path / "env"], check=True)
    (next((tmp_path / "env").glob("lib/*/site-packages")) / "extra.py").write_text("X = 1")
    code = "import extra, json, sys; print(json.dumps([extra.X, sys.prefix]))"
    skill = ends.load({"main.py": code, "cold.sh": 'python "$SKILL_DIR/main.py"'}, runtime=tmp_path / "env")
    for script in ("main.py", "cold.sh"):
        assert json.loads(skill.run(script).stdout) == [1, str(tmp_path / "env")]


def test_a_grant_shows_even_the_hosts_packages(ends):
    folder = Path(sysconfig.get_path("stdlib"))
    file = next(folder.glob("site-packages/*/*.py"), folder / "os.py")
    for granted in (file, file.parent, folder):
        ends.allows([f"open({str(file)!r}).read()"], read=[granted])


def test_a_runtime_cannot_hold_skillcells_own_files(new_bench):
    bench = new_bench()
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", bench.folder], check=True)
    with pytest.raises(SkillcellError, match="own files|state"):
        bench.load({"main.py": ""}, runtime=bench.folder).run("main.py")


def test_with_no_folder_no_signal_interrupts_a_change_to_a_file(bench):
    code = """
        import os, signal
        signal.signal(signal.SIGALRM, lambda *_: None), signal.setitimer(signal.ITIMER_REAL, 0.0002, 0.0002)
        for _ in range(3000):
            os.mkdir("x"), os.rmdir("x")
        signal.setitimer(signal.ITIMER_REAL, 0)
    """
    assert bench.run(code).stderr == ""
