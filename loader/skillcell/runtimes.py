"""The documented home of `InstallError`."""

from skillcell.base.errors import InstallError

__all__ = ["InstallError"]
