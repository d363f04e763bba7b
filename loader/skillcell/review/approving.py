"""The operator's two changes to the lock: approval and revocation."""

import logging
import os
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

from msgspec import Struct, to_builtins
from msgspec.structs import replace

from skillcell.admission.admitter import Admitter
from skillcell.admission.examiner import Examiner, Reading
from skillcell.base.errors import ManifestError, SkillcellError, StateError, UntrustedManifestError
from skillcell.base.finding import Finding
from skillcell.base.places import StrPath, real_path
from skillcell.base.terminal import one_line
from skillcell.cells.launching import pinned_runtime
from skillcell.review.inspecting import Inspector, made_inert
from skillcell.state import runtimes, snapshots
from skillcell.state.audit import Audit
from skillcell.state.cache import Cache
from skillcell.state.lock import Lock, approval_at, canonical
from skillcell.trust.approvals import Approval, Approvals, RuntimeSpec
from skillcell.trust.grants import Grants, strings
from skillcell.trust.report import refusal
from skillcell.trust.snapshot import Snapshot
from skillcell_protocol import wire
from skillcell_protocol.messages.package import Files
from skillcell_protocol.rules import names


class Choices(Struct, frozen=True):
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

    def context_fields(self) -> dict[str, Any]:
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


class Approver:
    def __init__(
        self,
        admitter: Admitter,
        examiner: Examiner,
        inspector: Inspector,
        lock: Lock,
        audit: Audit,
        cache: Cache,
    ) -> None:
        self._admitter = admitter
        self._examiner = examiner
        self._inspector = inspector
        self._lock = lock
        self._audit = audit
        self._cache = cache

    def approve(self, source: StrPath, digest: str | None, terms: Choices) -> Approval:
        choices = terms.context_fields()
        with self._admitter.refusals("approve", source) as path:
            snapshot = self._examiner.snapshot(path)
            self._examiner.signers(snapshot)
            gate = self._admitter.gate()
            with self._admitter.reading(snapshot, **choices) as reading:
                name = gate.require_clean(path, reading.examination)
                capabilities = map(made_inert, reading.capabilities())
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
                grants=terms.grants.with_paths(real_path),
                runtime=runtime_of(terms, requirements, self._cache.path),
                alias=reading.context.name,
                prefix=reading.context.prefix,
                allow_tools=choices["allow_tools"],
                prefer_keys=reading.context.prefer_keys,
                withhold_text=bool(old and old.withhold_text)
                if terms.withhold_text is None
                else terms.withhold_text,
            )
            self._write(snapshot, approval)
        return approval

    def _write(self, snapshot: Snapshot, approval: Approval) -> None:
        """Put an approval in the lock, if the gate would admit it."""
        examination = self._examiner.prepared(snapshot, self._admitter.gate().context_of(approval))

        def edit(approvals: Approvals) -> Approvals:
            gate = self._admitter.gate()  # Read again, now that no one else can write.
            gate.require_free(approval)
            gate.admit(snapshot.source, snapshot.real_path, examination, approval)
            return approvals.adding(approval)

        terms = {
            key: value for key, value in to_builtins(approval).items() if key not in ("files", "capabilities")
        }
        self._lock.change(edit, lambda: self._audit.record("approval", lock=self._lock.path, **terms))
        self._cache.put(_files_key(snapshot.digest), wire.packer()(snapshot.files))

    def approved_files(self, approval: Approval) -> Files | None:
        """The files as they were approved, if that was done on this machine, for a review's diff."""
        entry = self._cache.get(_files_key(approval.digest))
        return None if entry is None else dict(wire.unpack_trusted(entry))

    def revoke(self, package: StrPath, loaded: Sequence[Approval] = ()) -> str:
        """Revoke by name or by path, and return the name. `loaded` are approvals by signature."""
        name, digests = self._identify(os.fspath(package), loaded)

        def edit(approvals: Approvals) -> Approvals:
            if held := approvals.by_name.get(name):
                digests.extend((held.digest, *held.retired))
            return approvals.revoking(name, digests)

        self._lock.change(edit, None)
        try:
            self._audit.record("revocation", name=name, digests=strings(digests))
        except StateError as error:
            logging.getLogger("skillcell").warning("%s is revoked, but that was not logged. %s", name, error)
        return name

    def _identify(self, package: str, loaded: Sequence[Approval]) -> tuple[str, list[str]]:
        approvals, path = self._admitter.gate().approvals, canonical(snapshots.locate(package))
        name = package.removeprefix(names.UNTRUSTED)
        if held := approvals.by_name.get(name) or approvals.by_source.get(path):
            # A signature may have admitted later bytes than the lock's.
            digests = [each.digest for each in loaded if each.name == held.name]
            with suppress(SkillcellError):  # Nothing about its files may stand in the way.
                digests.append(self._examiner.snapshot(held.source).digest)
            return held.name, digests
        if signed := next((each for each in loaded if each.name == name or each.source == path), None):
            return signed.name, [signed.digest]
        report = None
        if os.path.exists(path):
            report = self._inspector.review(package, prose=False, capabilities=False).report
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


def _files_key(digest: str) -> str:
    return "approved-" + digest.removeprefix("sha256:")


def declared_requirements(reading: Reading) -> tuple[str, ...]:
    declared = reading.cell.ask("dependencies")
    findings = [Finding.of(observation) for observation in declared.observations]
    if any(finding.severity == "error" for finding in findings):
        raise refusal(reading.snapshot.source, findings)
    return tuple(declared.requirements)


def with_pinned_runtime(reading: Reading, terms: Choices) -> Choices:
    """An MCP server's dependencies were pinned when it was added, and its digest covers them."""
    if reading.examination.format != "mcp-bundle":
        return terms
    if (pinned := pinned_runtime(reading.cell.ask("server")[0])) is None:
        return terms
    if terms.install or terms.with_packages or not isinstance(terms.runtime, RuntimeSpec | None):
        raise ManifestError("This server's dependencies are pinned already. To change them, add it again.")
    return replace(terms, runtime=pinned)


def runtime_of(terms: Choices, declared: tuple[str, ...], cache: str) -> RuntimeSpec | None:
    """The runtime that the terms call for, pinned and built."""
    runtime, installs = terms.runtime, terms.install or terms.with_packages
    if runtime is None and not installs:
        return None
    if runtime is None:
        runtime = runtimes.resolve((*declared, *strings(terms.with_packages)))
    elif installs:
        raise ManifestError(
            "A runtime is prebuilt or installed. Give --runtime alone, or --install and --with."
        )
    elif not isinstance(runtime, RuntimeSpec):
        runtime = runtimes.prebuilt(runtime)
    runtimes.ensure(runtime, cache)
    return runtime
