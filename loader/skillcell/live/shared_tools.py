"""The three tools through which a model uses any Agent Skill."""

from functools import partial
from typing import Any

import msgspec

from skillcell.base.errors import ToolError
from skillcell.base.steps import Steps
from skillcell.cells.tenant import SHARED, Tenant
from skillcell.live import presenting
from skillcell.live.dispatch import Arguments, Env
from skillcell.live.skill import Skill
from skillcell.live.table import Table
from skillcell.trust.pin import Pin
from skillcell_protocol.rules.text import inert


class _Load(msgspec.Struct, forbid_unknown_fields=True):
    """Get a skill's instructions. Do this before using the skill."""

    name: str


class _Read(_Load):
    """Read a text file of a skill, by its path from the skill's folder."""

    path: str


class _Run(_Load):
    """Run a script of a skill in a sandbox, by its path from the skill's folder."""

    script: str
    args: list[str] = []


_TOOLS: dict[str, type[_Load]] = {"load_skill": _Load, "read_skill_file": _Read, "run_skill_script": _Run}


def definitions(pins: list[Pin]) -> list[dict[str, Any]]:
    listed = []
    for name, shape in _TOOLS.items():
        schema = msgspec.json.schema(shape)["$defs"][shape.__name__]
        del schema["title"]
        description = schema.pop("description")
        if shape is _Load:
            description += " The skills:\n" + presenting.catalog(pins)
        listed.append(presenting.definition(name, description, schema))
    return listed


def call(table: Table, tool: str, arguments: Arguments, timeout: float | None, env: Env = None) -> Steps[Any]:
    return (
        yield from do(*parse(table, tool, arguments), SHARED if env is None else Tenant(env=env), timeout)
    )


def parse(table: Table, tool: str, arguments: Arguments) -> tuple[Skill, _Load]:
    try:
        asked = msgspec.convert(arguments or {}, _TOOLS[tool])
    except msgspec.ValidationError:
        fields = ", ".join(_TOOLS[tool].__struct_fields__)
        raise ToolError(f"{tool} takes {fields}, of the types in its schema.") from None
    skill = table.find(asked.name)
    # A package of functions offers a model those functions, and no other way into its files.
    if not skill._pin.examination.has_instructions:
        raise ToolError(f"{inert(asked.name)} is not an Agent Skill. Call its own tools.")
    return skill, asked


def do(skill: Skill, asked: _Load, tenant: Tenant, timeout: float | None) -> Steps[Any]:
    if isinstance(asked, _Run):
        done = yield from skill._dispatcher.run(
            "run", asked.script, asked.args, tenant=tenant, timeout=timeout
        )
        return {"returncode": done.returncode, "stdout": done.stdout, "stderr": done.stderr}
    if isinstance(asked, _Read):
        return (yield partial(skill.read, asked.path))
    yield from (dispatcher := skill._dispatcher).check_approved()
    return (yield partial(presenting.instructions, dispatcher.pin))
