"""Jailed cells: scripts, commands and functions that run with the operator's grants."""
