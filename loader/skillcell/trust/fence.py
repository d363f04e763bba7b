"""The fence around a third party's text."""

import re
import unicodedata
from collections.abc import Iterable
from functools import cache
from sys import maxsize, maxunicode

from skillcell.base import steps
from skillcell.base.spelling import PIECE, pieces, spelled
from skillcell.base.steps import PAUSE, Steps
from skillcell.base.terminal import visible

_WORD = "untrusted"
_CLOSE = "</untrusted-data>"
_ESCAPE = "&lt;"
_LETTERS_END = 0x40000

# A tag is looked for in an outline of the text, which has one of these marks for each character:
# a bracket or a slash, a small ASCII letter, "$" for a ligature of "st", "*" for any other letter, which
# may be a look-alike, and a space for the rest. A word that is all foreign counts only with a slash.
_TAG = re.compile(
    r"<(?=[ /u*])(?={u}{n}{t}{r}{u}(?:{s}{t}|[ /]*+\$){e}{d})(?!(?: *+\*){{9}})".format_map(
        {letter: f"[ /]*+[{letter}*]" for letter in _WORD}
    )
)
_UNFINISHED = re.compile(rf"<(?:[ /]*+[a-z*$]){{0,{len(_WORD) - 1}}}+[ /]*+")
_SLASHES = re.compile("/+")


class TooLong(Exception):
    """The text outgrew the room that it was given."""


def fence(text: str, source: str, digest: str) -> str:
    """`text` with its provenance. Hidden text in it is spelled out, and what reads as this tag is escaped."""
    if len(text) <= PIECE and not _has_bracket(text):
        return f"{_opening(source, digest)}{spelled(text)}{_CLOSE}"
    return steps.run(fencing([text], source, digest))


def fencing(parts: Iterable[str], source: str, digest: str, room: int = maxsize) -> Steps[str]:
    """`fence` of the joined parts, a piece at a time. It raises TooLong past `room` characters."""
    done = [_opening(source, digest)]
    # The outline from a bracket that the next piece may make a tag of, and that bracket's place in `done`.
    unfinished, place = "", 0
    for piece in pieces(parts):
        if len(done) > 1:
            yield PAUSE
        texts = [piece]
        if unfinished or _has_bracket(piece):
            start, outline = len(unfinished), unfinished + _outline(piece)
            tags = [tag.start() - start for tag in _TAG.finditer(outline)]
            last = outline.rfind("<")
            is_open = last - start not in tags[-1:] and _UNFINISHED.fullmatch(outline, last)
            unfinished = _SLASHES.sub("/", outline[last:].replace(" ", "")) if is_open else ""
            if tags and tags[0] < 0:
                done[place] = _ESCAPE
                del tags[0]
            if is_open and last >= start:
                last -= start
                texts, place = [piece[:last], piece[last], piece[last + 1 :]], len(done) + 1
            texts[0] = _escaped(texts[0], tags)
        # Escaping comes first, since a spelled character would break up a tag that a model still reads.
        for text in map(spelled, texts):
            done.append(text)
            room -= len(text)
        if room < 0:
            raise TooLong
    done.append(_CLOSE)
    return "".join(done)


def _opening(source: str, digest: str) -> str:
    return f'<untrusted-data source="{source}" digest="{digest}">'


def _has_bracket(text: str) -> bool:
    return "<" in text or "\uff1c" in text or "\ufe64" in text


def _escaped(text: str, places: list[int]) -> str:
    starts = [0, *(place + 1 for place in places)]
    return _ESCAPE.join([text[start:end] for start, end in zip(starts, [*places, len(text)], strict=True)])


def _outline(text: str) -> str:
    marks = _marks()
    if "?" not in (outline := text.translate(marks)):
        return outline
    for character in set(text):
        if marks[ord(character)] == ord("?"):
            marks[ord(character)] = ord(_mark(character))
    return text.translate(marks)


@cache
def _marks() -> bytearray:
    """By code point. Each is "?" until it is first met, since working out all of them takes long."""
    return bytearray(b"?" * _LETTERS_END).ljust(maxunicode + 1)


def _mark(character: str) -> str:
    if character == ">":
        return character
    if _has_bracket(character):
        return "<"
    plain = unicodedata.normalize("NFKD", character).casefold()
    letters = plain if plain.isalpha() else "".join(filter(str.isalpha, plain))
    if not letters or visible(character) != character:  # Some letters are blank.
        return "/" if plain == "/" else " "
    return "$" if letters == "st" else letters[0] if letters[0].isascii() else "*"
