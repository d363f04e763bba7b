"""A jail that runs away costs one typed error, and nothing of it is left."""

import asyncio
import os
import select
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from skillcell import AsyncLoader, CellError, Grants
from support import eventually

pytestmark = pytest.mark.slow

RUNAWAYS = {
    "timeout": "import time; time.sleep(60)",
    "memory_mb": "data = b'x' * (100 << 20)",
    "memory_mb together": """
        import os, time
        os.fork(), os.fork()
        data = os.urandom(25 << 20)
        time.sleep(60)
    """,
    "memory_mb shared": "import mmap; block = mmap.mmap(-1, 100 << 20); block[::4096] = b'x' * (100 << 8)",
    "processes": "import os; os.system('sleep 60 & ' * 12 + 'wait')",
    "output_mb": "while True: print('x' * 1000)",
    "scratch_mb": "for name in 'abc': open(name, 'wb').write(bytes(1 << 20))",
    "scratch_mb hidden": """
        import os
        os.mkdir("d", 0o300)
        for name in "abc": open("d/" + name, "wb").write(bytes(1 << 20))
    """,
    "scratch_mb unlinked": """
        import tempfile, time
        files = [tempfile.TemporaryFile() for _ in "abc"]
        for file in files: file.write(bytes(1 << 20))
        time.sleep(60)
    """,
}
# It leaves a grandchild that holds a pipe open, and says when it has.
HOLDER = """
    import os, subprocess, sys
    open("litter", "w").close()
    held = open(sys.argv[1], "w")
    subprocess.run(["sh", "-c", "sleep 60 & echo $PWD; wait"], stdout=held, start_new_session=True)
"""


@pytest.fixture(params=[(99, True), (3, False)], ids=["native", "abi3-no-namespaces"])
def settings(request):
    return request.param


@pytest.fixture
def pipe(tmp_path):
    os.mkfifo(tmp_path / "pipe")
    with open(os.open(tmp_path / "pipe", os.O_RDONLY | os.O_NONBLOCK), "rb", buffering=0) as reader:
        yield reader


def scratch_from(pipe):
    assert select.select([pipe], [], [], 30)[0]
    scratch = Path(pipe.read(4096).decode().strip())
    assert (scratch / "litter").exists()
    return scratch


def supervisors(server):
    listing = subprocess.run(["ps", "-o", "pid=", "--ppid", str(server.pid)], capture_output=True, check=True)
    return [int(pid) for pid in listing.stdout.split()]


def test_each_limit_ends_the_run_and_is_logged(new_bench, settings):
    bench = new_bench(*settings, memory_mb=64, processes=8, output_mb=1, scratch_mb=2)
    for name, code in RUNAWAYS.items():
        skill = bench.load({"main.py": code, "fine.py": "print(1)"})
        with pytest.raises(CellError, match=name.split()[0]) as raised:
            skill.run("main.py", timeout=0.1 if name == "timeout" else 30)
        assert bench.logged(skill, "violation")[-1]["reason"] == raised.value.reason
        assert skill.run("fine.py").stdout == "1\n"


def test_a_scratch_folder_of_any_depth_and_mode_is_removed(ends, tmp_path):
    code = """
        import os, sys
        open(sys.argv[1], "wb", 0).write(os.getcwdb())
        for _ in range(2500):
            os.mkdir("d"), os.chdir("d")
        os.chmod("..", 0)
    """
    with pytest.raises(CellError, match="scratch_mb"):  # What is too deep to measure counts as too large.
        ends.run(code, tmp_path / "where", write=[tmp_path])
    assert not os.path.exists((tmp_path / "where").read_text())


@pytest.mark.parametrize("victim", ["supervisor", "server", "both"])
def test_nothing_outlives_a_killed_supervisor_or_fork_server(new_bench, settings, pipe, tmp_path, victim):
    bench = new_bench(*settings, spares=0)
    skill = bench.load({"main.py": HOLDER, "fine.py": "print(1)"}, write=[tmp_path])
    with ThreadPoolExecutor() as threads:
        running = threads.submit(skill.run, "main.py", [tmp_path / "pipe"])
        scratch, server = scratch_from(pipe), bench.pools.servers["jail"]
        eventually(lambda: len(supervisors(server)) == 1)
        victims = {"supervisor": supervisors(server), "server": [server.pid]}
        if victim == "both":
            os.kill(server.pid, signal.SIGSTOP)  # So that it cannot clean up after the supervisor.
        for pid in victims.get(victim) or [*victims["supervisor"], server.pid]:
            os.kill(pid, signal.SIGKILL)
        with pytest.raises(CellError):
            running.result()
    eventually(lambda: pipe.read(1) == b"")
    if victim != "both":
        eventually(lambda: not scratch.exists())
    assert skill.run("fine.py").stdout == "1\n"
    assert not scratch.exists()


def test_nothing_outlives_a_killed_host(bench, cli, home, pipe, tmp_path):
    source = bench.write({"main.py": HOLDER})
    lock = ("--lock", home / "skillcell.lock")
    assert cli("approve", source, "--yes", *lock, "--write", tmp_path).returncode == 0
    code = "import sys, skillcell; skillcell.Loader().load(sys.argv[1]).run('main.py', sys.argv[2:])"
    with subprocess.Popen([sys.executable, "-c", code, source, tmp_path / "pipe"]) as host:
        scratch_from(pipe)
        host.kill()
    eventually(lambda: pipe.read(1) == b"")
    eventually(lambda: not os.listdir(home / "cache" / "jails"))


def test_a_cancelled_run_ends(bench, pipe, tmp_path):
    source = bench.write({"main.py": HOLDER})

    async def cancel():
        async with AsyncLoader() as loader:
            digest = (await loader.inspect(source)).digest
            await loader.approve(source, digest=digest, grants=Grants(write=[tmp_path]))
            running = asyncio.ensure_future((await loader.load(source)).run("main.py", [tmp_path / "pipe"]))
            scratch = await asyncio.to_thread(scratch_from, pipe)
            running.cancel()
            await asyncio.to_thread(eventually, lambda: pipe.read(1) == b"" and not scratch.exists())

    asyncio.run(cancel())


def test_unloading_removes_the_private_copy(bench):
    skill = bench.load({"main.py": "print(__file__, end='')"})
    copy = Path(skill.run("main.py").stdout)
    assert copy.exists()
    bench.loader.unload(skill.name)
    assert not copy.parent.parent.exists()
