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
    require_linux,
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
    "trust.grants": "Grants",
    "trust.policy": "Policy TrustedKey",
    "trust.report": "Report",
    "base.finding": "Finding",
}
_LINUX_ONLY = {
    "api.loader": "Loader",
    "api.aio": "AsyncLoader AsyncSkill",
    "api.folder": "Folder",
    "live.skill": "Skill",
}


def __getattr__(name: str) -> Any:
    if name == "__version__":
        return import_module("importlib.metadata").version("skillcell")
    for module, names in (_PORTABLE | _LINUX_ONLY).items():
        if name in names.split():
            if module in _LINUX_ONLY and sys.platform != "linux":
                return type(name, (), {"__init__": require_linux})
            return globals().setdefault(name, getattr(import_module(f"skillcell.{module}"), name))
    raise AttributeError(f"module 'skillcell' has no attribute {name!r}")
