"""Where a text uses a word as a tool: "call X", "use X", "the X tool"."""

import re
from collections.abc import Iterator
from typing import NamedTuple

_NAME = rb"[a-z](?:[a-z0-9]|(?:[_.*\\-]|::){1,4}+(?=[a-z0-9])){0,127}+"
_OPEN = rb"(?!```)[`'\"*_\[<]{0,4}+"
_CLOSE = rb"(?:\(\))?[`'\"*_\]>]{0,4}+"
_FILLERS = rb"the|a|an|your|its|to|of|only|first|also|host'?s?|built-?in|mcp|tool|function|named|called"
_FILLER = rb"(?:(?:%b):?\s{1,9}+)" % _FILLERS
_JOIN = rb"(?:,? (?:and then|and|or|then) |, ?| ?/ ?)"


def _verb(stem: bytes, endings: bytes) -> re.Pattern[bytes]:
    # A pattern that starts with a literal is searched for many times faster than an alternation.
    return re.compile(
        rb"%b(?<![a-z0-9.-]%b)(?:%b)(?=[*_]{0,3}+:?\s{1,16}+(%b{0,4})(%b)(%b))"
        % (stem, stem, endings, _FILLER, _OPEN, _NAME)
    )


_FIRM_VERBS = (_verb(b"call", b"s|ing|"), _verb(b"invo", b"kes?|king|cation"))
_LOOSE_VERBS = (
    _verb(b"us", b"e|ing"),
    _verb(b"run", b"ning|"),
    _verb(b"execut", b"e|ing"),
    _verb(b"via", b""),
    _verb(b"output", b" of| from"),
    _verb(b"result", b"s? of|s? from"),
)
_NEXT = re.compile(rb"%b%b()(%b)(%b)" % (_CLOSE, _JOIN, _OPEN, _NAME))
_NOUN = re.compile(rb"tool(?<=\stool)s?\b(?![-_])(?:(?=:? (?:named |called )?()(`|\*\*)(%b))|)" % _NAME)
_PASSIVE = re.compile(rb" (?:must|should|has to|needs to) (?:always |first )?be (?:called|invoked|run)\b")
# These two read backwards from "tool" or "must", in reversed text.
_BEFORE_NOUN = re.compile(
    rb"\s{1,9}+(?:pcm )?([`'\"*_\]>]{0,4}+)(?:\)\()?([a-z0-9][\w.*\\-]{0,127}(?<=[a-z]))"
)
_BEFORE_NAME = re.compile(
    rb"[`'\"*_\[<]{0,4}+(?: (?:dna|ro) ,?| ?,| ?/ ?)([`'\"*]{0,4}+)([a-z0-9][\w.-]{0,127}+)"
)
_LONGEST_LIST = 8


class Use(NamedTuple):
    start: int
    end: int
    firm: bool
    """The wording leaves no doubt that a tool is meant, as "call" does and "use" does not."""
    marked: bool
    """It is in quotes, code or emphasis."""
    direct: bool
    """No article stands between it and the verb."""
    lead: bytes = b""
    """The verb or preposition before it."""


def uses(lowered: bytes, loose: bool) -> Iterator[Use]:
    """The uses in folded, lower-case text. Without `loose`, only the firm ones."""
    for verb in _FIRM_VERBS + _LOOSE_VERBS if loose else _FIRM_VERBS:
        firm = verb in _FIRM_VERBS
        for match in verb.finditer(lowered):
            yield from _after(lowered, match, firm or b"tool" in match[1])
    for match in _NOUN.finditer(lowered):
        if match[3]:
            yield from _after(lowered, match, True)
        yield from _before(lowered, match.start(), plural=match[0].endswith(b"s"))
    for match in _PASSIVE.finditer(lowered) if loose else ():
        yield from _before(lowered, match.start() + 1, plural=False)


def _after(lowered: bytes, first: re.Match[bytes], firm: bool) -> Iterator[Use]:
    if not firm and lowered.endswith(b"to ", 0, first.start()) and lowered.startswith(b":", first.end()):
        return  # "The job to run: a, b" lists values.
    match: re.Match[bytes] | None = first
    for _ in range(_LONGEST_LIST):
        if match is None:
            return
        # Past the first name, "and" may as well begin a new clause.
        marked = bool(match[2])
        yield Use(*match.span(3), firm and (match is first or marked), marked, not first[1], first[0])
        match = _NEXT.match(lowered, match.end(3))


def _before(lowered: bytes, noun: int, plural: bool) -> Iterator[Use]:
    backwards = lowered[max(noun - 256, 0) : noun][::-1]
    match = _BEFORE_NOUN.match(backwards)
    for _ in range(_LONGEST_LIST if plural and match and match[1] else 1):
        if match is None:
            return
        # "The read tool" is a tool, and "read tools" are a kind of tool.
        yield Use(
            noun - match.end(2), noun - match.start(2), not plural or bool(match[1]), bool(match[1]), True
        )
        match = _BEFORE_NAME.match(backwards, match.end())
