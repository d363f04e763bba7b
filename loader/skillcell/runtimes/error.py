"""The error of a runtime that cannot be had."""

from skillcell.errors import SkillcellError


class InstallError(SkillcellError):
    """A package's dependencies cannot be pinned, built or found."""

    def __init__(self, message: str, detail: str = "") -> None:
        super().__init__(message)
        self.detail = detail
        """What the installer said, fenced."""
