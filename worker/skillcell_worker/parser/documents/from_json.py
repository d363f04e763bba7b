"""JSON as nodes. The standard parser judges the syntax; it cannot give lines, so a second pass does."""

import json
import re

from skillcell_protocol import limits
from skillcell_worker.failure import Unreadable
from skillcell_worker.parser.documents import nodes
from skillcell_worker.parser.documents.nodes import Mapping, Node, Scalar, Sequence

_TOKEN = re.compile(r'([\s,:]*+)("(?:[^"\\]++|\\.)*+"|[\[\]{}]|[^\s,\]}]++)')
_WORDS = {"true": True, "false": False, "null": None}
_SYNTAX = json.JSONDecoder(object_pairs_hook=len, parse_int=len, parse_float=len)


def parse(text: str, file: str) -> Node:
    try:
        _SYNTAX.decode(text)
    except json.JSONDecodeError as error:
        raise nodes.syntax_error("json-syntax", text, file, error.lineno) from None
    except RecursionError:
        raise Unreadable("manifest-depth", limits.NESTING, file=file, line=1) from None
    root = Sequence(file, 1, [])
    stack: list[Sequence | Mapping] = [root]
    key: Scalar | None = None
    line = 1
    for count, match in enumerate(_TOKEN.finditer(text.rstrip())):
        gap, token = match.groups()
        line += gap.count("\n")
        parent = stack[-1]
        node: Node
        if token[0] == '"':
            node = nodes.string(json.loads(token) if "\\" in token else token[1:-1], file, line)
            if key is None and isinstance(parent, Mapping):
                key = node
                continue
        elif token in ("]", "}"):
            stack.pop()
            continue
        elif token in ("[", "{"):
            node = Sequence(file, line, []) if token == "[" else Mapping(file, line)
            stack.append(node)
        elif token in ("NaN", "Infinity", "-Infinity"):
            raise Unreadable("json-syntax", file=file, line=line)
        else:
            node = Scalar(file, line, token, _WORDS[token] if token in _WORDS else nodes.number(token))
        nodes.check_size(file, line, len(stack) - 1, count)
        if isinstance(parent, Sequence):
            parent.items.append(node)
        elif key is not None:
            parent.put(key.text, key.line, node)
            key = None
    return root.items[0]
