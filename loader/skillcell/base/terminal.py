"""Text made fit for a person to read: nothing in it can move the cursor, reorder a line or hide."""

import re
from functools import cache

from skillcell_protocol.rules.unseen import BLANKS, CONTROLS, SIGNS


def visible(text: str) -> str:
    """`text` with each control or invisible character spelled out, as in `<U+202E>`."""
    if text.isascii() and text.isprintable():
        return text
    return _unseen().sub(lambda match: spelling(match[0]), text)


def one_line(text: str) -> str:
    return visible(text).replace("\n", "<U+000A>").replace("\t", "<U+0009>")


def spelling(character: str) -> str:
    return f"<U+{ord(character):04X}>"


@cache
def _unseen() -> re.Pattern[str]:
    return re.compile(rf"[{CONTROLS}{BLANKS}{SIGNS}\ud800-\udfff]")
