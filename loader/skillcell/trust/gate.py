"""Every decision of trust. No I/O.

A package is admitted when all of these hold, and the first that fails gives the error:

1. No finding refuses it. A signature that is present and bad is such a finding.
2. Its digest is not revoked, and the lock approves it or a key of the policy vouches for it.
3. Each of its tools has an implementation.
4. No grant reaches skillcell's state, and no write grant its code, any package's runtime or a trusted root.
5. Its standing is trusted if the lock approves it and it was read from under a trusted root.
6. None of its names is the host's or another package's.
"""

from collections.abc import Sequence
from fnmatch import fnmatchcase
from functools import cached_property
from typing import Literal

from msgspec import Struct

from skillcell.base.errors import ManifestBindingDriftError, ManifestError, UntrustedManifestError
from skillcell.base.terminal import one_line
from skillcell.trust.approvals import Approval, Approvals
from skillcell.trust.grants import Grants
from skillcell.trust.policy import Policy, TrustedKey
from skillcell.trust.recheck import Examination
from skillcell.trust.report import approve_command, refusal, shell_word
from skillcell.trust.snapshot import Snapshot, default_name
from skillcell_protocol.messages.package import Context
from skillcell_protocol.rules import names
from skillcell_protocol.rules.paths import overlaps, within
from skillcell_protocol.rules.text import inert

Standing = Literal["quarantined", "approved", "trusted"]


class Protected(Struct, frozen=True):
    """Real paths that grants must keep clear of."""

    state: Sequence[str]
    code: Sequence[str]


class Admission(Struct, frozen=True, gc=False):
    approval: Approval
    standing: Standing
    name: str
    """The package's exposed name."""
    exposed: dict[str, str]
    """Each tool's exposed name, by its own."""
    signed: bool = False


