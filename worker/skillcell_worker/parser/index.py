"""Reads a registry's discovery index, version 0.2.0."""

from collections import Counter
from typing import Any

import msgspec

from skillcell_protocol import limits
from skillcell_protocol.messages.registry import Entry, Index
from skillcell_protocol.rules import text

_SCHEMA = "https://schemas.agentskills.io/discovery/0.2.0/schema.json"


def read(data: bytes) -> Index:
    """Never raises for a bad index."""
    try:
        document = msgspec.json.decode(text.decode(data))
    except (ValueError, RecursionError):
        return Index(fault="json")
    match document:
        case {"$schema": schema} if schema != _SCHEMA:
            return Index(fault="schema")
        case {"skills": list(listed)} if len(listed) > limits.INDEX_ENTRIES:
            return Index(fault="size")
        case {"skills": [{"files": _} as first, *_]} if "digest" not in first:
            return Index(fault="legacy")
        case {"skills": list(listed)}:
            readable = [entry for entry in map(_entry, listed) if entry is not None]
            claims = Counter(entry.name for entry in set(readable))
            sound = [entry for entry in readable if claims[entry.name] == 1]
            return Index(tuple(dict.fromkeys(sound)), len(listed) - len(sound))
    return Index(fault="json")


def _entry(listed: Any) -> Entry | None:
    try:
        return msgspec.convert({key: listed[key] for key in Entry.__struct_fields__}, Entry)
    except (KeyError, TypeError, ValueError):
        return None
