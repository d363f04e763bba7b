"""Jailed cells: scripts, commands and functions that run with the operator's grants."""

from skillcell.jail.host import Jail
from skillcell.jail.machine import require, support
from skillcell.jail.results import Completed
from skillcell.jail.runtime import Runtime

__all__ = ["Completed", "Jail", "Runtime", "require", "support"]
