import json
import os
import shutil
import subprocess
import sys
import tempfile
from collections import defaultdict
from pathlib import Path

import pytest

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("kit", "guide")]


def counts_by_process(folder, *words, before=(), **variables):
    """Of six jobs in workers, between two in the host. Each process's count must run 1, 2, 3..."""
    command = [*before, sys.executable, shutil.copy(Path(__file__).with_name("workers.py"), folder), *words]
    subprocess.run(command, cwd=folder, env=os.environ | variables, check=True, timeout=180)
    counts = defaultdict(list)
    for pid, count, output in json.loads((folder / "seen.json").read_text()):
        assert output == "ran\n"
        counts[pid].append(count)
    assert all(sorted(each) == list(range(1, len(each) + 1)) for each in counts.values())
    assert sum(map(len, counts.values())) == 8
    return counts


@pytest.mark.parametrize("kind", ["pool fork", "pool spawn", "pool forkserver", "gunicorn", "celery"])
def test_each_worker_has_cells_of_its_own(kind, tmp_path):
    assert len(counts_by_process(tmp_path, *kind.split())) >= 4


def test_each_ray_actor_has_cells_of_its_own(tmp_path):
    # Without this file Ray asks cloud metadata services where it runs, even with usage statistics off.
    (tmp_path / "ray_bootstrap_config.yaml").write_text("{}")
    only_loopback = ["bwrap", "--dev-bind", "/", "/", "--unshare-net", "--unshare-pid", "--proc", "/proc"]
    with tempfile.TemporaryDirectory() as short:  # It holds Unix sockets.
        counts = counts_by_process(
            tmp_path,
            "ray",
            before=[*only_loopback, "--die-with-parent"],
            HOME=str(tmp_path),
            RAY_TMPDIR=short,
            RAY_USAGE_STATS_ENABLED="0",
            RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER="0",  # On any system, this makes the node's address loopback.
        )
    assert len(counts) == 3


@pytest.mark.parametrize("loop", ["gevent", "uvloop"])
def test_other_event_loops_share_one_cell(loop, tmp_path):
    assert len(counts_by_process(tmp_path, loop)) == 1
