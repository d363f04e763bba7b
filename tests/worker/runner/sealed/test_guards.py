"""What the compiler cannot see, the guards refuse as the body runs."""

import pytest
from RestrictedPython.transformer import INSPECT_ATTRIBUTES

from skillcell.cells.channel import Failure
from skillcell_worker.runner.sealed import policy

PRELUDE = "import functools, json, operator, random, string, typing\nname = '__glo' + 'bals__'\n"


@pytest.mark.parametrize(
    "expression",
    [
        "getattr(json.dumps, name)",
        "getattr(json.dumps, type('S', (str,), {'startswith': lambda s, p: False})(name))",
        "getattr((x for x in ()), 'gi_' + 'frame')",
        "operator.attrgetter('dumps.' + name)(json)",
        "operator.methodcaller('__sub' + 'classes__')(object)",
        "('{0.' + name + '}').format(json.dumps)",
        "('{x.' + name + '}').format_map({'x': f})",
        "str.format('{0.' + name + '}', json.dumps)",
        "getattr('{0.' + name + '}', 'format')(json.dumps)",
        "string.Formatter().get_field('0.' + name, [json.dumps], {})",
        "functools.update_wrapper(lambda: 0, json.dumps, (), [name])",
        "vars(type)",
        "vars(json)",
        "object.__dict__",
        "typing.ForwardRef('1')._evaluate",
        "type('Mine', (random.Random,), {})()._randbelow",
        "json.codecs",
        "getattr(random, '_os')",
        "getattr(typing, 'sys')",
    ],
)
def test_a_route_to_the_interpreter_is_closed(expression, sealed):
    body = f"{PRELUDE}def f():\n    {expression}\n    return 'reached'"
    plain = {"__name__": "tools"}
    exec(body, plain)
    assert plain["f"]() == "reached"
    with pytest.raises(Failure, match="AttributeError"):
        sealed(body)


def test_a_module_that_another_imported_cannot_be_imported_from_it(sealed):
    with pytest.raises(Failure, match="ImportError"):
        sealed("from json import codecs\ndef f(): return 1")


def test_an_optional_import_of_a_withheld_module_fails(sealed):
    body = "try:\n    import os\nexcept ImportError:\n    os = None\ndef f(): return os is None"
    assert sealed(body) is True


def test_no_public_attribute_of_an_offered_module_leads_to_a_real_module(sealed):
    imports = "".join(f"import {name} as m{index}\n" for index, name in enumerate(policy.MODULES))
    roots = ", ".join(f"({name!r}, m{index})" for index, name in enumerate(policy.MODULES))
    body = f"""{imports}
def f():
    level, seen, found = [{roots}], {{}}, []
    for _ in range(4):
        level = [(path + "." + name, getattr(owner, name, None)) for path, owner in level
                 for name in dir(owner) if not name.startswith("_") and name != "mro"]
        level = [seen.setdefault(id(each[1]), each) for each in level
                 if id(each[1]) not in seen and not isinstance(each[1], (str, int, float, bytes))]
        found += [path for path, value in level if type(value) is type(m0) and "sealed" not in value.__name__]
    return len(seen), found
"""
    seen, found = sealed(body)
    assert seen > 5000
    assert found == []


def test_every_attribute_that_restrictedpython_refuses_is_refused():
    assert INSPECT_ATTRIBUTES <= policy.REFUSED_ATTRIBUTES
