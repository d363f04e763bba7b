"""As much of classic BPF as a seccomp filter uses."""

import operator
import struct

_TESTS = {0x15: operator.eq, 0x25: operator.gt, 0x35: operator.ge, 0x45: operator.and_}
_LOAD, _AND, _JUMP, _RETURN = 0x20, 0x54, 0x05, 0x06


class Program:
    def __init__(self, code):
        self.instructions = list(struct.iter_unpack("<HBBI", code))
        assert len(self.instructions) <= 4096, "the kernel takes no more"

    def run(self, architecture, number, arguments=(0,) * 6):
        """The action, and the indexes of the arguments that it looked at."""
        words = struct.unpack("<16I", struct.pack("<IIQ6Q", number, architecture, 0, *arguments))
        at, accumulator, seen = 0, 0, set()
        while True:
            code, if_true, if_false, constant = self.instructions[at]
            at += 1
            if code in _TESTS:
                at += if_true if _TESTS[code](accumulator, constant) else if_false
            elif code == _LOAD:
                accumulator = words[constant // 4]
                seen |= {constant // 8 - 2} if constant >= 8 else set()
            elif code == _AND:
                accumulator &= constant
            elif code == _JUMP:
                at += constant
            else:
                assert code == _RETURN, f"unknown instruction {code:#x}"
                return constant, seen
