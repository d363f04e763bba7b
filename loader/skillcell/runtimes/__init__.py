"""A jailed package's own dependencies: pinned at approval, and built from the pins on any machine."""

from skillcell.runtimes.spec import RuntimeSpec

__all__ = ["RuntimeSpec"]
