"""Where a text spells one of many known names, whatever stands between the letters."""

import re
from bisect import bisect_left, bisect_right
from collections.abc import Collection, Iterator
from itertools import accumulate

from msgspec import Struct

from skillcell_worker.parser.checks.folding import skeleton

WORD = re.compile(rb"[A-Z]?[a-z]{1,128}|[A-Z]{1,128}(?![a-z])|[0-9]{1,128}")
# A character with no look-alike folds to `?`. More than a few of them are words of another script.
_GAP = re.compile(rb"[^A-Za-z0-9\0?]*+(?:\?[^A-Za-z0-9\0?]*+){0,3}+")
_FEW = 256
_BLOCK = 256


class Mention(Struct, frozen=True, gc=False):
    key: bytes
    start: int
    end: int


def mentions(text: bytes, keys: Collection[bytes]) -> list[Mention]:
    """Each run of whole words in folded text whose letters make one of the keys."""
    if len(keys) > _FEW:
        return list(_walk(text, 0, len(text), sorted(keys)))
    # With few keys, substring searches rule out the text, or most of it, at far less than a walk costs.
    letters = skeleton(text)
    present = [key for key in keys if letters.find(key) >= 0]
    if not present:
        return []
    present.sort()
    ends = list(accumulate(len(skeleton(text[at : at + _BLOCK])) for at in range(0, len(text), _BLOCK)))
    blocks = set()
    for key in present:
        at = letters.find(key)
        while at >= 0:
            block = bisect_right(ends, at)
            blocks.add(block)
            at = letters.find(key, ends[block])
    return [
        mention
        for block in sorted(blocks)
        for mention in _walk(text, block * _BLOCK, (block + 1) * _BLOCK, present)
    ]


def _walk(text: bytes, start: int, stop: int, keys: list[bytes]) -> Iterator[Mention]:
    # Going back a little tells a word that starts here from one that the block's edge cuts.
    for first in WORD.finditer(text, max(start - 2, 0)):
        if first.start() >= stop:
            return
        word = first if first.start() >= start else None
        letters = b""
        while word:
            letters += skeleton(word[0])
            at = bisect_left(keys, letters)
            if at == len(keys) or not keys[at].startswith(letters):
                break
            if keys[at] == letters:
                yield Mention(letters, first.start(), word.end())
            gap = _GAP.match(text, word.end())
            word = gap and WORD.match(text, gap.end())
