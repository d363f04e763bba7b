"""The cells that run a package's functions."""
