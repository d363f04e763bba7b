"""What newer Pythons do differently in a sealed cell. Each test holds on every version."""

import sys

import pytest

from skillcell_worker.runner.sealed import policy


def test_a_body_can_fill_many_arenas(sealed):
    assert sealed("def f(): return len([str(number) for number in range(500_000)])") == 500_000


def test_members_that_a_module_makes_on_first_use_are_offered(sealed):
    body = """
        import typing
        from typing import *
        def f(): return [str(Pattern[str]), str(typing.Match), ForwardRef("a").__class__.__name__]
    """
    assert sealed(body) == ["typing.Pattern[str]", "typing.Match", "ForwardRef"]


@pytest.mark.parametrize(
    "path", ["dataclasses.re", "ast.re", "typing.annotationlib", "typing.evaluate_forward_ref", "typing.sys"]
)
def test_what_is_withheld_is_not_offered_on_first_use(sealed, path):
    module, member = path.split(".")
    assert sealed(f"import {module}\ndef f(): return hasattr({module}, {member!r})") is False


def test_no_view_holds_an_import_that_was_put_off(sealed):
    imports = "".join(f"import {name} as m{index}\n" for index, name in enumerate(policy.MODULES))
    views = ", ".join(f"m{index}" for index in range(len(policy.MODULES)))
    members = f"(getattr(view, name, 0) for view in [{views}] for name in dir(view))"
    kinds = sealed(f"{imports}def f(): return list({{type(each).__name__ for each in {members}}})")
    assert "function" in kinds and "lazy_import" not in kinds


def test_helpers_that_a_module_imports_on_first_use_are_there(sealed):
    body = """
        import ast, difflib
        def f(): return ast.unparse(ast.parse("a+1")), list(difflib.unified_diff(["a"], ["b"]))[-1]
    """
    assert sealed(body) == ["a + 1", "+b"]


def test_a_body_may_ask_for_its_imports_to_be_put_off(sealed):
    lazy = "lazy " if sys.version_info >= (3, 15) else ""
    body = f"""
        __lazy_modules__ = ["math"]
        import math
        {lazy}import json
        {lazy}from html import escape
        def f(): return json.dumps(escape("<")), math.gcd(4, 6)
    """
    assert sealed(body) == ['"&lt;"', 2]
