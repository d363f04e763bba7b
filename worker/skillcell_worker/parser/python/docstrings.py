"""A docstring's own text, apart from what it says of each parameter."""

import ast
import re

from docstring_parser import ParseError, google, numpydoc, rest
from msgspec import Struct

_STYLES = (
    (
        re.compile(r"^(?:Parameters|Attributes|Returns|Arguments|Args) *\n-{3,} *$", re.M),
        numpydoc.NumpydocParser().parse,
    ),
    (
        re.compile(r"^(?:Args|Arguments|Parameters|Params|Attributes|Returns|Raises|Yields): *$", re.M),
        google.GoogleParser().parse,
    ),
    (re.compile(r"^:(?:param|arg|returns?|raises?|ivar|type)\b", re.M), rest.parse),
)
_DOCUMENTED = (ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef)
_LISTS_PARAMETERS = re.compile(r"^(?:Args|Arguments|Parameters|Params|Attributes):$", re.M)


class Docstring(Struct, frozen=True, gc=False):
    text: str
    descriptions: dict[str, str] = {}
    types: dict[str, str] = {}


def read(node: ast.AST) -> Docstring:
    if not isinstance(node, _DOCUMENTED):
        return Docstring("")
    text = (ast.get_docstring(node) or "").strip()
    for marker, parse in _STYLES if "\n" in text else ():
        if found := marker.search(text):
            try:
                # The parser drops the indentation that all lines but the first share.
                parsed = parse("\n" + text)
            except (ParseError, ValueError, IndexError):
                break  # Only loosely in this style: the whole of it describes the tool.
            parameters = [
                (name.strip(" *\\"), parameter)
                for parameter in parsed.params
                for name in parameter.arg_name.split(",")
            ]
            if not parameters and _LISTS_PARAMETERS.search(text):
                break
            return Docstring(
                text[: found.start()].strip(),
                {name: " ".join(each.description.split()) for name, each in parameters if each.description},
                {name: each.type_name for name, each in parameters if each.type_name},
            )
    return Docstring(text)
