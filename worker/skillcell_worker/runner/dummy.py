"""A program to bind and call in a spare, which takes its page faults before a host is waiting."""

import marshal
from contextlib import closing
from typing import Any

from skillcell_worker.runner import evident
from skillcell_worker.runner.calls import Calls

_SOURCE = """
import json, re
from dataclasses import dataclass
WORD = re.compile(r"(?i)[a-z]+|\\d{1,3}")
@dataclass
class Count:
    word: str
    times: int = 0
def f(text: str, n: int = 1, x: float = 0.0, on: bool = True, names: list[str] | None = None) -> dict:
    'A tool.'
    counts = {}
    for word in text.lower().strip().split():
        counts[word] = counts.get(word, 0) + n
    x += len(json.loads(json.dumps([Count(word).word for word in WORD.findall(text)])))
    return {"n": len(counts), "all": sorted(f"{key}{value}" for key, value in counts.items()), "x": x}
"""
_SCHEMA = {
    "type": "object",
    "properties": {
        "text": {"type": "string", "description": "."},
        "n": {"type": "integer", "default": 1},
        "names": {"type": "array", "items": {"type": "string"}},
    },
    "required": ["text"],
    "additionalProperties": False,
}


def _program() -> bytes:
    checks = marshal.dumps(_SCHEMA), evident.of(_SCHEMA)
    shape = ((), ("text",), ("text", "n", "names"))
    terms: Any = (*checks, None, shape, {"n": ("int",)}, ({}, {}))
    row = ("f", "hash", "m", "f", marshal.dumps(terms))
    return marshal.dumps(
        ({"m": (compile(_SOURCE, "m.py", "exec"), False)}, {"m": "m.py"}, frozenset(), False, [row])
    )


REQUESTS: tuple[tuple[str, tuple[Any, ...]], ...] = (
    ("bind", (_program(),)),
    ("call", ("f", "hash", {"text": "a b", "names": ["a"]})),
    ("call", ("f", "hash", {"text": "a b", "n": 1})),
)


def run() -> None:
    """It leaves no state."""
    with closing(Calls()) as calls:
        for name, arguments in REQUESTS:
            getattr(calls, name)(*arguments)
