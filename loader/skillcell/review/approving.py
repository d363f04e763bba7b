"""The operator's two changes to the lock: approval and revocation."""

import logging
import os
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

from msgspec import Struct, to_builtins
from msgspec.structs import replace

from skillcell.admission.admitter import Core
from skillcell.admission.examiner import Reading
from skillcell.base.errors import ManifestError, SkillcellError, StateError, UntrustedManifestError
from skillcell.base.finding import Finding
from skillcell.base.places import StrPath
from skillcell.base.terminal import one_line
from skillcell.review import inspecting
from skillcell.state import snapshots
from skillcell.state.lock import approval_at, canonical
from skillcell.trust.approvals import Approval, Approvals, RuntimeSpec
from skillcell.trust.grants import Grants, strings
from skillcell.trust.report import refusal
from skillcell.trust.snapshot import Snapshot
from skillcell_protocol import wire
from skillcell_protocol.messages.package import Files
from skillcell_protocol.rules import names


class Terms(Struct, frozen=True):
    """What the operator chooses at an approval. docs/reference.md describes each."""

    grants: Grants = Grants()
    name: str | None = None
    prefix: str | None = None
    allow_tools: Sequence[str] = ()
    prefer_keys: Sequence[str] = ()
    withhold_text: bool | None = None
    install: bool = False
    with_packages: Sequence[str] = ()
    runtime: StrPath | RuntimeSpec | None = None

    def choices(self) -> dict[str, Any]:
        """The fields of a Context that these terms set."""
        if names.package_name("x" if self.name is None else self.name, self.prefix or "") is None:
            raise ManifestError(
                "That name or prefix cannot be a package's. Use letters, digits, `-` and `_`, with no `__` "
                "and no `_` at the end."
            )
        naming = (
            {"name": self.name, "prefix": self.prefix or ""} if self.name or self.prefix is not None else {}
        )
        jailed = bool(self.grants or self.install or self.with_packages or self.runtime)
        tools, keys = strings(self.allow_tools), strings(self.prefer_keys)
        return {**naming, "allow_tools": tools, "prefer_keys": keys, "jailed": jailed}


def approve(core: Core, source: StrPath, digest: str | None, terms: Terms) -> Approval:
    choices = terms.choices()
    with core.refusals("approve", source) as path:
        snapshot = core.examiner.snapshot(path)
        core.examiner.signers(snapshot, core.policy.keys)
        gate = core.gate()
        context = core.context(gate, snapshot, **choices)
        with core.examiner.reading(snapshot, context) as reading:
            name = gate.require_clean(path, reading.examination)
            capabilities = map(inspecting.made_inert, reading.capabilities())
            requirements = declared_requirements(reading) if terms.install else ()
            terms = with_pinned_runtime(reading, terms)
        if digest != snapshot.digest:
            raise UntrustedManifestError(
                f"{one_line(path)} has the digest {snapshot.digest}, which is not the one given. "
                "It has changed since it was reviewed: review it again."
            )
        old = approval_at(gate.approvals, path)
        approval = Approval(
            name,
            canonical(path),
            snapshot.digest,
            snapshot.hashes,
            tools=strings(reading.examination.tools),
            requires=strings(reading.examination.requires),
            capabilities=strings(f"{each.kind} {each.value}" for each in capabilities),
            grants=terms.grants.resolved(),
            runtime=runtime_of(core, terms, requirements),
            alias=context.name,
            prefix=context.prefix,
            allow_tools=choices["allow_tools"],
            prefer_keys=context.prefer_keys,
            withhold_text=bool(old and old.withhold_text)
            if terms.withhold_text is None
            else terms.withhold_text,
        )
        write(core, snapshot, approval)
    return approval


def write(core: Core, snapshot: Snapshot, approval: Approval) -> None:
    """Put an approval in the lock, if the gate would admit it."""
    examination = core.examiner.prepared(snapshot, core.gate().context_of(approval))

    def edit(approvals: Approvals) -> Approvals:
        gate = core.gate()  # Read again, now that no one else can write.
        gate.require_free(approval)
        gate.admit(snapshot.source, snapshot.real_path, examination, approval)
        return approvals.adding(approval)

    terms = {
        key: value for key, value in to_builtins(approval).items() if key not in ("files", "capabilities")
    }
    core.lock.change(edit, lambda: core.audit.record("approval", lock=core.lock.path, **terms))
    core.cache.put(_kept(snapshot.digest), wire.packer()(snapshot.files))


