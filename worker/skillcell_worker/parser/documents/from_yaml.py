"""YAML as nodes, built from libyaml's events: its composer recurses in C, and its loaders retype text."""

import json
import re
from typing import Any

import yaml
from yaml import MappingEndEvent, MappingStartEvent, ScalarEvent, SequenceEndEvent, SequenceStartEvent
from yaml._yaml import CParser
from yaml.reader import ReaderError

from skillcell_protocol import limits
from skillcell_protocol.messages.package import Observation
from skillcell_worker.failure import Unreadable
from skillcell_worker.parser.documents import nodes
from skillcell_worker.parser.documents.nodes import Mapping, Node, Scalar, Sequence

# YAML 1.2's core schema, in which `no` and `on` are text.
_WORDS = {
    **dict.fromkeys(("true", "True", "TRUE"), True),
    **dict.fromkeys(("false", "False", "FALSE"), False),
    **dict.fromkeys(("", "~", "null", "Null", "NULL")),
}
_NUMBER = re.compile(r"[-+]?(?:(?:0|[1-9][0-9]*+)(?:\.[0-9]*+)?|\.[0-9]++)(?:[eE][-+]?[0-9]++)?")
_OPENED = ("quoted scalar", "simple key", "flow sequence", "flow mapping")
_TEXT_TAG = "tag:yaml.org,2002:str"
_TAGS = {
    None,
    *(f"tag:yaml.org,2002:{name}" for name in ("str", "int", "float", "bool", "null", "seq", "map")),
}

_MENDABLE = ("yaml-syntax", "yaml-feature", "no-break-space")
_PROSE_KEYS = ("description", "desc", "summary", "short-description", "argument-hint", "when_to_use")
_ENTRY = re.compile(r"( *+(?:- ++)*+)([\w-]++):(?:[ \t]++(.*)|$)")
_TOOL_ITEM = re.compile(r"( *+- ++)(\w++\(.*\)) *+")
_PASTED_KEY = re.compile(r"[ -]*+[\w-]++:\xa0")
_NESTED_KEY = re.compile(r"\s*+[a-z][\w-]*+:(?:\s|$)")
# Valid YAML that is not what its author meant: `[beta]` as a list, or a sentence cut at `#12`.
_MISREAD = r"""\[|[^\s"'|>#{].*? #[^\s#]"""
_MISREAD_VALUE = re.compile(_MISREAD)
_MISREAD_ENTRY = re.compile(rf"^[ -]*+(?:{'|'.join(_PROSE_KEYS)}):[ \t]++(?:{_MISREAD})", re.MULTILINE)


def parse(text: str, file: str, observations: list[Observation]) -> Node:
    if not (("[" in text or "#" in text) and _MISREAD_ENTRY.search(text)):
        try:
            return _compose(text, file)
        except Unreadable as error:
            if error.observation.code not in _MENDABLE:
                raise
    return _compose(_quoted(text, file, observations), file)


def _compose(text: str, file: str) -> Node:
    try:
        return _Composer(text, file).document()
    except ReaderError as error:
        line = text.encode().count(b"\n", 0, error.position) + 1
        raise Unreadable("control-character", file=file, line=line) from None
    except yaml.MarkedYAMLError as error:
        lines = text.rstrip().split("\n")
        # An unclosed quote or bracket, or a key with no colon, is noticed only further on.
        opened = (error.context or "").endswith(_OPENED)
        mark = error.context_mark if opened else error.problem_mark
        line = min(mark.line + 1 if mark else 1, len(lines))
        if "nesting depth" in (error.problem or ""):
            raise Unreadable("manifest-depth", limits.NESTING, file=file, line=line) from None
        if line > 1 and _PASTED_KEY.match(lines[line - 2]):
            line -= 1  # That line read as text, which this one seemed to continue.
        tabbed = lines[line - 1].lstrip(" ").startswith("\t")
        raise nodes.syntax_error("yaml-tab" if tabbed else "yaml-syntax", text, file, line) from None