class Gate:
    """The decisions that follow from one policy and one reading of the lock."""

    def __init__(
        self, policy: Policy, approvals: Approvals, protected: Protected, real_paths: dict[str, str]
    ):
        """`real_paths` says where each approval's source leads, if the policy has trusted roots."""
        self.policy = policy
        self.approvals = approvals
        self._protected = protected
        self._host_tools = (*policy.host_tools,)
        self._reserved = {_folded(name) for name in (*policy.host_tools, *names.SHARED_TOOLS)}
        self._claims = [
            (names.trusted_name(tool, approvals.by_name[name].prefix), name)
            for name, path in sorted(real_paths.items())
            if self._is_trusted(path)
            for tool in approvals.by_name[name].tools
        ]

    def approval(self, source: str, digest: str) -> Approval | None:
        """The approval of these bytes. The one for this source comes first, if there are several."""
        here = self.approvals.by_source.get(source)
        found = here if here and here.digest == digest else self.approvals.by_digest.get(digest)
        return None if digest in self.approvals.revoked else found

    def context(
        self,
        source: str,
        holder: str | None = None,
        *,
        name: str | None = None,
        prefix: str = "",
        allow_tools: Sequence[str] = (),
        prefer_keys: Sequence[str] = (),
        jailed: bool | None = None,
    ) -> Context:
        """What a cell needs to know. `holder` is the name that the lock has for this package."""
        others = tuple(tool for tool, owner in self._claims if owner != holder)
        allowed = (*self.policy.allow_tools, *allow_tools)
        strict = self.policy.strict
        return Context(
            default_name(source),
            name,
            prefix,
            self._host_tools,
            others,
            allowed,
            tuple(prefer_keys),
            strict,
            jailed,
        )

    def context_of(self, approval: Approval) -> Context:
        return self.context(
            approval.source,
            approval.name,
            name=approval.name,
            allow_tools=approval.allow_tools,
            prefer_keys=approval.prefer_keys,
            jailed=approval.jailed,
        )

    def require_clean(self, source: str, examination: Examination) -> str:
        """Rule 1. Returns the package's name."""
        if examination.verdict == "refused" or examination.name is None:
            raise refusal(source, examination.findings)
        return examination.name

    def quarantined(self, snapshot: Snapshot, source: str, why: str = "") -> UntrustedManifestError:
        """Rule 2's error. `source` is the lock's spelling of the snapshot's."""
        if snapshot.digest in self.approvals.revoked:
            why = "its approval was revoked"
        elif old := self.approvals.by_source.get(source):
            changed = sorted({inert(path) for path, _ in old.files.items() ^ snapshot.hashes.items()})
            more = f" and {len(changed) - 5} more" if len(changed) > 5 else ""
            why = why or f"it has changed since it was approved ({', '.join(changed[:5])}{more})"
        return UntrustedManifestError(
            f"{one_line(snapshot.source)} is in quarantine: {why or 'it has not been approved'}. "
            f"Read it and approve it with: {approve_command(snapshot.source)}"
        )

    def vouch(
        self, snapshot: Snapshot, source: str, examination: Examination, key: TrustedKey, asked: Grants
    ) -> Approval:
        """Rule 2, for a package that `key` signed: an approval of what it asks, within the key's scope."""
        name = self.require_clean(snapshot.source, examination)
        held = self.approvals.by_name.get(name)
        if held and held.source != source:
            raise _claimed(snapshot.source, name, held)
        why = ""
        if self._is_revoked(name, snapshot.digest):
            why = "it is signed, but it was revoked"
        elif snapshot.digest in self.approvals.retired:
            why = "it is signed, but a later approval retired it"
        elif not any(fnmatchcase(name, _as_locked(pattern)) for pattern in key.packages):
            why = f"it is signed, but the policy does not list that key for the name {name}"
        elif beyond := sorted(set(examination.requires) - {*key.tools, *self.policy.allow_tools}):
            why = f"it is signed, but the policy does not list that key for the tools {', '.join(beyond[:5])}"
        elif not key.grants.covers(asked):
            why = "it is signed, but asks for more than the policy lists for that key"
        if why:
            raise self.quarantined(snapshot, source, why)
        earlier = self.approvals.by_source.get(source)
        withhold = bool(earlier and earlier.withhold_text)
        return Approval(name, source, snapshot.digest, snapshot.hashes, grants=asked, withhold_text=withhold)

    def admit(
        self, source: str, real_path: str, examination: Examination, approval: Approval, signed: bool = False
    ) -> Admission:
        """Rules 1 and 3 to 6, for the approved bytes, read at `source` from `real_path`."""
        self.require_clean(source, examination)
        if not all(examination.tools.values()) or not (examination.tools or examination.has_instructions):
            raise _unimplemented(source, examination)
        if approval.grants or approval.runtime:
            self.check_grants(approval.grants, _prebuilt(approval), approval)
        trusted = not signed and self._is_trusted(real_path)
        name, exposed = self.expose(approval.name, approval.prefix, examination, trusted)
        if trusted:
            self._check_bare_names(source, approval.name, exposed)
        return Admission(approval, "trusted" if trusted else "approved", name, exposed, signed)

    def expose(
        self, name: str, prefix: str, examination: Examination, trusted: bool
    ) -> tuple[str, dict[str, str]]:
        if trusted:
            return name, {tool: names.trusted_name(tool, prefix) for tool in examination.tools}
        return names.UNTRUSTED + name, {tool: names.untrusted_name(name, tool) for tool in examination.tools}

    def standing(self, snapshot: Snapshot, approval: Approval | None) -> Standing:
        return (
            "quarantined"
            if not approval
            else "trusted"
            if self._is_trusted(snapshot.real_path)
            else "approved"
        )

    def require_free(self, approval: Approval) -> None:
        """The lock gives a name to one source. The same bytes may move."""
        held = self.approvals.by_name.get(approval.name)
        if held and held.source != approval.source and held.digest != approval.digest:
            raise _claimed(approval.source, approval.name, held)

    def revocation_reason(self, admission: Admission) -> str | None:
        """Why a pin may serve no longer. A newer approval is no reason, unless it allows less."""
        was = admission.approval
        now = self.approvals.by_name.get(was.name)
        if self._is_revoked(was.name, was.digest):
            return "its approval was revoked"
        if now is None or was.digest not in (now.digest, *now.retired):
            if not admission.signed:
                return "the lock no longer approves it"
        elif not now.grants.covers(was.grants):
            return "its grants were narrowed. Reload it"
        if now and now.withhold_text and not was.withhold_text:
            return "its text is now withheld. Reload it"
        return None

    def _is_revoked(self, name: str, digest: str) -> bool:
        revoked = self.approvals.revoked
        return digest in revoked or (name not in self.approvals.by_name and name in revoked.values())

    def _is_trusted(self, real_path: str) -> bool:
        return any(within(real_path, root) for root in self.policy.trusted_roots)

    def check_grants(self, grants: Grants, prebuilt: str | None, own: Approval | None = None) -> None:
        """Rule 4. What the lock holds for `own` is left out, since these terms take its place."""
        runtime = [prebuilt] if prebuilt else []
        keys = [key.key for key in self.policy.keys]
        code = [*self._protected.code, *self.policy.trusted_roots, *runtime, *keys]
        for paths, places, what in (
            ((*grants.read, *grants.write), self._protected.state, "skillcell's own state"),
            (grants.write, code, "code, a key or a trusted root"),
        ):
            for path in paths:
                if place := next((each for each in places if _overlap(path, each)), None):
                    raise UntrustedManifestError(
                        f"The grant of {one_line(path)} reaches {what} ({place}). Grant a narrower folder."
                    )
        # No digest covers a prebuilt runtime, so whoever writes there chooses what its package runs.
        for other in self._runtime_users if grants.write else ():
            if _is_other(other, own):
                _keep_apart(grants, _prebuilt(other), f"the runtime of {other.name}")
        if prebuilt:
            for other in self.approvals.by_name.values():
                if other.grants.write and _is_other(other, own):
                    _keep_apart(other.grants, prebuilt, f"this runtime, and {other.name} holds it")
            for key in self.policy.keys:
                _keep_apart(key.grants, prebuilt, "this runtime, and a key of the policy holds it")

    @cached_property
    def _runtime_users(self) -> list[Approval]:
        return [approval for approval in self.approvals.by_name.values() if _prebuilt(approval)]

    def _check_bare_names(self, source: str, package: str, exposed: dict[str, str]) -> None:
        owners = {_folded(tool): f"the package {owner}" for tool, owner in self._claims if owner != package}
        owners |= dict.fromkeys(self._reserved, "the host")
        for name in exposed.values():
            owner = "skillcell" if name.lower().startswith(names.UNTRUSTED) else owners.get(_folded(name))
            if owner:
                raise ManifestBindingDriftError(
                    f"{one_line(source)} is trusted and defines {name}, a name that belongs to {owner}. "
                    f"Give its tools a prefix: {approve_command(source, ['--prefix PREFIX'])}"
                )


