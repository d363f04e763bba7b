"""Fetches packages over HTTPS into quarantine: an archive, a SKILL.md, or entries of a registry's index."""

from skillcell.registry.adding import Added, add
from skillcell.registry.download import FetchError

__all__ = ["Added", "FetchError", "add"]