class _Composer:
    __slots__ = ("anchors", "characters", "deepest", "file", "next", "values")

    def __init__(self, text: str, file: str) -> None:
        self.next: Any = CParser(text).get_event
        self.file = file
        self.anchors: dict[str, tuple[Node, int, int, int]] = {}
        # These count an alias as a copy, since every later walk treats it as one.
        self.values = self.characters = self.deepest = 0

    def document(self) -> Node:
        self.next()
        if isinstance(self.next(), yaml.StreamEndEvent):
            return Mapping(self.file, 1)
        root = self.node(self.next(), 1)
        self.next()
        while isinstance(self.next(), yaml.DocumentStartEvent):
            event = self.next()
            if not isinstance(event, ScalarEvent) or event.value:
                raise Unreadable("yaml-feature", file=self.file, line=event.start_mark.line + 1)
            self.next()
        return root

    def node(self, event: Any, depth: int) -> Node:
        line = event.start_mark.line + 1
        if event.anchor is not None or event.tag is not None:
            return self.labelled(event, line, depth)
        self.values += 1
        if type(event) is ScalarEvent:
            text = event.value
            self.characters += len(text)
            if style := event.style:
                return Scalar(self.file, line + (style in ("|", ">")), text, text, False, style == "|")
            value = nodes.number(text) if text < ":" and _NUMBER.fullmatch(text) else _WORDS.get(text, text)
            return Scalar(self.file, line, text, value, True)
        if depth > self.deepest:
            self.deepest = depth
        nodes.check_size(self.file, line, depth, self.values)
        if type(event) is MappingStartEvent:
            return self.mapping(line, depth)
        assert type(event) is SequenceStartEvent
        items = []
        while type(event := self.next()) is not SequenceEndEvent:
            items.append(self.node(event, depth + 1))
            nodes.check_size(self.file, line, depth, self.values)
        return Sequence(self.file, line, items)

    def labelled(self, event: Any, line: int, depth: int) -> Node:
        """An alias, or a value with an anchor or a tag."""
        anchor, is_alias = event.anchor, type(event) is yaml.AliasEvent
        if is_alias and anchor in self.anchors:
            return self.alias(anchor, line, depth)
        if is_alias or event.tag not in _TAGS:
            raise Unreadable("yaml-feature", file=self.file, line=line)
        if event.tag == _TEXT_TAG and type(event) is ScalarEvent:
            event.style = event.style or '"'
        event.anchor = event.tag = None
        values, characters, deepest, self.deepest = self.values, self.characters, self.deepest, depth
        node = self.node(event, depth)
        if anchor is not None:
            height = self.deepest - depth
            self.anchors[anchor] = node, self.values - values, self.characters - characters, height
        self.deepest = max(deepest, self.deepest)
        return node

    def alias(self, anchor: str, line: int, depth: int) -> Node:
        node, values, characters, height = self.anchors[anchor]
        self.values += values
        self.characters += characters
        self.deepest = max(self.deepest, depth + height)
        nodes.check_size(self.file, line, self.deepest, self.values)
        if self.characters > limits.MANIFEST_BYTES:
            raise Unreadable("manifest-size", limits.MANIFEST_BYTES // limits.MIB, file=self.file, line=line)
        return node

    def mapping(self, line: int, depth: int) -> Mapping:
        mapping = Mapping(self.file, line)
        bases: list[Node] = []
        while type(event := self.next()) is not MappingEndEvent:
            key = self.node(event, depth + 1)
            if not isinstance(key, Scalar):
                raise key.error("yaml-feature")
            value = self.node(self.next(), depth + 1)
            if key.text == "<<" and key.guessed:
                bases += nodes.listed(value)
            else:
                mapping.put(key.text, key.line, value)
        for base in bases:
            if not isinstance(base, Mapping):
                raise base.error("yaml-feature")
            mapping.earlier += [each for each in base.earlier if each[0] not in mapping.fields]
            for name, value in base.fields.items():
                if name not in mapping.fields:
                    mapping.put(name, base.lines[name], value)
        return mapping


def _quoted(text: str, file: str, observations: list[Observation]) -> str:
    """`text` with quotes around each value that needed them, and every line still in its place."""
    lines = text.split("\n")
    end = 0
    while end < len(lines):
        start, end = end, end + 1
        if item := _TOOL_ITEM.fullmatch(lines[start]):  # Such as `- Bash(gh issue: *)`
            lines[start] = item[1] + json.dumps(item[2], ensure_ascii=False)
        entry = _ENTRY.match(lines[start])
        if entry is None or not (entry[3] or (entry[2] in _PROSE_KEYS and not entry[1])):
            continue
        indent = " " * (len(entry[1]) + 1)
        while end < len(lines) and (lines[end].startswith(indent) or not lines[end].strip()):
            end += 1
        lead, key, first = entry.groups("")
        rest = lines[start + 1 : end]
        if _needs_quotes(key, first, rest):
            value = " ".join(filter(None, map(str.strip, [first, *rest])))
            lines[start:end] = [f"{lead}{key}: {json.dumps(value, ensure_ascii=False)}"] + [""] * len(rest)
            if key != "argument-hint":
                observations.append(Observation("read-as-text", file=file, line=start + 1))
    return "\n".join(lines)


def _needs_quotes(key: str, value: str, rest: list[str]) -> bool:
    is_prose = key in _PROSE_KEYS
    if value.startswith(("|", ">", "#", "&", "!!") if is_prose else tuple("|>#&![{\"'")):
        return False
    if any(map(_NESTED_KEY.match, rest)):  # More likely a mistake of indentation than a sentence.
        return False
    if is_prose and _MISREAD_VALUE.match(value):
        return True
    if value[:1] == "*" and value[1:].strip().replace("-", "_").isidentifier():
        return False
    if value[:1].isalnum() and value.isprintable() and ":" not in value and not any(rest):
        return False
    try:
        _compose("\n".join([f"{key}: {value}", *rest]), "")
    except Unreadable as error:
        return error.observation.code in _MENDABLE
    return False
