import importlib
import sys

import pytest

from programs import bound, built
from skillcell_protocol.rules import names
from skillcell_worker.failure import Failed
from skillcell_worker.runner import calls, dummy


def failure(function, *values, **named):
    with pytest.raises(Failed) as caught:
        function(*values, **named)
    return caught.value.kind, caught.value.detail


def test_calls_share_their_modules_state_and_the_handler_taken_at_bind():
    f = bound("n = 0\ndef f():\n    global n, f\n    n += 1\n    f = None\n    return n")
    assert [f(), f()] == [1, 2]


@pytest.mark.parametrize(("tool", "digest"), [("f", "other"), ("g", "digest")])
def test_another_hash_or_tool_is_drift(tool, digest):
    cell = calls.Calls()
    cell.bind(built("def f(): return 1"))
    assert cell.call("f", names.implementation("digest", "tools:f"), {}) == 1
    assert failure(cell.call, tool, names.implementation(digest, "tools:f"), {})[0] == "drift"


@pytest.mark.parametrize("source", ["if False:\n    def f(): pass", "@(lambda g: 1)\ndef f(): pass"])
def test_a_handler_that_is_gone_at_bind_is_drift(source):
    assert failure(bound, source)[0] == "drift"


@pytest.mark.parametrize(
    ("arguments", "detail"),
    [
        ({}, '"n" is a required property'),
        ({"n": ["1"]}, 'argument n.0: "1" is not of type "integer"'),
        ({"n": [], "m": 1}, "'m' was unexpected"),
        ({"n": "x" * 100_000}, 'is not of type "array"'),
    ],
)
def test_wrong_arguments_are_named_with_the_cause(arguments, detail):
    kind, said = failure(bound("def f(n: list[int]): pass"), **arguments)
    assert kind == "arguments"
    assert detail in said[:500]


@pytest.mark.parametrize("decorator", ["", "@(lambda g: lambda **named: g(**named))\n"])
@pytest.mark.parametrize("arguments", [{}, {"n": 1, "m": 1}])
def test_arguments_that_pass_the_schema_and_miss_the_signature_are_wrong(arguments, decorator):
    f = bound(decorator + "def f(n): return n + ''", parameters={"type": "object"})
    assert failure(f, **arguments)[0] == "arguments"
    assert failure(f, n=1)[0] == "raised"


def test_every_kind_of_parameter_is_passed_by_name():
    f = bound("def f(a, b=2, c=3, /, d=4, *rest, e, **more: int): return [a, b, c, d, e, more]")
    assert f(a=1, c=0, e=5, z=6) == [1, 2, 0, 4, 5, {"z": 6}]
    assert failure(f, a=1, e=5, z="6")[0] == "arguments"


def test_default_arguments_are_merged_checked_and_fresh_each_time():
    f = bound("def f(a: list, b: int):\n    a.append(b)\n    return a", default_args={"a": [], "b": "bad"})
    assert [f(b=1), f(b=2)] == [[1], [2]]
    assert failure(f)[1].startswith("argument b")


def test_a_schema_is_never_fetched(tmp_path):
    (tmp_path / "open.json").write_text("{}")
    kind, detail = failure(bound("def f(): pass", parameters={"$ref": (tmp_path / "open.json").as_uri()}))
    assert (kind, detail.partition(":")[0]) == ("arguments", "the tool's schema cannot check any arguments")


@pytest.mark.parametrize(
    ("statement", "said"),
    [
        ("import json; json.loads('')", "JSONDecodeError: Expecting value: line 1 column 1 (char 0)"),
        ("exit(3)", "SystemExit: 3"),
        ("raise KeyboardInterrupt", "KeyboardInterrupt"),
        ("raise type('Odd', (Exception,), {'__str__': lambda _: exit()})", "Odd"),
    ],
)
def test_a_body_that_raises_gives_type_message_file_and_line(statement, said):
    expected = ("raised", f"{said} (tools.py, line 2)")
    assert failure(bound(f"def f():\n    {statement}")) == expected
    assert failure(bound, f"def f(): pass\n{statement}") == expected


def test_running_out_of_memory_is_left_to_the_cell():
    with pytest.raises(MemoryError):
        bound("def f(): raise MemoryError")()


@pytest.mark.parametrize(
    ("result", "data"),
    [
        ("{1: {2}, 'b': b'x', 'c': 2**70, 'd': '\\ud800'}", {"1": [2], "b": b"x", "c": 2**70, "d": "\ud800"}),
        ("[{True: 1, None: 2}]", [{"true": 1, "null": 2}]),
        ("[datetime.date(2024, 1, 2), decimal.Decimal('1.10')]", ["2024-01-02", "1.10"]),
        ("dataclasses.make_dataclass('P', ['x'])(collections.Counter('aa'))", {"x": {"a": 2}}),
        ("[range(2), {'a': 1}.keys(), collections.deque([1]), (n for n in [1])]", [[0, 1], ["a"], [1], [1]]),
        ("type('S', (str,), {})('a')", "a"),
    ],
)
def test_a_result_becomes_data(result, data):
    assert bound(f"import collections, dataclasses, datetime, decimal\ndef f(): return {result}")() == data


@pytest.mark.parametrize("result", ["object()", "f", "{(1, 2): 3}", "(loop := []).append(loop) or loop"])
def test_a_result_that_is_not_data_is_refused(result):
    assert failure(bound(f"def f(): return {result}"))[0] == "result"


def test_full_python_runs_coroutines_and_names_the_line_that_raised(package, monkeypatch):
    files = {
        "slow_tool.py": "import asyncio\nasync def f(n):\n    return 1 / await asyncio.to_thread(int, n)"
    }
    monkeypatch.syspath_prepend(package(files))
    f = bound(files, "slow_tool:f", importlib.import_module)
    assert f(n="2") == 0.5
    assert failure(f, n="0") == ("raised", "ZeroDivisionError: division by zero (slow_tool.py, line 3)")
    del sys.modules["slow_tool"]


def test_warming_up_leaves_no_module_behind():
    dummy.run()
    modules = dict(sys.modules)
    dummy.run()
    assert sys.modules == modules
