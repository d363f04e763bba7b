"""When two tool lists are the same: in every field of every tool, whatever the order of tools and keys."""

import json
from hashlib import sha256
from typing import Any

canonical = json.JSONEncoder(sort_keys=True).encode


def fingerprint(tools: list[Any]) -> str:
    return sha256("\n".join(sorted(map(canonical, tools))).encode()).hexdigest()


def as_file(tools: list[Any]) -> bytes:
    text = json.dumps({"tools": tools}, indent=2, ensure_ascii=False) + "\n"
    return text.encode(errors="backslashreplace")  # Half a surrogate pair becomes its JSON escape.
