"""Kinds of script that real skills have."""

import pytest

from support import agent_skill, approved

pytestmark = pytest.mark.slow


def test_a_copied_asset_is_not_executable_and_a_helper_script_is(loader, package):
    script = """
        import os, shutil, subprocess
        root = os.environ["SKILL_DIR"]
        print(oct(os.stat(shutil.copy2(f"{root}/plan.tex", ".")).st_mode & 0o111), flush=True)
        subprocess.run([f"{root}/helper"], check=True)
    """
    files = {"a.py": script, "plan.tex": "text", "helper": "#!/bin/sh\necho helped\n"}
    assert approved(loader, package(agent_skill() | files)).run("a.py").stdout == "0o0\nhelped\n"


def test_a_script_imports_from_the_packages_root(loader, package):
    files = {"scripts/a.py": "from scripts.b import VALUE\nprint(VALUE)\n", "scripts/b.py": "VALUE = 7\n"}
    assert approved(loader, package(agent_skill() | files)).run("scripts/a.py").stdout == "7\n"


def test_a_thread_pool_may_ask_for_an_affinity(loader, package):
    script = "import os\nos.sched_setaffinity(os.getpid(), os.sched_getaffinity(0))\n"
    done = approved(loader, package(agent_skill() | {"a.py": script})).run("a.py")
    assert (done.returncode, done.stderr) == (0, "")
