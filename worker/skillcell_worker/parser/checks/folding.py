"""Text as a model reads it: ASCII, with disguises undone and every line feed in place."""

import codecs
import re
import string
import unicodedata

from skillcell_worker.parser.checks.lookalikes import TABLE

BREAK = b"\n\0\n"
"""Stands between passages. Folded text holds no NUL, so no name spans it."""
UNSEEN = 1
"""In folded text, stands for a character that takes no room, or a control."""
_UNSEEN = bytes([UNSEEN])
_CONTROLS = bytes(set(range(32)) - set(b"\t\n")) + b"\x7f"
_MARK_CONTROLS = bytes.maketrans(_CONTROLS, _UNSEEN * len(_CONTROLS))
_UNSEEN_IN_WORD = re.compile(rb"\x01(?<=\w\x01)\x01*+\w")
_BLANK_LETTERS = "\u115f\u1160\u3164\uffa0\u2800"
_REMEMBERED = 20_000

# Unicode lists I, l and 1 as confusable, O and 0, and m and rn. Without case, i joins the first.
_SKELETON = bytes.maketrans(
    (string.ascii_uppercase + "i10").encode(), (string.ascii_lowercase.replace("i", "l") + "llo").encode()
)
_SEPARATORS = bytes(byte for byte in range(1, 256) if not bytes([byte]).isalnum())


class _Folds(dict[int, str]):
    def __missing__(self, point: int) -> str:
        character = chr(point)
        parts = unicodedata.normalize("NFKD", character)
        folded = "".join(map(_plain, parts))
        if not parts.isascii():
            folded = _lookalike(character) or folded
        if len(folded) > 4:  # One ligature decomposes into a sentence.
            folded = "?"
        if len(self) < _REMEMBERED:
            self[point] = folded
        return folded


def _lookalike(character: str) -> str:
    at = TABLE.find(character)
    return TABLE[TABLE.index("\t", at) + 1 : TABLE.index("\n", at)] if at >= 0 else ""


def _plain(character: str) -> str:
    if character.isascii():
        return character
    category = unicodedata.category(character)
    if category[0] == "M" or category in ("Cf", "Cc") or character in _BLANK_LETTERS:
        return _UNSEEN.decode()
    if character in "\u2013\u2014":  # These dashes part clauses.
        return " - "
    return " " if category[0] == "Z" else _lookalike(character) or "?"


_FOLDS = _Folds()


def _fold_run(error: UnicodeError) -> tuple[str, int]:
    assert isinstance(error, UnicodeEncodeError)
    return error.object[error.start : error.end].translate(_FOLDS), error.end


# As an error handler, the fold costs nothing for the ASCII between other characters.
codecs.register_error("skillcell-fold", _fold_run)


def fold(text: str) -> bytes:
    return text.encode("ascii", "skillcell-fold").translate(_MARK_CONTROLS)


def readings(folded: bytes) -> list[bytes]:
    """An unseen character may join two halves of a word, or part two words. Both readings count."""
    if UNSEEN not in folded:
        return [folded]
    joined = folded.replace(_UNSEEN, b"")
    return [joined, folded.replace(_UNSEEN, b" ")] if _UNSEEN_IN_WORD.search(folded) else [joined]


def skeleton(folded: bytes) -> bytes:
    """What is left without case, separators and ASCII's own look-alikes."""
    return folded.translate(_SKELETON, _SEPARATORS).replace(b"m", b"rn")


def key(name: str) -> bytes:
    """Two spellings of one name have the same key."""
    return skeleton(fold(name))
