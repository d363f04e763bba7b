"""Writes lookalikes.py from Unicode's confusables.txt (https://www.unicode.org/Public/security/).

Usage: python -m skillcell_worker.parser.checks.generate_lookalikes confusables.txt
"""

import re
import sys
import unicodedata
from collections import defaultdict
from pathlib import Path

# Small capitals, letters with a stroke and boxed letters read as a letter but have no decomposition.
_NAMED_LETTER = re.compile(
    r"(?:LATIN (?:SMALL |CAPITAL )?LETTER (?:SMALL CAPITAL )?|INDICATOR SYMBOL LETTER )([A-Z])(?: WITH .*)?$"
)
_HEADER = '''"""Characters that look like ASCII. Written by generate_lookalikes.py; do not edit.

Derived from confusables.txt {version} of Unicode Technical Standard #39, copyright Unicode, Inc.,
under the Unicode licence (https://www.unicode.org/license.txt), and from Unicode's character names.
"""

# Each record is the characters, a tab, the ASCII that they look like, and a line feed.
TABLE = (
'''


def _bare(text: str) -> str:
    return "".join(
        each for each in unicodedata.normalize("NFKD", text) if unicodedata.category(each)[0] != "M"
    )


def _named(character: str) -> str:
    name = unicodedata.name(character, "")
    if character.isascii() or not (match := _NAMED_LETTER.search(name)):
        return character
    return match[1].lower() if "SMALL" in name else match[1]


def table(confusables: str) -> dict[str, str]:
    """From ASCII text to all the characters that look like it and do not decompose into ASCII."""
    prototypes = {
        chr(int(source, 16)): "".join(chr(int(point, 16)) for point in target.split())
        for source, target in re.findall(r"^(\w+) ;\s+([\w ]+) ;", confusables, re.MULTILINE)
    }
    groups: dict[str, str] = defaultdict(str)
    for character in map(chr, range(128, sys.maxunicode + 1)):
        if _bare(character).isascii():
            continue
        for look in (_named(character), prototypes.get(character, character)):
            look = "".join(map(_named, _bare(look))).replace("rn", "m")  # Unicode's prototype of m is rn.
            if look and look.isascii():
                groups[look] += character
                break
    return groups


def main(path: str) -> None:
    confusables = Path(path).read_text(encoding="utf-8-sig")
    lines = [_HEADER.format(version=re.findall(r"Version: (\S+)", confusables)[0])]
    for look, characters in sorted(table(confusables).items()):
        record = f"{characters}\t{look}\n"
        lines += (f"    {record[start : start + 10]!a}\n" for start in range(0, len(record), 10))
    Path(__file__).with_name("lookalikes.py").write_text("".join(lines) + ")  # fmt: skip\n")


if __name__ == "__main__":
    main(sys.argv[1])
