"""Load third-party agent skills in fresh, kernel-confined processes."""

import sys
from importlib import import_module
from typing import TYPE_CHECKING, Any

from skillcell.base.errors import (
    CellError,
    FolderError,
    ManifestAliasDivergence,
    ManifestBindingDriftError,
    ManifestError,
    SandboxUnavailable,
    SignatureError,
    SkillcellError,
    SkillInjectionError,
    StateError,
    ToolError,
    UntrustedManifestError,
)

if TYPE_CHECKING:
    from skillcell.api.aio import AsyncLoader, AsyncSkill
    from skillcell.api.folder import Folder
    from skillcell.api.loader import Loader
    from skillcell.base.finding import Finding
    from skillcell.live.skill import Skill
    from skillcell.trust.grants import Grants
    from skillcell.trust.policy import Policy, TrustedKey
    from skillcell.trust.report import Report

__all__ = [
    "AsyncLoader",
    "AsyncSkill",
    "CellError",
    "Finding",
    "Folder",
    "FolderError",
    "Grants",
    "Loader",
    "ManifestAliasDivergence",
    "ManifestBindingDriftError",
    "ManifestError",
    "Policy",
    "Report",
    "SandboxUnavailable",
    "SignatureError",
    "Skill",
    "SkillInjectionError",
    "SkillcellError",
    "StateError",
    "ToolError",
    "TrustedKey",
    "UntrustedManifestError",
]

# Imported on use, so that a command can start its fork server before it pays for these.
_PORTABLE = {
    "Grants": "grants",
    "Policy": "policy",
    "TrustedKey": "policy",
    "Finding": "report",
    "Report": "report",
}
_LINUX_ONLY = {
    "Loader": "loader",
    "Skill": "skill",
    "AsyncLoader": "aio",
    "AsyncSkill": "aio",
    "Folder": "folder",
}


def _needs_linux(*_: object, **__: object) -> None:
    raise SandboxUnavailable(
        f"skillcell confines its cells with Linux's seccomp, and this is {sys.platform}. "
        "Run it in a Linux container, a virtual machine or WSL 2."
    )


def __getattr__(name: str) -> Any:
    if name == "__version__":
        return import_module("importlib.metadata").version("skillcell")
    if name in _LINUX_ONLY and sys.platform != "linux":
        return type(name, (), {"__init__": _needs_linux})
    if module := (_PORTABLE | _LINUX_ONLY).get(name):
        globals()[name] = getattr(import_module(f"skillcell.{module}"), name)
        return globals()[name]
    raise AttributeError(f"module 'skillcell' has no attribute {name!r}")
