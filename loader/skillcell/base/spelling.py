"""Text for a model, with what a person would not see in it spelled out, as in `<U+E0041>`.

A character that draws nothing stays only where writing needs it, which is next to one that is drawn. So no
run of them can carry a message. Nothing here calls Python for each character, since a result has millions.
"""

import re
from collections.abc import Iterable, Iterator
from functools import cache

from skillcell.base.terminal import spelling
from skillcell_protocol.rules.unseen import BLANKS, CONTROLS, FLAGS, IDEOGRAPHS, RIGHT_TO_LEFT

PIECE = 32 * 1024
"""Characters. The worst text of this length takes a few milliseconds."""
_REACH = 64

_PLAIN = bytes(range(0x20, 0x7F)) + b"\n\t"
_CONTROLS = {each: spelling(each) for each in re.findall(f"[{CONTROLS}]", "".join(map(chr, range(256))))}
_RETURN = _CONTROLS.pop("\r")
_NO_CONTROL = bytes({*range(256)} - {*range(0x20), 0x7F, 0xC2})  # In UTF-8, the upper ones start with C2.
# Once the controls are spelled out, these are free to stand in for what must stay whole.
_WHOLE = tuple(zip(("\r\n", *FLAGS), ("\1\n", "\2", "\3", "\4"), strict=True))
_BREAK = "\5"

_DRAWN = rf"[^\x00-\x20{BLANKS}]"
_FOREIGN = rf"[^\x00-\xa0{BLANKS}]"
_DIRECTIONS = "\u061c\u200e\u200f\u202a-\u202c\u2066-\u2069"
_HONEST = (
    # Joiners, word breaks and glyph selectors, in the scripts and emoji that have them.
    f"{_FOREIGN}[\u200b-\u200d\u2060\ufe00-\ufe0f\u034f\u180b-\u180f]",
    f"{_FOREIGN}\ufe0f[\u200d\ufe0f]",
    "[0-9#*][\ufe0e\ufe0f]",
    f"[{IDEOGRAPHS}][\U000e0100-\U000e011f]",
    f"{_DRAWN}\u200c(?=[{RIGHT_TO_LEFT}])",  # A Persian suffix on a Latin word.
    r"\w\xad(?=\w)",
    "[\u2801-\u28ff]\u2800",
)
_SEAM = rf"(?<![\r\xad\u200c])[^{BLANKS}]"
"""A place that no honest use spans."""
# Marks, embeddings and isolates are how right-to-left scripts quote other text. Two may stand together.
_HONEST_DIRECTIONS = (f"(?<![{BLANKS}])[{_DIRECTIONS}]", f"(?<![{BLANKS}])[{_DIRECTIONS}]{{2}}")
_NEEDLESS_DIRECTIONS = rf"(?m)^([^\n{RIGHT_TO_LEFT}{_DIRECTIONS}]*+[{_DIRECTIONS}][^{RIGHT_TO_LEFT}]*)$"
"""Lines with no such script, from one that has them."""
# Each takes milliseconds to compile, and most programs never need them.
_compiled = cache(re.compile)


def spelled(text: str) -> str:
    if len(text) > PIECE:
        return "".join(map(spelled, pieces([text])))
    unusual = text.encode("utf-8", "surrogatepass").translate(None, _PLAIN)
    return _spelled(text, unusual) if unusual else text


def encodable(text: str) -> str:
    """With lone surrogates escaped. No client or provider can carry one."""
    return text if text.isascii() else text.encode(errors="backslashreplace").decode()


def pieces(parts: Iterable[str]) -> Iterator[str]:
    """The same text in pieces of at most PIECE characters, each of which can be spelled by itself."""
    held: list[str] = []
    length = 0
    for part in parts:
        held.append(part)
        length += len(part)
        if length > PIECE:
            text, start = "".join(held), 0
            while length - start > PIECE:
                # Text with no such place is not honest, and a cut only has more of it spelled out.
                place = _compiled(_SEAM).search(text, start + PIECE - _REACH, start + PIECE)
                end = place.start() if place else start + PIECE
                yield text[start:end]
                start = end
            held, length = [text[start:]], length - start
    yield "".join(held)


def _spelled(text: str, unusual: bytes) -> str:
    """`unusual` is the UTF-8 of what is not plain ASCII in it."""
    if unusual.translate(None, _NO_CONTROL):
        for control, name in _CONTROLS.items():
            if control in text:
                text = text.replace(control, name)
    whole = [(kept, mark) for kept, mark in _WHOLE if kept[0] in text]
    for kept, mark in whole:
        text = text.replace(kept, mark)
    text = text.replace("\r", _RETURN)
    if not unusual.isascii():
        text = encodable(_without_blanks(text, unusual.decode(errors="ignore")))
    for kept, mark in whole:
        text = text.replace(mark, kept)
    return text


def _without_blanks(text: str, unusual: str) -> str:
    if not _compiled(f"[{BLANKS}]").search(unusual):
        return text
    if not _compiled(f"[{_DIRECTIONS}]").search(unusual):
        return _named(text, _HONEST)
    parts = _compiled(_NEEDLESS_DIRECTIONS).split(text)
    parts[::2] = _named(_BREAK.join(parts[::2]), _HONEST + _HONEST_DIRECTIONS).split(_BREAK)
    if len(parts) > 1:
        parts[1::2] = _named(_BREAK.join(parts[1::2]), _HONEST).split(_BREAK)
    return "".join(parts)


def _named(text: str, uses: tuple[str, ...]) -> str:
    """With each run of blanks spelled out, from the first that is none of these uses."""
    parts = _compiled(f"([{BLANKS}]{''.join(f'(?<!{use})' for use in uses)}[{BLANKS}]*+)").split(text)
    if len(parts) > 1:
        # As `spelling` writes them, but all at once: eight digits each, less the zeros that lead.
        codes = " " + "\0".join(parts[1::2]).encode("utf-32-be").hex(" ", 4).upper()
        codes = codes.replace(" 00000000 ", ">\0 ").replace(" 0000", "><U+").replace(" 000", "><U+")
        parts[1::2] = (codes.replace(" 00", "><U+").replace("\0>", "\0")[1:] + ">").split("\0")
    return "".join(parts)
