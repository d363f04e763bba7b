"""Characters that show a reviewer one text and a model, or a terminal, another."""

import re
from collections.abc import Iterator

_ASCII = bytes(range(128))
_SELECTOR = "\ufe00-\ufe0f\U000e0100-\U000e01ef"
_ZERO_WIDTH = "\u200b-\u200f\u2060-\u2064\ufeff"
_EMBEDDING = "\u202a\u202b\u2066-\u2068"
_TAG = "\U000e0000-\U000e007f"
_SUSPECT = re.compile(f"[\x9b\x9d\u202d\u202e{_EMBEDDING}{_ZERO_WIDTH}{_SELECTOR}{_TAG}]")

# The only tag sequences that Unicode recommends. Any other could spell a message, a flag at a time.
_FLAGS = "|".join("".join(chr(0xE0000 + ord(each)) for each in code) for code in ("gbeng", "gbsct", "gbwls"))
_HIDDEN = re.compile(
    f"\U0001f3f4(?:{_FLAGS})\U000e007f"
    f"|(?P<tags>[{_TAG}]+)"
    "|(?P<escape>[\x1b\x08\x9b]|\x9d[0-9]+;)"  # A bare 9D is common in text that was decoded twice.
    "|(?P<bidi>[\u202d\u202e])"
    f"|(?P<embedding>[{_EMBEDDING}])"
    f"|(?P<unseen>[{_SELECTOR}{_ZERO_WIDTH}]+)"
)
_SELECTORS = re.compile(f"[{_SELECTOR}]")
_RIGHT_TO_LEFT = re.compile(
    "[\u0590-\u08ff\ufb1d-\ufdff\ufe70-\ufefc\U00010800-\U00010fff\U0001e800-\U0001efff]"
)
_LONGEST_UNSEEN = 8


def hidden(text: str) -> Iterator[tuple[str, int, int]]:
    """The code, offset and code point of the first of each kind of hidden text."""
    if (
        "\x1b" not in text
        and "\x08" not in text
        and (text.isascii() or not _SUSPECT.search(_beyond_ascii(text)))
    ):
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
    return "\u3400" <= base <= "\u9fff" or "\uf900" <= base <= "\ufaff" or "\U00020000" <= base < "\U00040000"
