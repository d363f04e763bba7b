"""A parsed document, in which every value keeps its place and every repeated key is remembered."""

import re
from typing import Any, final

from msgspec import Struct

from skillcell_protocol import limits
from skillcell_worker.failure import Unreadable

_SURROGATE = re.compile("[\ud800-\udfff]")
_LONGEST_NUMBER = 400


class Node(Struct, gc=False):
    file: str
    line: int

    def error(self, code: str, *names: str | int) -> Unreadable:
        return Unreadable(code, *names, file=self.file, line=self.line)


@final
class Scalar(Node):
    text: str
    """As the author wrote it, so `1.10` and `no` are whole."""
    value: str | int | float | bool | None
    guessed: bool = False
    """Unquoted YAML, where only the field's meaning can tell a number from text."""
    verbatim: bool = False
    """Each line of the text is a line of the file."""


@final
class Sequence(Node):
    items: list[Node]


class Mapping(Node):
    fields: dict[str, Node] = {}
    """The last value of each key."""
    lines: dict[str, int] = {}
    earlier: list[tuple[str, int, Node]] = []
    """Each key, line and value that a later one replaced."""

    def put(self, key: str, line: int, value: Node) -> None:
        if key in self.fields:
            self.earlier.append((key, self.lines[key], self.fields[key]))
        self.fields[key] = value
        self.lines[key] = line


def string(text: str, file: str, line: int) -> Scalar:
    text = _encodable(text)
    return Scalar(file, line, text, text)


def _encodable(text: str) -> str:
    return text if text.isascii() else _SURROGATE.sub("\ufffd", text)


def number(text: str) -> int | float | str:
    """The value of a decimal literal. One that no message could carry stays text."""
    if len(text) > _LONGEST_NUMBER:
        return text
    if text.lstrip("+-").isdigit():
        return int(text)
    value = float(text)
    return value if value - value == 0 else text


def located(value: Any, file: str, line: int) -> Node:
    """Plain data as nodes, all at one place. Nodes within it are kept."""
    if isinstance(value, str):
        return string(value, file, line)
    if isinstance(value, dict):
        mapping = Mapping(file, line)
        for key, each in value.items():
            name = _encodable(str(key))
            mapping.fields[name], mapping.lines[name] = located(each, file, line), line
        return mapping
    if isinstance(value, (list, tuple)):
        return Sequence(file, line, [located(each, file, line) for each in value])
    if isinstance(value, Node):
        return value
    return Scalar(file, line, "null" if value is None else str(value).lower(), value)


def plain(node: Node) -> Any:
    if type(node) is Scalar:
        return node.value
    if isinstance(node, Mapping):
        return {key: plain(value) for key, value in node.fields.items()}
    return [plain(item) for item in listed(node)]


def as_text(node: Node | None) -> str:
    """Any value as text, with nothing in it escaped."""
    if node is None or is_null(node):
        return ""
    if isinstance(node, Mapping):
        return "\n".join([f"{key}: {_inline(value)}" for key, value in node.fields.items()])
    return _inline(node).strip(" \t\n")


def _inline(node: Node) -> str:
    if isinstance(node, Scalar):
        return node.text
    if isinstance(node, Mapping):
        return "{" + ", ".join([f"{key}: {_inline(value)}" for key, value in node.fields.items()]) + "}"
    return "[" + ", ".join(map(_inline, listed(node))) + "]"


def is_null(node: Node) -> bool:
    return type(node) is Scalar and node.value is None


def listed(node: Node | None) -> list[Node]:
    """A list's items. One value stands for a list of one."""
    if type(node) is Sequence:
        return node.items
    return [] if node is None or is_null(node) else [node]


def child(node: Node | None, *keys: str) -> Node | None:
    for key in keys:
        node = node.fields.get(key) if isinstance(node, Mapping) else None
    return node


def mapping(node: Node, what: str) -> Mapping:
    if not isinstance(node, Mapping):
        raise node.error("not-mapping", what)
    return node


def scalar(node: Node, what: str) -> Scalar:
    if not isinstance(node, Scalar):
        raise node.error("not-text", what)
    return node


def flag(node: Node, what: str) -> bool:
    word = as_text(node).lower()
    if word not in ("true", "yes", "on", "false", "no", "off", ""):
        raise node.error("not-flag", what)
    return word in ("true", "yes", "on")


def check_size(file: str, line: int, depth: int, values: int) -> None:
    if depth > limits.NESTING:
        raise Unreadable("manifest-depth", limits.NESTING, file=file, line=line)
    if values > limits.CONTAINERS:
        raise Unreadable("too-many", limits.CONTAINERS, "values", file=file, line=line)


def syntax_error(code: str, text: str, file: str, line: int) -> Unreadable:
    """A parser's error, or a truer one where the text was pasted from a page or a chat."""
    if text.lstrip().startswith("```"):
        code = "code-fence"
    elif "\xa0" in text.split("\n", line)[:line][-1]:
        code = "no-break-space"
    return Unreadable(code, file=file, line=line)
