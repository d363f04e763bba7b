"""A service with a read-only root, no capabilities, no user namespaces and no writable /tmp."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

from support import EXAMPLES, audit_events

pytestmark = pytest.mark.slow

GUIDE = (EXAMPLES.parent / "docs" / "hosts.md").read_text()

CONFINED = """
import os
assert os.getuid() == 1000 and "CapEff:\\t0000000000000000" in open("/proc/self/status").read()
for path in ("/", "/tmp", "app", os.environ["SKILLCELL_HOME"]):
    assert os.statvfs(path).f_flag & os.ST_RDONLY
"""

WATCHING = """
import asyncio
from skillcell import AsyncLoader
from skillcell.adapters import Conversation

async def main():
    async with AsyncLoader(lock="app/skillcell.lock", cache_dir="data/cache", audit="data/log") as loader:
        await loader.load_all()
        changes = asyncio.Queue()
        await loader.watch(changes.put)
        with Conversation(loader) as conversation:
            for outcome in ("reloaded", "revoked", None):
                answer = await conversation.acall("untrusted__textkit__word_count", {"text": "a b"})
                print(answer.text, flush=True)
                while outcome and (await changes.get()).outcome != outcome:
                    pass

asyncio.run(asyncio.wait_for(main(), 120))
"""


def first_block(language):
    return re.search(rf"```{language}\n(.*?)```", GUIDE, re.DOTALL)[1]


@pytest.fixture
def container(tmp_path):
    """Builds the guide's image, and gives the command that runs a program in it."""
    (tmp_path / "examples").symlink_to(EXAMPLES)
    path = f"{Path(sys.executable).parent}:{os.environ['PATH']}"
    subprocess.run(
        ["bash", "-ec", first_block("sh")], cwd=tmp_path, env=os.environ | {"PATH": path}, check=True
    )
    mounts = ["--ro-bind", "/", "/", "--dev", "/dev", "--proc", "/proc", "--bind", *[tmp_path / "data"] * 2]
    rights = ["--unshare-all", "--unshare-user", "--disable-userns", "--uid", "1000", "--cap-drop", "ALL"]
    start = ["bwrap", *mounts, *rights, "--die-with-parent", "--chdir", tmp_path]
    return lambda program: [*start, sys.executable, "-c", CONFINED + program]


def test_the_guide_s_service_serves_two_tenants(container, tmp_path):
    output = subprocess.check_output(container(first_block("python")), text=True, timeout=120)
    assert output.count(">2</untrusted-data>") == 2
    assert (tmp_path / "data/tenants/north/NOTES.md").read_text() == "- Faster loads\n"
    assert (tmp_path / "data/tenants/south/NOTES.md").read_text() == "- Fewer bugs\n"
    assert [event["event"] for event in audit_events(tmp_path / "data")] == ["load", "load"]


def test_it_follows_a_lock_that_it_cannot_write(container, tmp_path, cli):
    lock, source = tmp_path / "app/skillcell.lock", tmp_path / "app/skills/textkit"
    with subprocess.Popen(container(WATCHING), stdout=subprocess.PIPE, text=True) as service:
        assert ">2<" in service.stdout.readline()
        code = source / "tools.py"
        code.write_text(code.read_text().replace("len(text.split())", "70"))
        assert cli("approve", "--lock", lock, "--yes", source).returncode == 0
        assert ">70<" in service.stdout.readline()
        assert cli("revoke", "--lock", lock, source).returncode == 0
        assert "revoked" in service.stdout.readline()
    assert service.returncode == 0


def test_doctor_says_yes_where_the_service_runs(container, tmp_path):
    program = """
from skillcell.cli.main import main
os.environ["SKILLCELL_HOME"] = "data"
main(["doctor"])
"""
    before = sorted((tmp_path / "data").iterdir())
    output = subprocess.check_output(container(program), text=True, timeout=120)
    assert re.search("sealed +yes", output) and re.search("jailed +yes", output)
    assert sorted((tmp_path / "data").iterdir()) == before
