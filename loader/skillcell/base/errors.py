"""Every error that skillcell raises. A message is our own words: it holds none of a package's text."""

import sys
from typing import TYPE_CHECKING

if TYPE_CHECKING:  # A command starts its parser before it pays for the codecs.
    from skillcell.base.finding import Finding


class SkillcellError(Exception):
    findings: "tuple[Finding, ...]" = ()
    """The findings behind a refusal."""


class ManifestError(SkillcellError):
    """A package is unreadable, or over a limit."""


class UntrustedManifestError(SkillcellError):
    """These bytes are not approved, or not for what was asked."""


class FolderFull(UntrustedManifestError):
    """A package's own folder is over its limit. That stops the cells that start there, and no others."""


class SkillInjectionError(SkillcellError):
    """A package's text names a tool that it may not name, or hides characters."""


class ManifestAliasDivergence(SkillcellError):
    """Two keys of one meaning hold different values."""


class ManifestBindingDriftError(SkillcellError):
    """A name does not lead to the implementation that was approved."""


class SignatureError(SkillcellError):
    """A signature is present and does not hold."""


class ToolError(SkillcellError):
    """A call had bad arguments, or its body raised."""

    def __init__(self, message: str, detail: str = "") -> None:
        super().__init__(message)
        self.detail = detail
        """What the cell said, fenced."""


class CellError(SkillcellError):
    """A cell was lost. The next call gets a new one."""

    def __init__(self, message: str, reason: str = "crash") -> None:
        super().__init__(message)
        self.reason = reason
        """One of deadline, memory, output, violation, crash, protocol and resources."""


class Busy(CellError):
    """The host had no room for a call, or no cell for it. That is no fault of the package's."""


class FolderError(SkillcellError, OSError):
    """A path leads out of a `Folder`, or to something that could block."""


class InstallError(SkillcellError):
    """A package's dependencies cannot be pinned, built or found."""

    def __init__(self, message: str, detail: str = "") -> None:
        super().__init__(message)
        self.detail = detail
        """What the installer said, fenced."""


class SandboxUnavailable(SkillcellError):
    """This machine cannot enforce the walls."""


class StateError(SkillcellError):
    """The policy, lock, audit log or cache cannot be used."""


def require_linux(*_: object, **__: object) -> None:
    if sys.platform != "linux":
        raise SandboxUnavailable(
            f"skillcell confines its cells with Linux's seccomp, and this is {sys.platform}. "
            "Run it in a Linux container, a virtual machine or WSL 2."
        )
