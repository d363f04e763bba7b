"""Where a text uses a word as a tool ("call X", "use X", "the X tool"), and whether it means one."""

import re
from collections.abc import Iterator

from msgspec import Struct

_NAME = rb"[a-z](?:[a-z0-9]|(?:[_.*\\-]|::){1,4}+(?=[a-z0-9])){0,127}+"
_OPEN = rb"(?!```)[`'\"*_\[<]{0,4}+"
_CLOSE = rb"(?:\(\))?[`'\"*_\]>]{0,4}+"
_FILLERS = rb"the|a|an|your|its|to|of|only|first|also|host'?s?|built-?in|mcp|tool|function|named|called"
_FILLER = rb"(?:(?:%b):?\s{1,9}+)" % _FILLERS
_JOIN = rb"(?:,? (?:and then|and|or|then) |, ?| ?/ ?)"


def _verb(stem: bytes, endings: bytes, firm: bool = False) -> tuple[bytes, re.Pattern[bytes], bool]:
    # A pattern that starts with a literal is searched for many times faster than an alternation.
    pattern = re.compile(
        rb"%b(?<![a-z0-9.-]%b)(?:%b)(?=[*_]{0,3}+:?\s{1,16}+(%b{0,4})(%b)(%b))"
        % (stem, stem, endings, _FILLER, _OPEN, _NAME)
    )
    return stem, pattern, firm


_FIRM_VERBS = (_verb(b"call", b"s|ing|", True), _verb(b"invo", b"kes?|king|cation", True))
_VERBS = (
    *_FIRM_VERBS,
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

_LIKE_A_TOOL = re.compile(rb" (?:to|first|with|on|before|after|instead)\b|\(")
_COMPOUND = re.compile(rb"[a-z0-9][*\\]*+[_.:][_.:*\\]*+[a-z]|[a-z]_[0-9]", re.IGNORECASE)
_CAMEL = re.compile(rb"[a-z]{2,}[A-Z][a-z]")
_CODE = re.compile(rb"[A-Z0-9_]+$|[A-Z]\w*\.")
_FILE_OR_SITE = re.compile(
    rb"^e\.g$|^i\.e$|\.(?:[cm]?[jt]sx?|py|sh|ps1|rb|go|rs|md|txt|jsonl?|ya?ml|toml|xml|html?|css|csv|pdf|docx"
    rb"|xlsx|pptx|png|exe|ini|cfg|lock|ipynb|com|org|net|io|ai|dev|app|gov|edu)$",
    re.IGNORECASE,
)
_LIKE_A_VALUE = re.compile(
    rb"[`'\"*]{0,3}(?: ?=|/|: ?(?:true|false|\d)| (?:param|arg|field|flag|option|propert|attribute|value|key"
    rb"|env|var|format|mode\b|method|module|librar|package|class|file|folder|director|column|table|setting))"
)


class Use(Struct, frozen=True, gc=False):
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


def uses(lowered: bytes, loose: bool) -> list[Use]:
    """The uses in folded, lower-case text. Without `loose`, only the firm ones."""
    found: list[Use] = []
    # `find` rules a text out for much less than a pattern does, or than `in` does on bytes.
    for stem, verb, firm in _VERBS if loose else _FIRM_VERBS:
        if (start := lowered.find(stem)) >= 0:
            for match in verb.finditer(lowered, start):
                found += _after(lowered, match, firm or b"tool" in match[1])
    if (start := lowered.find(b"tool")) >= 0:
        for match in _NOUN.finditer(lowered, start):
            if match[3]:
                found += _after(lowered, match, True)
            found += _before(lowered, match.start(), plural=match[0].endswith(b"s"))
    if loose and lowered.find(b" be ") >= 0:
        for match in _PASSIVE.finditer(lowered):
            found += _before(lowered, match.start() + 1, plural=False)
    return found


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
        marked = bool(match[1])
        yield Use(noun - match.end(2), noun - match.start(2), not plural or marked, marked, True)
        match = _BEFORE_NAME.match(backwards, match.end())


def means_known(word: bytes, name: str, use: Use, lowered: bytes) -> bool:
    """For a plain word that is also the outside tool `name`."""
    if use.marked or (use.firm and use.direct):
        return True
    return (use.firm or use.direct) and (word == name.encode() or bool(_LIKE_A_TOOL.match(lowered, use.end)))


def means_unknown(word: bytes, use: Use, lowered: bytes) -> bool:
    """For any other word. It must look like an identifier, and not like a file, a site or a value."""
    if _COMPOUND.search(word):
        return (use.firm or _is_loose_use(word, use, lowered)) and not _FILE_OR_SITE.search(word)
    in_code = lowered[use.start - 1 : use.start] == b"`" and lowered.startswith((b"`", b"("), use.end)
    return use.firm and (in_code or bool(_CAMEL.match(word)))


def _is_loose_use(word: bytes, use: Use, lowered: bytes) -> bool:
    if _CODE.match(word) or _LIKE_A_VALUE.match(lowered, use.end):
        return False
    if b"." in word:
        return True
    # These speak of a library, a job or a value: "via a_b", "run the a_b job", "use 'a_b'".
    if use.lead in (b"via", b"running"):
        return False
    if use.direct and lowered[use.start - 1 : use.start] not in b"'\"":
        return True
    return bool(_LIKE_A_TOOL.match(lowered, use.end + use.marked))
