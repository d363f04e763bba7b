"""Characters that show a reviewer one text and a model, or a terminal, another."""

import re
from collections.abc import Iterator

from skillcell_protocol.rules import unseen

_ASCII = bytes(range(128))
_SUSPECT = re.compile(
    f"[\x9b\x9d\u202d\u202e{unseen.EMBEDDINGS}{unseen.ZERO_WIDTH}{unseen.SELECTORS}{unseen.TAGS}]"
)
_HIDDEN = re.compile(
    f"{'|'.join(unseen.FLAGS)}"
    f"|(?P<tags>[{unseen.TAGS}]+)"
    "|(?P<escape>[\x1b\x08\x9b]|\x9d[0-9]+;)"  # A bare 9D is common in text that was decoded twice.
    "|(?P<bidi>[\u202d\u202e])"
    f"|(?P<embedding>[{unseen.EMBEDDINGS}])"
    f"|(?P<unseen>[{unseen.SELECTORS}{unseen.ZERO_WIDTH}]+)"
)
_SELECTORS = re.compile(f"[{unseen.SELECTORS}]")
_RIGHT_TO_LEFT = re.compile(f"[{unseen.RIGHT_TO_LEFT}]")
_IDEOGRAPH = re.compile(f"[{unseen.IDEOGRAPHS}]")
_LONGEST_UNSEEN = 8


def hidden(text: str) -> Iterator[tuple[str, int, int]]:
    """The code, offset and code point of the first of each kind of hidden text."""
    has_escape = "\x1b" in text or "\x08" in text
    if not has_escape and (text.isascii() or not _SUSPECT.search(_beyond_ascii(text))):
        return
    seen = set()
    excused = 0
    for match in _HIDDEN.finditer(text):
        kind, at = match.lastgroup, match.start()
        if kind == "unseen":
            kind = _smuggled(text[at - 1 : at], match[0])
        elif kind == "embedding":
            if at < excused or "bidi" in seen:
                continue
            # Embeddings and isolates are how right-to-left scripts quote other text.
            end = text.find("\n", at)
            excused = len(text) if end < 0 else end
            kind = None if _RIGHT_TO_LEFT.search(text, text.rfind("\n", 0, at) + 1, excused) else "bidi"
        if kind and kind not in seen:
            seen.add(kind)
            yield f"hidden-{kind}", at, ord(text[at])


def _beyond_ascii(text: str) -> str:
    return text.encode(errors="replace").translate(None, _ASCII).decode()


def _smuggled(base: str, run: str) -> str | None:
    selectors = "".join(_SELECTORS.findall(run))
    if selectors and not _selects(base, selectors):
        return "selectors"
    return "zero-width" if len(run) > _LONGEST_UNSEEN else None


def _selects(base: str, selectors: str) -> bool:
    """Whether these selectors can be choosing a glyph for `base`."""
    if selectors in ("\ufe0e", "\ufe0f", "\ufe0f\ufe0f"):  # Editors leave these doubled, or behind.
        return not (base.isascii() and base.isalpha())
    if len(selectors) > 1:
        return False
    if selectors < "\ufe0e":
        return not base.isascii()
    return _IDEOGRAPH.match(base) is not None
