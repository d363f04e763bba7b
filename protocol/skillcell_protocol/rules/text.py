"""How a package's bytes become text, and how its names are made fit for a message."""

import codecs
import re
from hashlib import sha256

from skillcell_protocol import limits

IDENTIFIER = rf"[A-Za-z0-9_.\-]{{1,{limits.IDENTIFIER_LENGTH}}}"
_IDENTIFIER = re.compile(IDENTIFIER)
TOOL_NAME = rf"[A-Za-z0-9_.\-]{{1,{limits.TOOL_NAME_LENGTH}}}"
"""As MCP allows it. What a model or a report shows is shortened."""
_TOOL_NAME = re.compile(TOOL_NAME)
_decode = codecs.getdecoder("utf-8-sig")  # Now, since a sealed cell cannot import it on first use.
_ODD = re.compile(r"[^A-Za-z0-9_.\-]")


def decode(data: bytes) -> str:
    """The text of a file. The checks and `read` both use this, so they see the same characters.

    Raises UnicodeDecodeError.
    """
    return _decode(data)[0].replace("\r\n", "\n").replace("\r", "\n")


def is_identifier(value: object) -> bool:
    return isinstance(value, str) and _IDENTIFIER.fullmatch(value) is not None


def is_tool_name(name: str) -> bool:
    return _TOOL_NAME.fullmatch(name) is not None


def inert(name: str) -> str:
    """A key or path as a report may show it: odd characters escaped, anything sentence-like hashed."""
    parts = name.split("/", limits.PATH_DEPTH)
    if len(name) > limits.PATH_BYTES or len(_ODD.findall(name)) - len(parts) >= 3:
        return "/".join(part if is_identifier(part) else _hashed(part) for part in parts)
    return "/".join(
        _ODD.sub(_escaped, part) if len(part) <= limits.IDENTIFIER_LENGTH else _hashed(part) for part in parts
    )


def _escaped(match: re.Match[str]) -> str:
    return "".join(f"%{byte:02X}" for byte in match[0].encode(errors="surrogatepass"))


def _hashed(part: str) -> str:
    return "hashed-" + sha256(part.encode(errors="surrogatepass")).hexdigest()[:12]
