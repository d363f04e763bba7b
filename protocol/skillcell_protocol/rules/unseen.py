"""The characters that a reader does not see, and the honest uses of some. Each set is a regex class's inside.

The checks refuse a package by these, and the host spells text out by them.
"""

TAGS = "\U000e0000-\U000e007f"
SELECTORS = "\ufe00-\ufe0f\U000e0100-\U000e01ef"
ZERO_WIDTH = "\u200b-\u200f\u2060-\u2064\ufeff"
EMBEDDINGS = "\u202a\u202b\u2066-\u2068"
CONTROLS = "\x00-\x08\x0b-\x1f\x7f-\x9f"
"""All but the tab and the line feed."""
SIGNS = "\u0600-\u0605\u06dd\u070f\u0890\u0891\u08e2\U000110bd\U000110cd"
"""Format characters that are drawn, such as the Arabic end of a verse."""
BLANKS = (
    "\xad\u034f\u061c\u115f\u1160\u17b4\u17b5\u180b-\u180f\u200b-\u200f\u2028-\u202e\u2060-\u206f\u2800\u3164"
    "\ue000-\uf8ff\ufe00-\ufe0f\ufeff\uffa0\ufff0-\ufffb"
    "\U00013430-\U0001343f\U0001bca0-\U0001bca3\U0001d173-\U0001d17a\U000e0000-\U0010ffff"
)
"""The other format characters, private use, and the letters and marks that draw nothing."""

RIGHT_TO_LEFT = (
    "\u0590-\u061b\u061d-\u08ff\ufb1d-\ufdff\ufe70-\ufefc\U00010800-\U00010fff\U0001e800-\U0001efff"
)
IDEOGRAPHS = "\u3400-\u9fff\uf900-\ufaff\U00020000-\U0003ffff"
FLAGS = tuple(
    "\U0001f3f4" + "".join(chr(0xE0000 + ord(each)) for each in code) + "\U000e007f"
    for code in ("gbeng", "gbsct", "gbwls")
)
"""The only tag sequences that Unicode recommends. Any other could spell a message, a flag at a time."""
