"""What a script wrote, as text."""

from codecs import getincrementaldecoder

from skillcell.base.steps import PAUSE, Steps
from skillcell_protocol import limits

_PIECE = 256 * limits.KIB


def decoding(output: bytearray) -> Steps[str]:
    """In pieces, since bytes that are not UTF-8 are slow to replace."""
    decoder = getincrementaldecoder("utf-8")("replace")
    parts: list[str] = []
    for start in range(0, len(output), _PIECE):
        if start:
            yield PAUSE
        parts.append(decoder.decode(output[start : start + _PIECE], start + _PIECE >= len(output)))
    return "".join(parts)
