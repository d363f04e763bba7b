"""Running an unapproved package with no grants, to see what it tries."""

import os
import posixpath
from collections.abc import Mapping, Sequence
from time import monotonic
from typing import Any

from msgspec import Struct, to_builtins

from skillcell.admission.admitter import Core
from skillcell.base import steps
from skillcell.base.errors import CellError, ToolError
from skillcell.base.places import StrPath
from skillcell.cells.channel import Failure, Unsendable
from skillcell.cells.jail import results
from skillcell.cells.jail.host import Jail
from skillcell.review import approving
from skillcell.state.runtimes.layout import Runtime
from skillcell.trust.fence import fence
from skillcell.trust.grants import Grants
from skillcell.trust.recheck import Examination
from skillcell.trust.report import shell_word
from skillcell.trust.snapshot import Snapshot
from skillcell_protocol.messages.jail import Attempt
from skillcell_protocol.messages.servers import LAUNCH_FILE
from skillcell_protocol.rules import names
from skillcell_protocol.rules.paths import within
from skillcell_protocol.rules.text import inert


class Trial(Struct, frozen=True):
    """For a person. Every path, host and output in it is the package's own text."""

    source: str
    digest: str
    attempts: tuple[Attempt, ...]
    grants: Grants
    """What would allow those attempts, less any that no approval can grant."""
    returncode: int | None = None
    """Of a script."""
    stdout: str = ""
    stderr: str = ""
    result: Any = None
    """Of a tool."""
    error: str | None = None
    """Why the tool gave no result, or which limit ended the cell."""
    is_server: bool = False
    tools: tuple[str, ...] | None = None
    """Of an MCP server: those that it listed, less any that were halted. `digest` covers the list."""
    findings: tuple[str, ...] = ()
    """The errors that the gate finds in that list."""

    @property
    def flags(self) -> list[str]:
        return self.grants.flags()

    def to_dict(self) -> dict[str, Any]:
        fields: dict[str, Any] = to_builtins(self)
        return fields | {"flags": self.flags}


def trial(
    core: Core,
    source: StrPath,
    target: str | None = None,
    args: Sequence[str] = (),
    *,
    arguments: Mapping[str, Any] | None = None,
    stdin: str | bytes | None = None,
    timeout: float | None = None,
    runtime: Runtime | StrPath | None = None,
    install: bool = False,
    with_packages: Sequence[str] = (),
    grants: Grants | None = None,
) -> Trial:
    """Run a script with `args`, or call a tool with `arguments`. With no target, only import the tools.

    An MCP server's tool list is captured first, and only a server may be given `grants`.
    """
    with core.refusals("trial", source) as path:
        snapshot = core.examiner.snapshot(path)
    if LAUNCH_FILE in snapshot.files:
        from skillcell.review import server_trial as servers

        prebuilt = runtime.root if isinstance(runtime, Runtime) else runtime
        terms = approving.Terms(
            grants or Grants(), install=install, with_packages=with_packages, runtime=prebuilt
        )
        return servers.trial(core, snapshot, target, arguments, timeout, terms)
    if grants:
        raise ToolError("Only an MCP server is tried with grants. Leave them out.")
    with core.refusals("trial", source):
        gate = core.gate()
        with core.examiner.reading(snapshot, core.context(gate, snapshot, jailed=True)) as reading:
            name = names.UNTRUSTED + gate.require_clean(path, reading.examination)
            examination = reading.whole()
            declared = approving.declared_requirements(reading) if install else ()
    target = _target(snapshot, examination, target, name)
    if not isinstance(runtime, Runtime):
        terms = approving.Terms(install=install, with_packages=with_packages, runtime=runtime)
        runtime = _built(core, terms, declared)
    core.audit.record(
        "trial", name=name, source=path, digest=snapshot.digest, target=target and inert(target)
    )
    jail = Jail(
        core.pools,
        snapshot,
        Grants(),
        name=name,
        policy=core.policy,
        audit=core.audit,
        runtime=lambda: runtime,
        protected=core.protected.state,
        trace=True,
    )
    outcome: dict[str, Any]
    try:
        if target is None or target in examination.tools:
            deadline = monotonic() + (core.policy.timeout if timeout is None else timeout)
            outcome = {"result": steps.run(_call(jail, snapshot, examination, target, arguments, deadline))}
        else:
            # Relative arguments then mean what they will mean to `skillcell run`.
            done = steps.run(jail.run(target, args, stdin=stdin, timeout=timeout, start=os.getcwd()))
            outcome = {"returncode": done.returncode, "stdout": done.stdout, "stderr": done.stderr}
    except Failure as failure:
        outcome = {"error": fence(failure.detail, name, snapshot.digest)}
    except Unsendable as error:
        raise ToolError(f"The arguments cannot be sent: {error}.") from None
    except CellError as error:
        outcome = {"error": str(error)}
    finally:
        jail.close()
    grants = grantable(core, results.grants_for(jail.attempts))
    return Trial(path, snapshot.digest, tuple(jail.attempts), grants, **outcome)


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


def _built(core: Core, terms: approving.Terms, declared: tuple[str, ...]) -> Runtime | None:
    from skillcell.state import runtimes

    spec = approving.runtime_of(core, terms, declared)
    return None if spec is None else runtimes.ensure(spec, core.cache.path)


def _call(
    jail: Jail,
    snapshot: Snapshot,
    examination: Examination,
    tool: str | None,
    arguments: Mapping[str, Any] | None,
    deadline: float,
) -> steps.Steps[Any]:
    with (yield from jail.functions()) as cell:
        yield from cell.request("bind", (examination.program,), deadline)
        if tool is None:
            return None
        return (
            yield from cell.request("call", (tool, examination.tools[tool], dict(arguments or {})), deadline)
        )


def grantable(core: Core, grants: Grants) -> Grants:
    def clear_of(paths: Sequence[str], protected: Sequence[str]) -> list[str]:
        return [
            path for path in paths if not any(within(path, each) or within(each, path) for each in protected)
        ]

    state, code = core.protected.state, core.protected.code
    read, write = clear_of(grants.read, state), clear_of(grants.write, (*state, *code))
    return Grants(read=read, write=write, network=grants.network, env=grants.env)
