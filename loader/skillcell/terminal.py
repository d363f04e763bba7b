"""Text made fit for a person to read: nothing in it can move the cursor, reorder a line or hide."""

import re
import unicodedata

_UNUSUAL = re.compile(r"[^\x20-\x7e\n\t]")
_UNSEEN = frozenset({"Cc", "Cf", "Cs", "Co", "Zl", "Zp"})
# Letters and marks that draw nothing: fillers, the grapheme joiner and variation selectors.
_BLANK = re.compile(
    r"[\u034f\u115f\u1160\u17b4\u17b5\u180b-\u180f\u2800\u3164\ufe00-\ufe0f\uffa0\U000e0000-\U000e0fff]"
)


def visible(text: str) -> str:
    """`text` with each control or invisible character spelled out, as in `<U+202E>`."""
    return _UNUSUAL.sub(_spelled, text)


def one_line(text: str) -> str:
    return visible(text).replace("\n", "<U+000A>").replace("\t", "<U+0009>")


def _spelled(match: re.Match[str]) -> str:
    character = match[0]
    if unicodedata.category(character) in _UNSEEN or _BLANK.match(character):
        return f"<U+{ord(character):04X}>"
    return character
