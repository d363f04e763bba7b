"""What this machine can do, shown by doing it with throw-away packages, lock, log and cache."""

from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from msgspec import to_builtins

from skillcell.api.loader import Loader
from skillcell.base.errors import SandboxUnavailable, SkillcellError
from skillcell.cells.jail import machine
from skillcell.live.skill import Skill
from skillcell.trust.grants import Grants
from skillcell.trust.policy import Policy

_FUNCTION = 'def double(number: int) -> int:\n    """Twice a number."""\n    return 2 * number\n'
_SKILL = "---\nname: script\ndescription: Doubles a number.\n---\nIt has one script.\n"
_SCRIPT = "import sys\nprint(2 * int(sys.argv[1]))\n"


def check(policy: Policy, scratch: str | None, *, jailed: bool) -> dict[str, Any]:
    """Load and call a function with no grants. If `jailed`, do that in a jail, and run a script in one.

    Of the policy only the limits count. Its other rules are about packages, and could refuse these.
    """
    limits = Policy(timeout=policy.timeout, memory_mb=policy.memory_mb, processes=policy.processes, spares=2)
    facts: dict[str, Any] = {}
    try:
        with (
            TemporaryDirectory(prefix="skillcell-", dir=scratch) as folder,
            Loader(
                limits, lock=f"{folder}/lock", audit=f"{folder}/log", cache_dir=f"{folder}/cache", prestart=()
            ) as loader,
        ):
            if jailed:
                facts.update(to_builtins(machine.support(loader._pools)))
                machine.require(loader._pools)
                _run_script(loader, Path(folder))
            _call(loader, Path(folder), Grants(full_python=jailed))
    except SandboxUnavailable as error:
        problem = str(error)
    except (SkillcellError, OSError) as error:
        problem = f"skillcell's own test package failed. {error} {getattr(error, 'detail', '')}".rstrip()
    else:
        return {"available": True, **facts}
    return {"available": False, **facts, "problem": facts.get("problem") or problem}


def _run_script(loader: Loader, folder: Path) -> None:
    (source := folder / "script").mkdir()
    (source / "SKILL.md").write_text(_SKILL)
    (source / "double.py").write_text(_SCRIPT)
    done = _load(loader, source, Grants()).run("double.py", ["21"])
    if (done.returncode, done.stdout) != (0, "42\n"):
        raise SkillcellError(f"Its script ended with status {done.returncode}: {done.stderr or done.stdout}")


def _call(loader: Loader, folder: Path, grants: Grants) -> None:
    (source := folder / "function.py").write_text(_FUNCTION)
    if (result := _load(loader, source, grants).call("double", {"number": 21})) != 42:
        raise SkillcellError(f"Its function gave {result!r} for twice 21.")


def _load(loader: Loader, source: Path, grants: Grants) -> Skill:
    loader.approve(source, digest=loader.inspect(source).digest, grants=grants)
    return loader.load(source)
