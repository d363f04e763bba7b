"""Starting an unapproved server to capture its tool list, which then counts towards its digest."""

import os
import re
from contextlib import closing
from tempfile import NamedTemporaryFile
from time import monotonic
from typing import Any

from msgspec import to_builtins
from msgspec.structs import replace

from skillcell.admission.admitter import Admitter
from skillcell.admission.examiner import Examiner
from skillcell.base import steps
from skillcell.base.errors import CellError, ManifestError, StateError, ToolError
from skillcell.base.places import real_path
from skillcell.base.terminal import one_line
from skillcell.cells import launching
from skillcell.cells.cell import Failure
from skillcell.cells.jail import results
from skillcell.cells.server import ServerKind
from skillcell.cells.tenant import Tenant
from skillcell.cells.terms import Site, Terms, unwatched
from skillcell.review import approving
from skillcell.review.outcome import Trial, grantable, recording
from skillcell.trust.fence import fence
from skillcell.trust.grants import Grants
from skillcell.trust.snapshot import Snapshot, digest_of
from skillcell_protocol.messages.package import Permissions
from skillcell_protocol.messages.servers import TOOLS_FILE, VARIABLE
from skillcell_protocol.rules import names
from skillcell_protocol.rules.text import inert

_DRIFT = "The server listed other tools when it started again, so every load would be refused as drift."


def try_server(
    admitter: Admitter,
    examiner: Examiner,
    site: Site,
    snapshot: Snapshot,
    tool: str | None,
    arguments: dict[str, Any],
    seconds: float,
    chosen: approving.Choices,
) -> Trial:
    """Capture the list, and then call `tool` if there is one. The server has the chosen grants."""
    source, grants, gate = snapshot.source, chosen.grants.with_paths(real_path), admitter.gate()
    # An earlier list that the gate refuses must not stand in the way of a new one.
    untried = _without_list(snapshot)
    with admitter.refusals("trial", source):
        if not os.path.isdir(source):
            raise ManifestError(f"{one_line(source)} has no room for a tool list. Unpack it into a folder.")
        with admitter.reading(untried) as reading:
            name = names.UNTRUSTED + gate.require_clean(source, reading.examination)
            unlisted = reading.whole()
            chosen = approving.with_pinned_runtime(reading, chosen)
            declared = approving.declared_requirements(reading) if chosen.install else ()
        spec = approving.runtime_of(chosen, declared, site.cache)
        gate.check_grants(grants, spec.path if spec else None)
    facts = {"digest": snapshot.digest, "target": tool and inert(tool), "grants": to_builtins(grants)}
    site.audit.record("trial", name=name, source=source, **facts)
    kind = ServerKind(site, untried, unlisted, Terms(name, source, grants, spec), True)

    def explain(error: Failure | CellError) -> str:
        if isinstance(error, Failure):
            return _DRIFT if error.kind == "drift" else fence(error.detail, name, snapshot.digest)
        said = kind.latest and kind.latest.said and fence(kind.latest.said, name, snapshot.digest)
        return f"{str(error).partition(' `skillcell trial`')[0]} {said or ''}".rstrip()

    with closing(kind), recording(explain) as outcome:
        cell, listing = steps.run(kind.open(Tenant(), monotonic() + seconds, unwatched, "list", ()))
        cell.close()
        _save_list(snapshot, listing)
        with (
            admitter.refusals("trial", source),
            admitter.reading(snapshot := examiner.snapshot(source)) as reading,
        ):
            listed = reading.whole()
        outcome["tools"] = tuple(listed.tools)
        outcome["findings"] = tuple(str(each) for each in listed.findings if each.severity == "error")
        if tool is not None:
            gate.require_clean(source, listed)
            if tool not in listed.tools:
                raise ToolError(f"Name one of the tools of {name}: {', '.join(outcome['tools'][:20])}.")
            deadline, bind = monotonic() + seconds, (listed.program, snapshot.digest)
            with steps.run(kind.open(Tenant(), deadline, unwatched, "bind", bind))[0] as cell:
                outcome["result"] = steps.run(
                    cell.request("call", (tool, listed.tools[tool], arguments), deadline)
                )
    log = kind.latest.process.stderr.decode(errors="replace") if kind.latest else ""
    for variable in grants.env:
        if value := os.environ.get(variable):
            log = log.replace(value, launching.reference(variable))
    attempts = tuple(dict.fromkeys(kind.jail.log.attempts))
    # A server that listed its tools does without the rest of what it tried meanwhile.
    tried = results.grants_for(attempts if tool or outcome["error"] else ())
    suggested = grantable(admitter.protected, _suggested(grants, tried, kind.launch.permissions))
    return Trial(source, snapshot.digest, attempts, suggested, stderr=log, is_server=True, **outcome)


def _suggested(given: Grants, tried: Grants, asked: Permissions) -> Grants:
    # An operator who gave paths may have meant them to be narrower than the server's arguments.
    named = () if given.read or given.write else asked.read
    present = filter(os.path.exists, filter(os.path.isabs, (*tried.read, *named)))
    plain = (path for path in present if not results.is_guarded(path, write=False))
    reads = [path for path in plain if not given.covers(Grants(read=[path]).with_paths(real_path))]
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


def _save_list(snapshot: Snapshot, listing: bytes) -> None:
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
