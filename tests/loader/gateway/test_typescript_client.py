import json
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

pytestmark = pytest.mark.index


@pytest.fixture(scope="module")
def program(tmp_path_factory):
    folder = tmp_path_factory.mktemp("typescript")
    install = ["npm", "install", "--ignore-scripts", "--no-audit", "--no-fund", "--no-update-notifier"]
    subprocess.run(
        [*install, "--prefix", folder, "@modelcontextprotocol/client@2.6.0"], check=True, timeout=300
    )
    return shutil.copy(Path(__file__).with_name("client.mjs"), folder)


@pytest.mark.parametrize(("mode", "version"), [("auto", "2026-07-28"), ("legacy", "2025-11-25")])
def test_it_lists_calls_reads_skills_and_hears_of_changes(program, mode, version, kit, guide, fenced):
    instructions = guide.instructions
    seen = json.loads(subprocess.check_output(["node", program, sys.executable, mode], timeout=120))
    shared = ["load_skill", "read_skill_file", "run_skill_script"]
    assert seen["version"] == version
    assert seen["tools"] == [tool.name for tool in kit.tools.values()] + shared
    assert seen["huge"]["isError"]
    assert seen["echo"]["content"] == [{"type": "text", "text": fenced(kit, "é")}]
    main, more = seen["files"]
    assert main["verified"] and instructions in main["text"]
    assert more == {"text": fenced(guide, "More to know."), "verified": True}
    assert seen["toolsAfterRevoking"] == shared
