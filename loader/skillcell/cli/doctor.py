"""`skillcell doctor [SRC]`"""

import os
import platform
from argparse import ArgumentParser, Namespace
from typing import Any

from msgspec import to_builtins

from skillcell import jail, runtimes, steps
from skillcell.cli import FAILED, FINE, NO_SANDBOX, advice, common
from skillcell.errors import CellError, SandboxUnavailable
from skillcell.loader import Loader
from skillcell.places import place
from skillcell.terminal import one_line


def arguments(parser: ArgumentParser) -> None:
    parser.add_argument(
        "source", nargs="?", metavar="SRC", help="also list the imports and programs that it lacks"
    )
    common.json_option(parser)


def main(args: Namespace) -> int:
    with common.open_loader(args) as loader:
        core = loader.core
        facts: dict[str, Any] = {
            "system": f"Linux {platform.release()} {platform.machine()}, Python {platform.python_version()}",
            "sealed": _sealed(loader),
            "jailed": _jailed(loader),
            "policy": core.policy.file or f"{place('policy')} (there is none)",
            "lock": core.lock.path,
            "audit": core.audit.path,
            "cache": core.cache.path,
        }
        if args.source and facts["sealed"]["available"]:
            facts["package"] = _lacks(loader, common.source_of(loader, args.source), args)
    if args.json:
        common.print_json(facts)
    else:
        _show(dict(facts))
    if not facts["sealed"]["available"]:
        return NO_SANDBOX
    lacks = facts.get("package", {})
    return FAILED if lacks.get("missing_imports") or lacks.get("missing_programs") else FINE


def _sealed(loader: Loader) -> dict[str, Any]:
    try:
        with steps.run(loader.core.pools.take("parser")) as cell:
            cell.ask("unpack", b"")
    except (SandboxUnavailable, CellError) as error:
        return {"available": False, "problem": str(error)}
    return {"available": True}


def _jailed(loader: Loader) -> dict[str, Any]:
    try:
        support = jail.support(loader.core.pools)
    except (SandboxUnavailable, CellError) as error:
        return {"available": False, "problem": str(error)}
    return {"available": not support.problem, **to_builtins(support)}


def _lacks(loader: Loader, source: str, args: Namespace) -> dict[str, Any]:
    core = loader.core
    with core.refusals("doctor", source) as path:
        snapshot, gate = core.examiner.snapshot(path), core.gate()
        with core.examiner.reading(snapshot, core.context(gate, snapshot, jailed=True)) as reading:
            needs = reading.cell.ask("dependencies")
    approval = core.approval(gate, snapshot)
    runtime = runtimes.ensure(approval.runtime, core.cache.path) if approval and approval.runtime else None
    missing = runtimes.missing(needs, runtime)
    # An import's name is not the name of what provides it, and the package chose it.
    flags = ["--install"] if needs.requirements and not runtime else ["--with", "PACKAGE"]
    if approval:
        flags = advice.terms_of(approval) + advice.runtime_flags(approval.runtime) + flags
    prebuilt = approval and approval.runtime and approval.runtime.path
    command = advice.command("approve", os.path.relpath(path), args, flags)
    return {
        "missing_imports": list(missing.imports),
        "missing_programs": list(missing.programs),
        "command": command if missing.imports and not prebuilt else None,
    }


def _show(facts: dict[str, Any]) -> None:
    lacks = facts.pop("package", None)
    for kind in ("sealed", "jailed"):
        wall = facts[kind]
        details = "seccomp"
        if "abi" in wall:
            details = f"Landlock ABI {wall['abi']}, {'with' if wall['namespaces'] else 'without'} namespaces"
        facts[kind] = f"yes ({details})" if wall["available"] else f"no: {wall['problem']}"
    if lacks:
        facts["missing imports"] = ", ".join(lacks["missing_imports"]) or "none seen"
        facts["missing programs"] = ", ".join(lacks["missing_programs"]) or "none seen"
        if lacks["command"]:
            facts["to install them"] = lacks["command"]
    for key, value in facts.items():
        print(f"{key:<17}{one_line(value)}")
