import re

import pytest
from msgspec.structs import asdict

from oversize import CASES
from skillcell import Policy, SkillcellError, StateError
from skillcell_protocol import limits
from support import EXAMPLES, approved, native, returning

pytestmark = pytest.mark.slow

UNITS = {"KiB": limits.KIB, "MiB": limits.MIB}


def test_the_table_states_every_limit_and_default_as_the_code_has_it():
    page = (EXAMPLES.parent / "docs" / "limits.md").read_text()
    rows = re.findall(r"^\| `(\w+)` \| ([\d,]+) ?(\w*)", page, re.MULTILINE)
    stated = {
        name: int(number.replace(",", "")) * (UNITS.get(unit, 1) if name.isupper() else 1)
        for name, number, unit in rows
    }
    fixed = {name: value for name, value in vars(limits).items() if name.isupper() and name[1:] != "IB"}
    defaults = {name: value for name, value in asdict(Policy()).items() if type(value) in (int, float)}
    assert stated == fixed | defaults
    assert len(rows) == len(stated)


@pytest.mark.parametrize("name", CASES)
def test_a_refusal_names_the_limit(loader, tmp_path, name):
    act = CASES[name].prepare(loader, tmp_path / "package")
    with pytest.raises(SkillcellError, match=CASES[name].cause):
        act()


def test_a_tool_name_as_long_as_mcp_allows_is_shortened_and_answers(loader, package):
    name = "a" * limits.TOOL_NAME_LENGTH
    skill = approved(loader, package(native(f"def {name}():\n    return 1\n", name)))
    exposed = loader.tools()[0]["name"]
    assert len(exposed) == limits.IDENTIFIER_LENGTH
    assert loader.call(exposed) == skill.call(name) == 1


def test_no_approval_takes_the_lock_past_its_limit(loader, package, home, monkeypatch):
    skill = approved(loader, package(returning(1)))
    monkeypatch.setattr(limits, "LOCK_BYTES", (home / "skillcell.lock").stat().st_size)
    with pytest.raises(StateError, match="would be over the limit"):
        approved(loader, package(returning(2, "more"), "more"))
    assert skill.call("get") == 1
