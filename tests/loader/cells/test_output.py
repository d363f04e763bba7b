import random

from skillcell.base import steps
from skillcell.cells.jail.output import decoding
from skillcell_protocol import limits


def test_output_is_decoded_in_pieces_as_it_would_be_whole():
    output = bytearray("漢".encode() * limits.MIB + random.Random(0).randbytes(limits.MIB) + b"\xe6\xbc")
    assert steps.run(decoding(output)) == output.decode(errors="replace")
    assert len(list(decoding(output))) >= 16
