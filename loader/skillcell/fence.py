"""The fence around a third party's text."""

import re
import unicodedata
from itertools import islice

_WORD = "untrusted"
_BRACKETS = "<\uff1c\ufe64"
# What follows a bracket, up to the next, unless its first letter is plainly not a "u".
_REST = rf"(?![ -;=?@_]*+[A-TV-Za-tv-z])(?=([^>{_BRACKETS}]*))"


def fence(text: str, source: str, digest: str) -> str:
    """`text` with its provenance. Whatever in it reads as this tag is escaped, and nothing else is."""
    for bracket in _BRACKETS:  # One at a time, since a literal is searched for at C speed.
        if bracket in text:
            text = re.sub(bracket + _REST, _disarm, text)
    return f'<untrusted-data source="{source}" digest="{digest}">{text}</untrusted-data>'


def _disarm(match: re.Match[str]) -> str:
    rest = match[1]
    plain = (part for character in rest for part in unicodedata.normalize("NFKD", character).casefold())
    letters = list(islice(filter(str.isalpha, plain), len(_WORD)))
    if len(letters) < len(_WORD):
        return match[0]
    # Any letter from outside ASCII may be a look-alike.
    fits = all(letter == ours or not letter.isascii() for letter, ours in zip(letters, _WORD, strict=True))
    return "&lt;" if fits and ("/" in rest[:8] or any(map(str.isascii, letters))) else match[0]
