import sys
from importlib.util import module_from_spec

import pytest

from skillcell_worker.runner.sealed.shelf import Shelf


@pytest.mark.parametrize("has_bytecode", [True, False])
def test_a_kept_module_loads_whether_or_not_python_ships_bytecode(has_bytecode, monkeypatch, tmp_path):
    monkeypatch.delitem(sys.modules, "colorsys", raising=False)
    if not has_bytecode:
        monkeypatch.setattr(sys, "pycache_prefix", str(tmp_path))
    shelf = Shelf()
    shelf.add("colorsys")
    shelf.add("no_such_module")
    module = module_from_spec(shelf.find_spec("colorsys"))
    shelf.exec_module(module)
    assert module.rgb_to_hsv(1, 0, 0) == (0, 1, 1)
    assert shelf.find_spec("no_such_module") is None
