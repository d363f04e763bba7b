"""Running a package's Python in a sealed cell: the dialect's guards, builtins and imports."""


def prepare() -> None:
    """Take in all that a body may come to need, since a sealed cell can open no file."""
    # Not at the top: the parser and the jail import this package for its tables alone.
    from skillcell_worker.runner.sealed import standard

    standard.prepare()