def approved_files(core: Core, approval: Approval) -> Files | None:
    """The files as they were approved, if that was done on this machine, for a review's diff."""
    entry = core.cache.get(_kept(approval.digest))
    return None if entry is None else dict(wire.unpack_trusted(entry))


def revoke(core: Core, package: StrPath, loaded: Sequence[Approval] = ()) -> str:
    """Revoke by name or by path, and return the name. `loaded` are approvals by signature."""
    name, digests = _identify(core, os.fspath(package), loaded)

    def edit(approvals: Approvals) -> Approvals:
        if held := approvals.by_name.get(name):
            digests.extend((held.digest, *held.retired))
        return approvals.revoking(name, digests)

    core.lock.change(edit, None)
    try:
        core.audit.record("revocation", name=name, digests=strings(digests))
    except StateError as error:
        logging.getLogger("skillcell").warning("%s is revoked, but that was not logged. %s", name, error)
    return name


def _identify(core: Core, package: str, loaded: Sequence[Approval]) -> tuple[str, list[str]]:
    approvals, path = core.gate().approvals, canonical(snapshots.locate(package))
    name = package.removeprefix(names.UNTRUSTED)
    if held := approvals.by_name.get(name) or approvals.by_source.get(path):
        # A signature may have admitted later bytes than the lock's.
        digests = [each.digest for each in loaded if each.name == held.name]
        with suppress(SkillcellError):  # Nothing about its files may stand in the way.
            digests.append(core.examiner.snapshot(held.source).digest)
        return held.name, digests
    if signed := next((each for each in loaded if each.name == name or each.source == path), None):
        return signed.name, [signed.digest]
    report = (
        inspecting.review(core, package, prose=False, capabilities=False).report
        if os.path.exists(path)
        else None
    )
    if report is None or report.digest is None or report.descriptor["name"] is None:
        raise UntrustedManifestError(
            f"The lock has no {one_line(package)}. See `skillcell list`, or give a signed package's path."
        )
    name = report.descriptor["name"].removeprefix(names.UNTRUSTED)
    held = approvals.by_name.get(name)
    if held and held.digest != report.digest:
        raise UntrustedManifestError(
            f"{one_line(package)} is not approved: {name} is {one_line(held.source)}."
        )
    return name, [report.digest]


def _kept(digest: str) -> str:
    return "approved-" + digest.removeprefix("sha256:")


def declared_requirements(reading: Reading) -> tuple[str, ...]:
    declared = reading.cell.ask("dependencies")
    findings = [Finding.of(observation) for observation in declared.observations]
    if any(finding.severity == "error" for finding in findings):
        raise refusal(reading.snapshot.source, findings)
    return tuple(declared.requirements)


def with_pinned_runtime(reading: Reading, terms: Terms) -> Terms:
    """An MCP server's dependencies were pinned when it was added, and its digest covers them."""
    if reading.examination.format != "mcp-bundle":
        return terms
    from skillcell.cells.launching import pinned_runtime

    if (pinned := pinned_runtime(reading.cell.ask("server")[0])) is None:
        return terms
    if terms.install or terms.with_packages or not isinstance(terms.runtime, RuntimeSpec | None):
        raise ManifestError("This server's dependencies are pinned already. To change them, add it again.")
    return replace(terms, runtime=pinned)


def runtime_of(core: Core, terms: Terms, declared: tuple[str, ...]) -> RuntimeSpec | None:
    """The runtime that the terms call for, pinned and built."""
    runtime, installs = terms.runtime, terms.install or terms.with_packages
    if runtime is None and not installs:
        return None
    from skillcell.state import runtimes

    if runtime is None:
        runtime = runtimes.resolve((*declared, *strings(terms.with_packages)))
    elif installs:
        raise ManifestError(
            "A runtime is prebuilt or installed. Give --runtime alone, or --install and --with."
        )
    elif not isinstance(runtime, RuntimeSpec):
        runtime = runtimes.prebuilt(runtime)
    runtimes.ensure(runtime, core.cache.path)
    return runtime
