"""Running an unapproved package with no grants, to see what it tries."""

import os
import posixpath
from collections.abc import Mapping, Sequence
from contextlib import closing
from time import monotonic
from typing import Any

from skillcell.admission.admitter import Admitter
from skillcell.admission.examiner import Examiner
from skillcell.base import steps
from skillcell.base.errors import CellError, ToolError
from skillcell.base.places import StrPath
from skillcell.cells import kinds
from skillcell.cells.cell import Failure
from skillcell.cells.jail import results
from skillcell.cells.tenant import Tenant
from skillcell.cells.terms import Site, Terms, unwatched
from skillcell.review import approving
from skillcell.review.outcome import Trial, grantable, recording
from skillcell.review.server_trial import try_server
from skillcell.trust.fence import fence
from skillcell.trust.grants import Grants
from skillcell.trust.recheck import Examination
from skillcell.trust.report import shell_word
from skillcell.trust.snapshot import Snapshot
from skillcell_protocol.messages.servers import LAUNCH_FILE
from skillcell_protocol.rules import names
from skillcell_protocol.rules.text import inert


def trial(
    admitter: Admitter,
    examiner: Examiner,
    site: Site,
    source: StrPath,
    target: str | None = None,
    args: Sequence[str] = (),
    *,
    arguments: Mapping[str, Any] | None = None,
    stdin: str | bytes | None = None,
    timeout: float | None = None,
    runtime: StrPath | None = None,
    install: bool = False,
    with_packages: Sequence[str] = (),
    grants: Grants | None = None,
) -> Trial:
    """Run a script with `args`, or call a tool with `arguments`. With no target, only import the tools.

    An MCP server's tool list is captured first, and only a server may be given `grants`.
    """
    with admitter.refusals("trial", source) as path:
        snapshot = examiner.snapshot(path)
    chosen = approving.Choices(
        grants or Grants(), install=install, with_packages=with_packages, runtime=runtime
    )
    seconds = site.policy.timeout if timeout is None else timeout
    if LAUNCH_FILE in snapshot.files:
        return try_server(admitter, examiner, site, snapshot, target, dict(arguments or {}), seconds, chosen)
    if grants:
        raise ToolError("Only an MCP server is tried with grants. Leave them out.")
    with admitter.refusals("trial", source), admitter.reading(snapshot, jailed=True) as reading:
        name = names.UNTRUSTED + admitter.gate().require_clean(path, reading.examination)
        examination = reading.whole()
        declared = approving.declared_requirements(reading) if install else ()
    target = _target(snapshot, examination, target, name)
    terms = Terms(name, path, Grants(), approving.runtime_of(chosen, declared, site.cache))
    site.audit.record(
        "trial", name=name, source=path, digest=snapshot.digest, target=target and inert(target)
    )

    def explain(error: Failure | CellError) -> str:
        if isinstance(error, Failure):
            return fence(error.detail, name, snapshot.digest)
        return str(kind.jail.log.lost(error))

    kind = kinds.choose(site, snapshot, examination, terms, trace=True)
    with closing(kind), recording(explain) as outcome:
        if target and target not in examination.tools:
            # Relative arguments then mean what they will mean to `skillcell run`.
            done = steps.run(kind.jail.run(target, args, stdin=stdin, timeout=seconds, start=os.getcwd()))
            outcome.update(returncode=done.returncode, stdout=done.stdout, stderr=done.stderr)
        else:
            deadline = monotonic() + seconds
            with steps.run(kind.start(Tenant(), deadline, unwatched)) as cell:
                if target:
                    call = (target, examination.tools[target], dict(arguments or {}))
                    outcome["result"] = steps.run(cell.request("call", call, deadline))
    attempts = tuple(kind.jail.log.attempts)
    suggested = grantable(admitter.protected, results.grants_for(attempts))
    return Trial(path, snapshot.digest, attempts, suggested, **outcome)


def _target(snapshot: Snapshot, examination: Examination, target: str | None, name: str) -> str | None:
    if examination.format == "mcp-bundle" and target is None:
        raise ToolError(
            f"To try this bundle's server, begin with: skillcell add {shell_word(snapshot.source)}"
        )
    functions = [tool for tool, implementation in examination.tools.items() if implementation]
    if target is None and functions:
        return None
    scripts = [path for path in snapshot.files if path.endswith((".py", ".sh", ".js", ".mjs", ".cjs"))]
    if target is None and len(scripts) == 1:
        return scripts[0]
    if target and (target in functions or posixpath.normpath(target) in snapshot.files):
        return target
    choices = ", ".join(map(inert, (functions or scripts)[:20])) or "it has none"
    raise ToolError(f"Name one of the tools or scripts of {name}: {choices}.")
