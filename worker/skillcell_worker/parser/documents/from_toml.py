"""TOML as nodes.

tomllib gives no lines and stops at a repeated key. So before it parses, `key = 1.10` is rewritten
as `key."<NUL>7" = [8, 1.10]`, where 7 and 8 index a list of places in the source.
"""

import math
import re
import tomllib
from typing import Any

from skillcell_worker.failure import Unreadable
from skillcell_worker.parser.documents.nodes import Mapping, Node, Scalar, Sequence, check_size, syntax_error

_TOKEN = re.compile(
    r'"""(?:[^"\\]++|\\.|"(?!""))*+"{0,5}'
    r"|'''(?:[^']++|'(?!''))*+'{0,5}"
    r'|"(?:[^"\\\n]++|\\.)*+"?'
    r"|'[^'\n]*+'?"
    r"|#[^\n]*+|[ \t]++"
    r"""|[^\s"'#=,\[\]{}]++(?: \d\d:[\w:.+-]++)?|.""",
    re.DOTALL,
)
_NUL = re.compile(r"(?<!\\)\\(?:u0000|U00000000|x00)")
_ERROR_LINE = re.compile(r"\(at line (\d+), column \d+\)$")

Places = list[tuple[int, str]]


def parse(text: str, file: str) -> Node:
    places: Places = []
    try:
        return _node(tomllib.loads(_marked(text, file, places)), file, places, 1)
    except ValueError as error:
        found = _ERROR_LINE.search(str(error))
        line = int(found[1]) if found else text.rstrip().count("\n") + 1
        raise syntax_error("toml-syntax", text, file, line) from None


def _marked(text: str, file: str, places: Places) -> str:
    pieces = []
    brackets: list[str] = []
    in_value = False
    line = 1
    dots = 0
    for match in _TOKEN.finditer(text):
        token = piece = match[0]
        if token == "=":
            piece = f'."\\u0000{len(places)}"='
            places.append((line, ""))
            in_value, dots = True, 0
        elif token == "\n":
            in_value, dots = in_value and bool(brackets), 0
        elif token[0] in " \t#":
            pass
        elif token in ("]", "}"):
            in_value = bool(brackets and brackets.pop())
        elif not in_value:
            dots += 0 if token[0] in "\"'" else token.count(".")
            if _NUL.search(token):
                raise Unreadable("control-character", file=file, line=line)
        elif token in ("[", "{"):
            brackets.append(token)
            in_value = token == "["
        elif token == ",":
            in_value = brackets[-1:] != ["{"]
        else:
            piece = f"[{len(places)},{token}]"
            places.append((line, token))
        check_size(file, line, len(brackets) + dots, len(places))
        pieces.append(piece)
        line += token.count("\n")
    return "".join(pieces)


def _node(value: Any, file: str, places: Places, depth: int, line: int = 1) -> Node:
    if isinstance(value, list) and value and isinstance(value[0], int):
        return _scalar(value[1], file, *places[value[0]])
    check_size(file, line, depth, 0)
    if isinstance(value, list):
        items = [_node(item, file, places, depth + 1, line) for item in value]
        return Sequence(file, items[0].line if items else line, items)
    table = Mapping(file, line)
    for key, held in value.items():
        if isinstance(held, dict):
            marks = [mark for mark in held if mark.startswith("\0")]
            for mark in marks:
                at = places[int(mark[1:])][0]
                table.put(key, at, _node(held.pop(mark), file, places, depth + 1, at))
            if marks and not held:
                continue
        node = _node(held, file, places, depth + 1, line)
        table.put(key, node.line, node)
    table.line = min(table.lines.values(), default=line)
    return table


def _scalar(value: object, file: str, line: int, token: str) -> Scalar:
    if isinstance(value, str):
        verbatim = token[0] == "'" or "\\" not in token
        return Scalar(file, line + (token[3:4] == "\n"), value, value, verbatim=verbatim)
    if (isinstance(value, int) and value.bit_length() <= 64) or (
        isinstance(value, float) and math.isfinite(value)
    ):
        return Scalar(file, line, token, value)
    return Scalar(file, line, token, token)
