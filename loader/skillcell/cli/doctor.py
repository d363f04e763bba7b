"""`skillcell doctor [SRC]`"""

import os
import platform
from argparse import ArgumentParser, Namespace
from typing import Any

from skillcell.api.loader import Loader
from skillcell.base.places import place
from skillcell.base.terminal import one_line
from skillcell.cli import FAILED, FINE, NO_SANDBOX, advice, checkup, common
from skillcell.state import runtimes
from skillcell.state.policy_file import load_policy


def arguments(parser: ArgumentParser) -> None:
    parser.add_argument(
        "source", nargs="?", metavar="SRC", help="also list the imports and programs that it lacks"
    )
    common.json_option(parser)


def main(args: Namespace) -> int:
    policy, cache = load_policy(args.policy), place("cache")
    scratch = _writable_along(cache)  # A container may have no other place to write.
    facts: dict[str, Any] = {
        "system": f"Linux {platform.release()} {platform.machine()}, Python {platform.python_version()}",
        "sealed": checkup.check(policy, scratch, jailed=False),
        "jailed": checkup.check(policy, scratch, jailed=True),
        "policy": policy.file or f"{place('policy')} (there is none)",
        "lock": place("lock", args.lock),
        "audit": place("audit", args.audit),
        "cache": cache,
    }
    if facts["jailed"]["available"] and not scratch:
        problem = f"{cache} cannot be written to. Jails need a writable cache"
        facts["jailed"] |= {"available": False, "problem": problem}
    if args.source and facts["sealed"]["available"]:
        with common.open_loader(args) as loader:
            facts["package"] = _missing_dependencies(loader, common.source_of(loader, args.source), args)
    if args.json:
        common.print_json(facts)
    else:
        _show(dict(facts))
    if not facts["sealed"]["available"]:
        return NO_SANDBOX
    lacks = facts.get("package", {})
    return FAILED if lacks.get("missing_imports") or lacks.get("missing_programs") else FINE


def _writable_along(folder: str) -> str | None:
    """The folder, or the one that it would be made in, if we may write there."""
    while not os.path.lexists(folder):
        folder = os.path.dirname(folder)
    return folder if os.path.isdir(folder) and os.access(folder, os.W_OK | os.X_OK) else None


def _missing_dependencies(loader: Loader, source: str, args: Namespace) -> dict[str, Any]:
    with loader._admitter.refusals("doctor", source) as path:
        snapshot = loader._examiner.snapshot(path)
        with loader._admitter.reading(snapshot, jailed=True) as reading:
            needs = reading.cell.ask("dependencies")
    approval = loader._admitter.approval(loader._admitter.gate(), snapshot)
    runtime = runtimes.ensure(approval.runtime, loader._cache.path) if approval and approval.runtime else None
    imports, programs = runtimes.missing(needs, runtime)
    # An import's name is not the name of what provides it, and the package chose it.
    flags = ["--install"] if needs.requirements and not runtime else ["--with", "PACKAGE"]
    if approval:
        flags = advice.terms_and_runtime_of(approval) + flags
    prebuilt = approval and approval.runtime and approval.runtime.path
    installable = imports and not prebuilt
    command = advice.command("approve", os.path.relpath(path), args, flags) if installable else None
    return {"missing_imports": imports, "missing_programs": programs, "command": command}


def _show(facts: dict[str, Any]) -> None:
    lacks = facts.pop("package", None)
    for kind in ("sealed", "jailed"):
        outcome = facts[kind]
        details = "seccomp"
        if "abi" in outcome:
            details = (
                f"Landlock ABI {outcome['abi']}, {'with' if outcome['namespaces'] else 'without'} namespaces"
            )
        facts[kind] = f"yes ({details})" if outcome["available"] else f"no: {outcome['problem']}"
    if lacks:
        facts["missing imports"] = ", ".join(lacks["missing_imports"]) or "none seen"
        facts["missing programs"] = ", ".join(lacks["missing_programs"]) or "none seen"
        if lacks["command"]:
            facts["to install them"] = lacks["command"]
    for key, value in facts.items():
        print(f"{key:<17}{one_line(value)}")
