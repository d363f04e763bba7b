"""One Python file, whose public functions are its tools."""

from skillcell_protocol import limits
from skillcell_worker.failure import Unreadable
from skillcell_worker.parser.documents.nodes import string
from skillcell_worker.parser.formats.common import tools
from skillcell_worker.parser.package import Package

RANK = 50


def read(package: Package) -> None:
    path = package.lone(".py")
    if path is None:
        return
    package.claim("python", path)
    program = package.python()
    functions = program.public(path)
    if not functions:
        raise Unreadable("no-functions", file=path, line=1)
    if len(functions) > limits.TOOLS:
        raise Unreadable("too-many", limits.TOOLS, "tools", file=path, line=1)
    package.description = string(program.docstring(path), path, 1)
    for function in functions:
        tools.from_function(package, function)
