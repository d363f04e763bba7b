"""Starting an unapproved server to capture its tool list, which then counts towards its digest."""

import os
import re
from collections.abc import Mapping
from contextlib import closing
from tempfile import NamedTemporaryFile
from time import monotonic
from typing import Any

from msgspec import to_builtins
from msgspec.structs import replace

from skillcell.admission.admitter import Core
from skillcell.base import steps
from skillcell.base.errors import CellError, ManifestError, StateError, ToolError
from skillcell.base.terminal import one_line
from skillcell.cells import launching
from skillcell.cells import server as cells
from skillcell.cells.channel import Failure, Unsendable
from skillcell.cells.jail import results
from skillcell.cells.jail.host import Jail
from skillcell.cells.tenant import Tenant
from skillcell.review import approving
from skillcell.review.trials import Trial, grantable
from skillcell.state import runtimes
from skillcell.trust.fence import fence
from skillcell.trust.grants import Grants
from skillcell.trust.recheck import Examination
from skillcell.trust.snapshot import Snapshot, digest_of
from skillcell_protocol.messages.package import Permissions
from skillcell_protocol.messages.servers import TOOLS_FILE, VARIABLE
from skillcell_protocol.rules import names
from skillcell_protocol.rules.text import inert

_DRIFT = "The server listed other tools when it started again, so every load would be refused as drift."


def trial(
    core: Core,
    snapshot: Snapshot,
    tool: str | None,
    arguments: Mapping[str, Any] | None,
    timeout: float | None,
    terms: approving.Terms,
) -> Trial:
    """Capture the list, and then call `tool` if there is one. The server has the grants in `terms`."""
    source, grants = snapshot.source, terms.grants.resolved()
    # An earlier list that the gate refuses must not stand in the way of a new one.
    untried = _without_list(snapshot)
    with core.refusals("trial", source):
        if not os.path.isdir(source):
            raise ManifestError(f"{one_line(source)} has no room for a tool list. Unpack it into a folder.")
        gate = core.gate()
        with core.examiner.reading(untried, core.context(gate, untried)) as reading:
            name = names.UNTRUSTED + gate.require_clean(source, reading.examination)
            launch = launching.launch_of(reading.whole())
            terms = approving.with_pinned_runtime(reading, terms)
            declared = approving.declared_requirements(reading) if terms.install else ()
        spec = approving.runtime_of(core, terms, declared)
        gate.check_grants(grants, spec.path if spec else None)
    core.audit.record(
        "trial",
        name=name,
        source=source,
        digest=snapshot.digest,
        target=tool and inert(tool),
        grants=to_builtins(grants),
    )
    jail = Jail(
        core.pools,
        untried,
        grants,
        name=name,
        policy=core.policy,
        audit=core.audit,
        runtime=lambda: runtimes.ensure(spec, core.cache.path) if spec else None,
        protected=core.protected.state,
        trace=True,
    )
    seconds = core.policy.timeout if timeout is None else timeout
    outcome: dict[str, Any] = {}
    cell = None
    try:
        with closing(jail):
            with (cell := steps.run(cells.start(core.pools, jail, launch, Tenant()))):
                listing = steps.run(cell.request("list", (), monotonic() + seconds))
            snapshot, examination = _captured(core, snapshot, listing)
            outcome["tools"] = tuple(examination.tools)
            outcome["findings"] = tuple(
                str(each) for each in examination.findings if each.severity == "error"
            )
            if tool is not None:
                gate.require_clean(source, examination)
                if tool not in examination.tools:
                    raise ToolError(f"Name one of the tools of {name}: {', '.join(outcome['tools'][:20])}.")
                call, deadline = (tool, examination.tools[tool], dict(arguments or {})), monotonic() + seconds
                with (cell := steps.run(cells.start(core.pools, jail, launch, Tenant()))):
                    steps.run(cell.request("bind", (examination.program, snapshot.digest), deadline))
                    outcome["result"] = steps.run(cell.request("call", call, deadline))
    except Failure as failure:
        outcome["error"] = _DRIFT if failure.kind == "drift" else fence(failure.detail, name, snapshot.digest)
    except Unsendable as error:
        raise ToolError(f"The arguments cannot be sent: {error}.") from None
    except CellError as error:
        said = cell and cell.said and fence(cell.said, name, snapshot.digest)
        outcome["error"] = f"{str(error).partition(' `skillcell trial`')[0]} {said or ''}".rstrip()
    log = cell.process.stderr.decode(errors="replace") if cell else ""
    for variable in grants.env:
        if value := os.environ.get(variable):
            log = log.replace(value, launching.reference(variable))
    # A server that listed its tools does without the rest of what it tried meanwhile.
    tried = results.grants_for(jail.attempts if tool or "error" in outcome else ())
    suggested = grantable(core, _suggested(grants, tried, launch.permissions))
    return Trial(
        source,
        snapshot.digest,
        tuple(dict.fromkeys(jail.attempts)),
        suggested,
        stderr=log,
        is_server=True,
        **outcome,
    )


def _suggested(given: Grants, tried: Grants, asked: Permissions) -> Grants:
    # An operator who gave paths may have meant them to be narrower than the server's arguments.
    named = () if given.read or given.write else asked.read
    present = filter(os.path.exists, filter(os.path.isabs, (*tried.read, *named)))
    plain = (path for path in present if not results.is_guarded(path, write=False))
    reads = [path for path in plain if not given.covers(Grants(read=[path]).resolved())]
    variables = [name for name in asked.env if re.fullmatch(VARIABLE, name)]
    return Grants(
        read=[*given.read, *reads],
        write=[*given.write, *tried.write],
        network=[*given.network, *tried.network],
        env=[*given.env, *variables],
    )


def _without_list(snapshot: Snapshot) -> Snapshot:
    hashes = {path: value for path, value in snapshot.hashes.items() if path != TOOLS_FILE}
    files = {path: snapshot.files[path] for path in hashes}
    return replace(snapshot, files=files, hashes=hashes, digest=digest_of(hashes))


def _captured(core: Core, snapshot: Snapshot, listing: bytes) -> tuple[Snapshot, Examination]:
    """The package with this list in it."""
    source = snapshot.source
    if snapshot.files.get(TOOLS_FILE) != listing:
        try:
            # By a rename, since the package may have a link under that name.
            with NamedTemporaryFile(dir=source, prefix=".", delete=False) as draft:
                draft.write(listing)
            os.chmod(draft.name, 0o644)
            os.rename(draft.name, os.path.join(source, TOOLS_FILE))
        except OSError as error:
            raise StateError(
                f"The tool list cannot be saved in {one_line(source)}: {error.strerror}. Make that writable."
            ) from None
    with core.refusals("trial", source):
        snapshot = core.examiner.snapshot(source)
        with core.examiner.reading(snapshot, core.context(core.gate(), snapshot)) as reading:
            return snapshot, reading.whole()
