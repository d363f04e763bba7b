import pytest

from programs import bound, findings, program
from skillcell_protocol import limits
from skillcell_protocol.findings import TEMPLATES
from skillcell_worker.failure import Unreadable
from skillcell_worker.parser.python.program import Binding


@pytest.mark.parametrize(
    ("line", "code", "names"),
    [
        ("import os", "dialect-import", ("os",)),
        ("import os.path", "dialect-import", ("os.path",)),
        ("import json, sys", "dialect-import", ("sys",)),
        ("from urllib.request import urlopen", "dialect-import", ("urllib.request",)),
        ("from urllib import request", "dialect-member", ("urllib", "request")),
        ("import urllib.parse; urllib.request", "dialect-member", ("urllib", "request")),
        ("from io import open as o", "dialect-member", ("io", "open")),
        ("import random as r; r._os", "dialect-member", ("random", "_os")),
        ("import typing; typing.sys", "dialect-member", ("typing", "sys")),
        ("import asyncio; asyncio.to_thread", "dialect-member", ("asyncio", "to_thread")),
        ("open('x')", "dialect-files", ("open",)),
        ("__file__", "dialect-files", ("__file__",)),
        ("g = lambda input: input; input()", "dialect-files", ("input",)),
        ("run = eval", "dialect-builtin", ("eval",)),
        ("__import__('os')", "dialect-builtin", ("__import__",)),
        ("__builtins__", "dialect-builtin", ("__builtins__",)),
        ("globals()", "dialect-builtin", ("globals",)),
        ("f.__globals__", "dialect-attribute", ("__globals__",)),
        ("f.__ｇlobals__", "dialect-attribute", ("__globals__",)),
        ("object.__subclasses__()", "dialect-attribute", ("__subclasses__",)),
        ("f'{f().gi_frame}'", "dialect-attribute", ("gi_frame",)),
        ("'{0.__globals__}'.format(f)", "dialect-attribute", ("__globals__",)),
    ],
)
def test_a_refusal_gives_file_line_and_the_alternative(line, code, names):
    source = f"def f():\n    pass\n    {line}\n"
    assert findings(source) == [(code, names, "tools.py", 3)]
    assert TEMPLATES[code].flag == "--full-python"
    assert findings(source, jailed=True) == []


def test_a_pattern_cannot_read_a_refused_attribute():
    source = "def f(x):\n    match x:\n        case object(__globals__=g): return g"
    assert findings(source) == [("dialect-attribute", ("__globals__",), "tools.py", 3)]


@pytest.mark.parametrize("handler", ["except ImportError: raise SystemExit", "except Exception: pass"])
def test_an_import_is_optional_only_if_its_absence_is_provided_for(handler):
    source = f"try: import requests\n{handler}\ndef f(): pass"
    assert findings(source) == [("dialect-import", ("requests",), "tools.py", 1)]


def test_an_import_that_a_tool_shares_with_main_is_refused():
    source = "import sys\ndef f(): return sys.argv\nif __name__ == '__main__': sys.exit(f())"
    assert findings(source) == [("dialect-import", ("sys",), "tools.py", 1)]


def test_what_another_module_or_a_handler_uses_outlives_the_main_block():
    script = "def main(): return 7\nif __name__ == '__main__': main()"
    assert bound({"tools.py": "from script import main\ndef f(): return main()", "script.py": script})() == 7
    assert bound({"script.py": script}, "script:main")() == 7
    assert bound({"tools.py": "from script import main as f", "script.py": script})() == 7


def test_only_the_modules_that_a_handler_reaches_are_checked():
    files = {
        "tools.py": "def f():\n    import lib.a",
        "lib/a.py": "n = 1\nimport socket",
        "other.py": "import os (",
    }
    assert findings(files) == [("dialect-import", ("socket",), "lib/a.py", 2)]


@pytest.mark.parametrize("jailed", [False, True])
@pytest.mark.parametrize(
    ("content", "code", "line"),
    [
        ("x = 1\ndef (", "python-syntax", 2),
        ("x = 1\nreturn", "python-syntax", 2),
        ("x =\u00a01", "python-character", 1),
        ("if x:\n\ta\n        b", "python-indentation", 3),
        (b"x = 1\n'\xe9'", "python-encoding", 2),
        ("x = 1".encode("utf-16"), "python-encoding", 1),
        ("x = " + "-" * 100_000 + "1", "python-depth", None),
        ("x = 1" + "+1" * 100_000, "python-depth", None),
        (b"#" * (limits.PYTHON_FILE_BYTES + 1), "python-size", None),
    ],
    ids=range(9),
)
def test_a_file_that_python_cannot_compile_is_named(content, code, line, jailed):
    files = {"tools.py": "from lib import *\ndef f(): pass", "lib/__init__.py": content}
    [(found, _, file, at)] = findings(files, jailed=jailed)
    assert (found, file, at) == (code, "lib/__init__.py", line)


@pytest.mark.parametrize(
    "saved", [b"\xef\xbb\xbfdef f():\r\n\treturn '''a\r\nb'''", b"def f():\r return 'a\\nb'"]
)
def test_a_file_saved_on_another_system_runs_alike(saved):
    assert bound({"tools.py": saved})() == "a\nb"


def test_a_long_chain_of_operators_compiles():
    assert bound("def f(x): return x" + " + x" * 500)(x=1) == 501


def test_a_refused_program_is_never_built():
    with pytest.raises(Unreadable):
        program("import os\ndef f(): pass").build([Binding("f", "tools:f", {})], "digest")


def test_an_own_module_that_only_main_names_still_runs():
    tools = (
        "import registry, plugin\ndef f(): return registry.found\nif __name__ == '__main__': print(plugin)"
    )
    files = {
        "tools.py": tools,
        "registry.py": "found = []",
        "plugin.py": "import registry\nregistry.found += [1]",
    }
    assert bound(files)() == [1]
