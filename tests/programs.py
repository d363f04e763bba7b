"""Helpers for tests of a package's Python."""

from skillcell_protocol.rules import names
from skillcell_worker.parser.python.program import Binding, Program
from skillcell_worker.runner.calls import Calls
from support import encoded


def program(files, jailed=False):
    """`files` is {path: text or bytes}, or the text of tools.py."""
    files = {"tools.py": files} if isinstance(files, str) else files
    return Program({path: encoded(text) for path, text in files.items()}, jailed)


def built(files, handler="tools:f", jailed=False, parameters=None, default_args=None):
    source = program(files, jailed)
    function = source.resolve(handler)
    assert source.check() == []
    return source.build([Binding("f", handler, parameters or function.parameters, default_args)], "digest")


def bound(files, handler="tools:f", import_module=None, **terms):
    """The handler, bound in this process."""
    calls = Calls(import_module)
    calls.bind(built(files, handler, jailed=import_module is not None, **terms))
    return lambda **arguments: calls.call("f", names.implementation("digest", handler), arguments)


def findings(files, handler="tools:f", jailed=False):
    source = program(files, jailed)
    source.resolve(handler)
    return [(each.code, each.names, each.file, each.line) for each in source.check()]
