import importlib
import subprocess
import sys

import pytest

from programs import bound, built, program
from skillcell_protocol.findings import TEMPLATES
from skillcell_worker.failure import Unreadable

F = "def f():\n    return 1\n"
LAYOUTS = {
    "subfolder": ({"a/b/c.py": F}, "a.b.c:f"),
    "path": ({"scripts/my-tool.py": F}, "./scripts/my-tool.py:f"),
    "hyphen": ({"my-tool.py": F}, "my-tool:f"),
    "dots": ({"tool.v2.py": F}, "tool.v2.py:f"),
    "standard name": ({"json.py": "import json\ndef f(): return json.loads('1')"}, "json:f"),
    "unoffered standard name": ({"os.py": F}, "os:f"),
    "re-export": (
        {"p/__init__.py": "from .x import g as f", "p/x.py": "from .y import f as g", "p/y.py": F},
        "p:f",
    ),
    "star": ({"p/__init__.py": "from .x import *", "p/x.py": F}, "p:f"),
    "alias": ({"t.py": "import p.x\nf = p.x.f", "p/x.py": F}, "t:f"),
    "root package": ({"__init__.py": "from .x import f", "x.py": F}, "__init__.py:f"),
    "relative at the root": ({"t.py": "from . import x\ndef f(): return x.f()", "x.py": F}, "t:f"),
    "file beside a script": (
        {"s/t.py": "import beside\ndef f(): return beside.f()", "s/beside.py": F},
        "s/t.py:f",
    ),
    "parent": ({"p/q/t.py": "from ..x import f", "p/x.py": F}, "p.q.t:f"),
    "cycle": (
        {
            "p/a.py": "from . import b\nn = 1\ndef f(): return b.g()",
            "p/b.py": "from . import a\ng = lambda: a.n",
        },
        "p.a:f",
    ),
    "decorated": ({"t.py": "def same(g): return g\n@same\n" + F + "f = same(f)"}, "t:f"),
    "conditional": ({"t.py": "if True:\n    def f(): return 1"}, "t:f"),
    "made": ({"t.py": "import functools\nf = functools.partial(int, '1')"}, "t:f"),
}
JAIL = """
import importlib, sys
from skillcell_protocol.rules import names
from skillcell_worker.runner.calls import Calls
sys.path.insert(0, sys.argv[1])
calls = Calls(importlib.import_module)
calls.bind(sys.stdin.buffer.read())
print(calls.call("f", names.implementation("digest", sys.argv[2]), {}))
"""


@pytest.mark.parametrize("layout", LAYOUTS)
def test_a_handler_is_found_and_runs_sealed(layout):
    assert bound(*LAYOUTS[layout])() == 1
    assert importlib.import_module("json").dumps(1) == "1"


@pytest.mark.parametrize("layout", LAYOUTS)
def test_the_same_handler_runs_as_full_python(layout, package):
    files, handler = LAYOUTS[layout]
    command = [sys.executable, "-c", JAIL, package(files), handler]
    done = subprocess.run(command, input=built(files, handler, jailed=True), capture_output=True)
    assert (done.stdout, done.stderr) == (b"1\n", b"")


@pytest.mark.parametrize(
    ("handler", "code"),
    [
        ("tools", "handler-form"),
        ("tools:a.b", "handler-form"),
        ("os:system", "handler-module"),
        ("../tools.py:f", "handler-module"),
        ("tools:absent", "handler-function"),
        ("tools:system", "handler-function"),
        ("tools:number", "handler-function"),
        ("tools:loop", "handler-function"),
        ("tools:inner", "handler-function"),
    ],
)
def test_an_unresolved_handler_halts_its_tool(handler, code):
    source = "from os import system\nfrom tools import loop\nnumber = 1\n"
    source += "if __name__ == '__main__':\n def inner(): 0"
    with pytest.raises(Unreadable) as refusal:
        program(source).resolve(handler)
    assert refusal.value.observation.code == code
    assert (TEMPLATES[code].rule, TEMPLATES[code].halts_tool) == ("binding", True)


def test_a_function_is_placed_where_it_is_defined():
    function = program({"t.py": "from x import f", "x.py": "n = 1\n" + F}).resolve("t:f")
    assert (function.file, function.line) == ("x.py", 2)


@pytest.mark.parametrize(
    ("source", "tools"),
    [
        ("from json import loads\ndef a(): 0\nasync def b(): 0\ndef _c(): 0\nclass D: 0", ["a", "b"]),
        ("__all__ = ['_c', 'D', 'gone']\ndef a(): 0\ndef _c(): 0\nclass D: 0", ["_c"]),
        ("__all__ = ['a']\n__all__ += ['b']\ndef a(): 0\ndef b(): 0\ndef c(): 0", ["a", "b"]),
        ("def main(): 0", ["main"]),
        (
            "import argparse\ndef a(): 0\ndef options(): argparse.ArgumentParser()\n"
            "def main(): a(options())\nif '__main__' == __name__: main()",
            ["a"],
        ),
    ],
)
def test_the_public_functions_of_a_file_are_its_tools(source, tools):
    assert [function.name for function in program(source).public("tools.py")] == tools


def test_nothing_runs_before_bind(tmp_path):
    canary = tmp_path / "canary"
    touch = f"open({str(canary)!r}, 'w').close()"
    source = f"{touch}\ndef f(a: {touch} = {touch}): pass"
    built(source, jailed=True)
    assert not canary.exists()
    exec(source, {})
    assert canary.exists()
