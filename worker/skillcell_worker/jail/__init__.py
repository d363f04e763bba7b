"""Jailed cells. A supervisor, which never runs a package's code, watches over one confined body."""
