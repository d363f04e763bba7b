"""A sealed body gives what plain CPython gives."""

import json
import re
import subprocess
import sys
from pathlib import Path

import pytest

from skillcell_worker.runner.sealed import policy

_, *PARTS = re.split(r"^# --- (.*)\n", Path(__file__).with_name("bodies.py.txt").read_text(), flags=re.M)
BODIES = dict(zip(PARTS[::2], PARTS[1::2], strict=True))
if sys.version_info >= (3, 12):
    BODIES["type parameters"] = (
        "type Pair[T] = tuple[T, T]\nclass Box[T]:\n    def first[U](self, p: Pair[U]) -> U: return p[0]\n"
        "def f[*Ts, **P](): return Box[int]().first((1, 2)), Pair.__name__"
    )

PLAIN = """
import asyncio, json, tools
result = tools.f()
print("\\n" + json.dumps(asyncio.run(result) if asyncio.iscoroutine(result) else result, default=repr))
"""


@pytest.mark.parametrize("name", BODIES)
def test_a_body_gives_what_cpython_gives(name, sealed, tmp_path):
    (tmp_path / "tools.py").write_text(BODIES[name])
    plain = subprocess.run([sys.executable, "-c", PLAIN], cwd=tmp_path, capture_output=True, check=True)
    assert json.dumps(sealed(BODIES[name]), default=repr) == plain.stdout.decode().splitlines()[-1]


@pytest.mark.parametrize("module", policy.MODULES)
def test_each_offered_module_imports_with_no_files(module, sealed):
    assert sealed(f"import {module} as m\ndef f(): return m.__name__").startswith(module)


@pytest.mark.parametrize(
    "draw", ["random.random()", "statistics.NormalDist().samples(1)", "uuid.uuid4().hex"]
)
def test_each_cell_has_its_own_random_state(draw, sealed):
    body = f"import {draw.partition('.')[0]}\ndef f(): return {draw}"
    assert sealed(body) != sealed(body)


def test_a_later_import_keeps_the_seed_that_a_body_chose(sealed):
    body = "import random\nrandom.seed(1)\nimport statistics\ndef f(): return random.random()"
    assert sealed(body) == sealed(body)


def test_a_wait_that_nothing_can_end_raises(sealed):
    body = """
        import asyncio
        def f():
            try:
                asyncio.run(asyncio.Event().wait())
            except RuntimeError as error:
                return str(error)
    """
    assert "nothing in a sealed cell can wake" in sealed(body)


def test_the_dialect_page_lists_every_offered_module():
    page = (Path(__file__).parents[4] / "docs" / "dialect.md").read_text()
    assert [name for name in policy.MODULES if f"`{name.partition('.')[0]}" not in page] == []
