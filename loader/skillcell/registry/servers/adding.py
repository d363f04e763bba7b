"""Pins a server's code, and writes its package into quarantine. Nothing of it runs."""

import json
import os
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

import msgspec

from skillcell.api.loader import Loader
from skillcell.base.places import StrPath, real_path
from skillcell.base.terminal import one_line
from skillcell.cells import launching
from skillcell.registry.adding import move_into_place, quarantine, write_files
from skillcell.registry.servers import commands
from skillcell.registry.servers.plan import Plan, Unaddable
from skillcell.review.outcome import grantable
from skillcell.state import runtimes
from skillcell.trust.approvals import RuntimeSpec
from skillcell.trust.grants import Grants
from skillcell.trust.report import refusal
from skillcell_protocol import limits
from skillcell_protocol.messages.package import Files
from skillcell_protocol.messages.servers import LAUNCH_FILE, TOOLS_FILE, Launch
from skillcell_protocol.rules import names
from skillcell_protocol.rules.text import is_identifier


class Added(NamedTuple):
    name: str
    source: str
    """The package's folder."""
    packages: int
    """How many dependencies are pinned."""
    grants: Grants
    """What it will likely need: its variables, and to read the paths that it was given."""
    notes: list[str]


def add(loader: Loader, plan: Plan, into: StrPath | None = None, update: bool = False) -> Added:
    name = names.package_name(plan.name)
    if name is None or not is_identifier(name):
        raise Unaddable("A server's name is ASCII letters, digits, - and _, with no __ and no _ at the end.")
    variables = plan.variables | launching.referenced(*plan.command, *plan.env.values())
    asks = {key: sorted(value) for key, value in {"read": plan.paths, "env": variables}.items() if value}
    fields: dict[str, object] = {"name": name, "command": plan.command, "env": plan.env, "permissions": asks}
    _launch_file(fields)  # Before the download.
    command, spec = _installed(loader._cache.path, plan)
    files = plan.files | {LAUNCH_FILE: _launch_file(fields | {"command": command, "runtime": spec})}
    with quarantine("Servers", into, "servers") as home:
        target = home / name
        _save(loader, files, target, update)
    grants = grantable(
        loader._admitter.protected, Grants(read=plan.paths, env=tuple(variables)).with_paths(real_path)
    )
    return Added(name, str(target), len(spec.wheels + spec.node_packages) if spec else 0, grants, plan.notes)


def _installed(cache: str, plan: Plan) -> tuple[list[str], RuntimeSpec | None]:
    if plan.files and os.path.basename(plan.command[0]) not in commands.LAUNCHERS:
        spec = runtimes.resolve(plan.requirements) if plan.requirements else None
        if spec:
            runtimes.ensure(spec, cache)
        return plan.command, spec
    request = commands.parse(plan.command)
    spec = runtimes.resolve([*request.requirements, *plan.requirements])
    return commands.command(request, spec, runtimes.ensure(spec, cache).root), spec


def _launch_file(fields: dict[str, object]) -> bytes:
    try:
        content = msgspec.to_builtins({key: value for key, value in fields.items() if value})
        msgspec.convert(content, Launch)
        return (json.dumps(content, indent=2, ensure_ascii=False) + "\n").encode()
    except (msgspec.ValidationError, UnicodeError):
        raise Unaddable(
            f"A command has 1 to {limits.SERVER_WORDS} words, of at most {limits.SERVER_WORD_LENGTH} "
            "characters of UTF-8, and a variable's name is letters, digits and _. Correct it."
        ) from None


def _save(loader: Loader, files: Files, target: Path, update: bool) -> None:
    """`target` changes whole or not at all."""
    if os.path.lexists(target):
        if not (target / LAUNCH_FILE).is_file() or (target / ".git").exists():
            raise Unaddable(f"{one_line(str(target))} is not a server that was added. Choose another --to.")
        old = loader._examiner.snapshot(str(target)).files
        if files == {path: data for path, data in old.items() if path != TOOLS_FILE}:
            return
        if not update:
            raise Unaddable(
                f"{one_line(str(target))} holds another version or command. --update replaces it, which "
                "needs a new trial and approval."
            )
    target.parent.mkdir(parents=True, exist_ok=True)
    with TemporaryDirectory(prefix=".", dir=target.parent) as nearby:
        write_files(draft := Path(nearby, "new"), files)
        report = loader.inspect(draft)
        if report.digest is None:
            raise refusal(str(target), report.findings)
        loader._audit.record("fetch", source=str(target), digest=report.digest, origin="server")
        move_into_place({target: draft})
