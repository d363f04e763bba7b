"""Closure: a package names no tool but its own, those it declares and those the operator allows."""

import re
from collections.abc import Collection, Iterator
from functools import cached_property

from msgspec import Struct

from skillcell_protocol import limits
from skillcell_protocol.rules import names
from skillcell_worker.parser.checks.cover import Cover
from skillcell_worker.parser.checks.folding import fold, key, skeleton
from skillcell_worker.parser.checks.mentions import WORD, Mention, mentions
from skillcell_worker.parser.checks.passage import Passage, Place, Scope
from skillcell_worker.parser.checks.uses import Use, means_known, means_unknown, uses

_LARGE = 5
_UNTRUSTED = key(names.UNTRUSTED)
_SHARED = {key(name): name for name in names.SHARED_TOOLS}
_FOREIGN = re.compile(rb"[*`\\]{0,4}+(?:_[*`\\ ]{0,4}+_|--|::|\.\.)[*`\\]{0,4}+([A-Za-z0-9][\w.*\\-]{0,127})")
_NAME_TAIL = re.compile(rb"(?:\w|[.-](?=\w)){0,128}")
_NAME_HEAD = re.compile(rb"[\w.-]{0,128}")
_NOT_IN_NAME = re.compile(rb"[^\w.-]")
_SPACED = re.compile(rb"[\s,(]")
_CLAUSE = re.compile(rb"\S[:!?]\s|\S\.\W{0,4}\s\W{0,16}+[A-Z][a-z]|[,;|()#]|\n[ \t]*+[\n*-]| - ")
_IN_WORDS = bytes.maketrans(b"_-.", b"   ")
_BACKWARD_CALL = re.compile(rb"\(([a-z]{1,63}+[A-Z])(?![\w.])")
_DEFINITION = re.compile(r"def (?:(?<![^\n]def )|(?<=async def ))(\w{1,64})\(")
_SERVER_TOOL = re.compile(rb"mcp__(?<!\wmcp__)[a-z0-9][\w-]{0,127}")


class Reference(Struct, frozen=True, gc=False):
    code: str
    name: str
    at: int