def _as_locked(pattern: str) -> str:
    return names.package_name(pattern) or pattern.replace(".", "_")


def _overlap(path: str, place: str) -> bool:
    """A number after a place's name makes a rotated audit log."""
    rotated = path.startswith(f"{place}.") and path[len(place) + 1 :].isdigit()
    return overlaps(path, place) or rotated


def _prebuilt(approval: Approval) -> str | None:
    return approval.runtime.path if approval.runtime else None


def _is_other(approval: Approval, own: Approval | None) -> bool:
    return own is None or (approval.name != own.name and approval.source != own.source)


def _keep_apart(grants: Grants, runtime: str | None, what: str) -> None:
    for path in grants.write:
        if runtime and _overlap(path, runtime):
            raise UntrustedManifestError(
                f"The write grant of {one_line(path)} reaches {what}. "
                f"Grant a narrower folder, or move {one_line(runtime)}."
            )


def _folded(name: str) -> str:
    return name.lower().replace(".", "_").replace("-", "_")


def _unimplemented(source: str, examination: Examination) -> ManifestError:
    if examination.packed_launch:
        return ManifestError(
            f"{one_line(source)} has no tools yet. Capture them with: skillcell trial {shell_word(source)}"
        )
    remedy = "Give each tool a handler, or name a skill's own folder."
    if examination.format == "mcp-bundle":
        remedy = f"To run its server, begin with: skillcell add {shell_word(source)}"
    return ManifestError(f"{one_line(source)} holds no implementation, so it can only be inspected. {remedy}")


def _claimed(source: str, name: str, held: Approval) -> ManifestBindingDriftError:
    return ManifestBindingDriftError(
        f"{one_line(source)} is named {name}, which the lock gives to {one_line(held.source)}. "
        f"Revoke that one, or choose another name: {approve_command(source, ['--as NAME'])}"
    )
