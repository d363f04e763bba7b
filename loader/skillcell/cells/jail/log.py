"""What a supervisor reports, as audit entries and errors."""

import logging
from posixpath import normpath

from skillcell.base.errors import Busy, CellError, FolderFull, UntrustedManifestError
from skillcell.base.terminal import one_line
from skillcell.state.audit import Audit
from skillcell_protocol import limits
from skillcell_protocol.messages.jail import Attempt, Progress
from skillcell_protocol.rules.text import inert

_operator = logging.getLogger("skillcell")
_SHORTEST_SECRET = 4
_SIGN_LENGTH = 256  # A target is cut at a limit, and may hold only the start of a long value.
_LIMITS = {
    "deadline": ("deadline", "did not finish before the deadline", "timeout"),
    "memory": ("memory", "used too much memory", "memory_mb"),
    "processes": ("resources", "started too many processes or threads", "processes"),
    "output": ("output", "wrote too much output", "output_mb"),
    "scratch": ("resources", "filled its scratch folder or its own", "scratch_mb"),
}
_REFUSALS = {
    "link": "has become a link, or passes through one. Approve the package again with the real path",
    "absent": "does not exist. Make it, or approve the package without it",
    "version": "holds another version of Python, and functions run in the host's. Build it with that one",
    "state": "reaches skillcell's own files. Grant a narrower path",
    "unreadable": "cannot be opened. Check its permissions: a jail has no capabilities, even as root",
    "crowded": (
        f"has over {limits.GUARD_ENTRIES:,} entries to search for credentials. Grant a narrower folder"
    ),
    "full": "is over the policy's scratch_mb. Empty it, or raise that limit",
    "unwritable": "cannot be made. Make the folder above it writable, or pass a writable cache_dir",
}


class Log:
    def __init__(self, audit: Audit, name: str, digest: str, trace: bool) -> None:
        self._trace = trace
        self._audit = audit
        self._name = name
        self._digest = digest
        self.attempts: list[Attempt] = []
        """In a trial, all that its cells have tried."""
        self.has_withheld = False
        """A shallow cell has tried something that its grants allow."""

    def record(self, event: str, **fields: object) -> None:
        self._audit.count(self._name, event, name=self._name, digest=self._digest, **fields)

    def progress(self, progress: Progress, given: object) -> None:
        """`given` holds the arguments' and variables' values, at any depth. None is logged."""
        secrets = _secrets(given) if progress.attempts or progress.created else []
        self.attempts += progress.attempts * self._trace
        for path in progress.created:
            _operator.warning(
                "%s made %s, which other programs may obey. Read it first.", self._name, one_line(path)
            )
            self.record("new-guarded-file", target=_without(secrets, path))
        for attempt in progress.attempts:
            if attempt.kind == "violation":
                self.record("violation", reason="violation", message=f"Refused: {inert(attempt.target)}.")
            elif attempt.kind == "withheld":
                self.has_withheld = True
            elif attempt.kind != "program":
                target = _without(secrets, attempt.target)
                self.record("missing-grant", kind=attempt.kind, target=target, advisory=attempt.advisory)

    def lost(self, error: CellError) -> CellError:
        if not isinstance(error, Busy):
            self.record("violation", reason=error.reason, message=str(error))
        return CellError(f"{self._name}: {error}", error.reason)

    def refused(self, cause: str, path: str) -> UntrustedManifestError:
        what = "its own folder" if cause in ("full", "unwritable") else "the granted path"
        message = f"{self._name} was not run: {what} {one_line(path)} {_REFUSALS[cause]}."
        self.record("refusal", action="run", error="UntrustedManifestError", message=message)
        return (FolderFull if cause == "full" else UntrustedManifestError)(message)


def over_limit(progress: Progress) -> CellError | None:
    if progress.limit is None:
        return None
    reason, what, setting = _LIMITS[progress.limit]
    return CellError(f"The jail {what}, and was ended. The policy's {setting} sets the limit.", reason)


def _secrets(given: object) -> list[str]:
    found, pending = [], [given]
    while pending:
        item = pending.pop()
        if isinstance(item, str) and len(item) >= _SHORTEST_SECRET:
            found.append(normpath(item[: limits.PATH_BYTES].lower()))  # As it would stand in a target.
        elif isinstance(item, dict | list | tuple):
            pending += item.values() if isinstance(item, dict) else item
    return found


def _without(secrets: list[str], target: str) -> str:
    """`target` up to the part where a value starts. A value that is the whole path loses its last part."""
    folded, starts = target.lower(), []
    for secret in secrets:
        if secret.startswith("/") and folded.startswith(secret):
            starts.append(secret.rfind("/") + 1)
        elif len(sign := secret.lstrip("./")[:_SIGN_LENGTH]) >= _SHORTEST_SECRET and sign in folded:
            starts.append(folded.index(sign))
    if not starts:
        return target
    return "/".join([*target.split("/")[: folded.count("/", 0, min(starts))], "(withheld)"])
