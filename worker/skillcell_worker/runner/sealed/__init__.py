"""Running a package's Python in a sealed cell: the dialect's guards, builtins and imports."""
