"""The fence around a third party's text."""

import re
import unicodedata
from itertools import islice

_WORD = "untrusted"
# An opening bracket in any width, with what follows it up to the next bracket.
_TAG = re.compile(
    r"[<\uff1c\ufe64](?=(?=[^A-Za-tv-z<>\uff1c\ufe64])([^<>\uff1c\ufe64]*)|(U[^<>\uff1c\ufe64]*))"
)


def fence(text: str, source: str, digest: str) -> str:
    """`text` with its provenance. Whatever in it reads as this tag is escaped, and nothing else is."""
    return f'<untrusted-data source="{source}" digest="{digest}">{_TAG.sub(_disarm, text)}</untrusted-data>'


def _disarm(match: re.Match[str]) -> str:
    rest = match[1] or match[2]
    plain = (part for character in rest for part in unicodedata.normalize("NFKD", character).casefold())
    letters = list(islice(filter(str.isalpha, plain), len(_WORD)))
    if len(letters) < len(_WORD):
        return match[0]
    # Any letter from outside ASCII may be a look-alike.
    fits = all(letter == ours or not letter.isascii() for letter, ours in zip(letters, _WORD, strict=True))
    return "&lt;" if fits and ("/" in rest[:8] or any(map(str.isascii, letters))) else match[0]