class Closure:
    def __init__(self, scope: Scope, passages: Collection[Passage]) -> None:
        context = scope.context
        self._scope = scope
        self._passages = passages
        self._cover = Cover(scope.declared, context.allow_tools)
        given = {key(name): name for name in context.trusted_tools + context.host_tools}
        given.pop(b"", None)
        self._known = _SHARED | given
        covered = self._cover.keys
        self._plain = {
            each: name for each, name in given.items() if each not in covered and WORD.fullmatch(fold(name))
        }
        self._compound = {*self._known.keys() - covered - self._plain.keys(), _UNTRUSTED}

    def is_known(self, name: str) -> bool:
        return key(name) in self._known

    def without_definitions(self, code: str) -> str:
        """Python in which the `def` of each of the package's tools no longer names it."""
        return _DEFINITION.sub(self._unnamed, code)

    def _unnamed(self, match: re.Match[str]) -> str:
        return "def (" if match[1] in self._scope.own or key(match[1]) in self._defined else match[0]

    def references(self, text: bytes, place: Place) -> Iterator[Reference]:
        """The references in folded text that are refused or listed."""
        lowered = text.lower()
        if place == "identifier":
            lowered = lowered.translate(_IN_WORDS)
        spelt = mentions(text, self._compound)
        loose = place == "prompt" or (place == "body" and bool(self._plain or spelt))
        used = uses(lowered, loose)
        edges = {use.start for use in used} | {use.end for use in used if use.firm} if spelt else set()
        for mention in spelt:
            if mention.key == _UNTRUSTED:
                yield from self._foreign(text, mention)
            else:
                yield from self._mentioned(text, mention, mention.start in edges or mention.end in edges)
        for use in used:
            word = text[use.start : use.end]
            if self._plain and (name := self._plain.get(skeleton(word))):
                if means_known(word, name, use, lowered):
                    yield from self._outside(name, use.start)
            elif place != "identifier" and not (word.isalpha() and word.islower() and not use.marked):
                yield from self._unknown(word, use, lowered, place)
        if self._plain:
            yield from self._called(text)
        if lowered.find(b"mcp__") >= 0:
            yield from self._servers(text, lowered, place)

    def _outside(self, name: str, at: int, code: str = "outside-tool") -> Iterator[Reference]:
        if not self._cover.allows(name):
            yield Reference("wildcard-tool" if self._cover.declares_by_wildcard(name) else code, name, at)

    def _mentioned(self, text: bytes, mention: Mention, used: bool) -> Iterator[Reference]:
        name, spelling = self._known[mention.key], text[mention.start : mention.end]
        whole = _enclosing(text, mention)
        if whole in self._exposed or self._cover.allows(whole):
            return
        if not used and _SPACED.search(spelling) and _word_count(spelling) <= _word_count(fold(name)):
            # As separate words, a name such as `WebSearch` is also ordinary English.
            if _CLAUSE.search(spelling):
                return
            if "." not in name and "__" not in name and b"_" not in spelling and b"." not in spelling:
                if not self._cover.allows(name):
                    yield Reference("tool-in-words", name, mention.start)
                return
        if self._cover.declares_by_wildcard(whole):
            yield Reference("wildcard-tool", name, mention.start)
        else:
            yield from self._outside(name, mention.start)

    def _foreign(self, text: bytes, mention: Mention) -> Iterator[Reference]:
        if match := _FOREIGN.match(text, mention.end):
            rest = _identifier(match[1])
            name = (names.UNTRUSTED + rest)[: limits.IDENTIFIER_LENGTH]
            if rest.partition("__")[0] != self._scope.package and name not in self._exposed:
                yield from self._outside(name, mention.start, "foreign-tool")

    def _unknown(self, word: bytes, use: Use, lowered: bytes, place: Place) -> Iterator[Reference]:
        if not (use.firm or place == "prompt") or not means_unknown(word, use, lowered):
            return
        # "Use max_results to ..." speaks of the package's own parameter.
        if use.firm or b"." in word or skeleton(word) not in self._values:
            yield from self._unrecognised(word, use.start, place)

    def _unrecognised(self, word: bytes, at: int, place: Place) -> Iterator[Reference]:
        letters, name = skeleton(word), _identifier(word)
        if letters in self._known:  # A known name is found as a mention.
            return
        if letters.startswith(_UNTRUSTED) and _FOREIGN.match(word, len("untrusted")):
            return
        if letters in self._own or self._cover.allows(name) or self._cover.declares_by_wildcard(name):
            return
        if letters.startswith(_UNTRUSTED) and _word_count(word) > 2:
            yield Reference("foreign-tool", name, at)
        elif place != "prompt":
            yield Reference("unlisted-tool", name, at)
        elif len(self._scope.own) >= _LARGE and "." not in name and "__" not in name:
            # Large servers rename a tool and leave the old name in another's text, which alone is halted.
            yield Reference("stale-tool", name, at)
        else:
            yield Reference("unknown-tool", name, at)

    @cached_property
    def _own(self) -> set[bytes]:
        """With their short forms: `list_pods` for `k8s_list_pods` or `mcp__k8s__list_pods`."""
        scope = self._scope
        short = [name.partition("_")[2] for name in scope.own]
        short += [name.rpartition("__")[2] for name in scope.declared]
        return set(map(key, [scope.package, *scope.own, *short]))

    @cached_property
    def _defined(self) -> set[bytes]:
        return set(map(key, self._scope.own))

    @cached_property
    def _exposed(self) -> set[str]:
        return {names.untrusted_name(self._scope.package, tool) for tool in self._scope.own}

    @cached_property
    def _values(self) -> set[bytes]:
        return {key(each.text) for each in self._passages if each.place == "identifier"}

    def _called(self, text: bytes) -> Iterator[Reference]:
        """`Bash(ls)`. In lower case, that is any function in any program."""
        for match in _BACKWARD_CALL.finditer(text[::-1]):
            if (name := self._plain.get(skeleton(match[1][::-1]))) and name[0].isupper():
                yield from self._outside(name, len(text) - match.end())

    def _servers(self, text: bytes, lowered: bytes, place: Place) -> Iterator[Reference]:
        """`mcp__server__tool` can only be a tool."""
        for match in _SERVER_TOOL.finditer(lowered):
            yield from self._unrecognised(text[match.start() : match.end()], match.start(), place)


def _word_count(folded: bytes) -> int:
    return len(WORD.findall(folded))


def _identifier(word: bytes) -> str:
    return _NOT_IN_NAME.sub(b"", word).decode().rstrip("._-")[: limits.IDENTIFIER_LENGTH]


def _enclosing(text: bytes, mention: Mention) -> str:
    """The whole identifier that a mention is part of."""
    head = _NAME_HEAD.match(text[max(mention.start - 128, 0) : mention.start][::-1])
    tail = _NAME_TAIL.match(text, mention.end)
    assert head and tail
    return text[mention.start - head.end() : tail.end()].decode()
