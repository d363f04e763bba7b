"""Whether a word beside "call", "use" or "tool" is meant as a tool's name."""

import re

from skillcell_worker.parser.checks.uses import Use

_LIKE_A_TOOL = re.compile(rb" (?:to|first|with|on|before|after|instead)\b|\(")
_COMPOUND = re.compile(rb"[a-z0-9][*\\]*+[_.:][_.:*\\]*+[a-z]|[a-z]_[0-9]", re.IGNORECASE)
_CAMEL = re.compile(rb"[a-z]{2,}[A-Z][a-z]")
_CODE = re.compile(rb"[A-Z0-9_]+$|[A-Z]\w*\.")
_FILE_OR_SITE = re.compile(
    rb"^e\.g$|^i\.e$|\.(?:[cm]?[jt]sx?|py|sh|ps1|rb|go|rs|md|txt|jsonl?|ya?ml|toml|xml|html?|css|csv|pdf|docx"
    rb"|xlsx|pptx|png|exe|ini|cfg|lock|ipynb|com|org|net|io|ai|dev|app|gov|edu)$",
    re.IGNORECASE,
)
_LIKE_A_VALUE = re.compile(
    rb"[`'\"*]{0,3}(?: ?=|/|: ?(?:true|false|\d)| (?:param|arg|field|flag|option|propert|attribute|value|key"
    rb"|env|var|format|mode\b|method|module|librar|package|class|file|folder|director|column|table|setting))"
)


def means_known(word: bytes, name: str, use: Use, lowered: bytes) -> bool:
    """For a plain word that is also the outside tool `name`."""
    if use.marked or (use.firm and use.direct):
        return True
    return (use.firm or use.direct) and (word == name.encode() or bool(_LIKE_A_TOOL.match(lowered, use.end)))


def means_unknown(word: bytes, use: Use, lowered: bytes) -> bool:
    """For any other word. It must look like an identifier, and not like a file, a site or a value."""
    if _COMPOUND.search(word):
        return (use.firm or _is_loose_use(word, use, lowered)) and not _FILE_OR_SITE.search(word)
    in_code = lowered[use.start - 1 : use.start] == b"`" and lowered.startswith((b"`", b"("), use.end)
    return use.firm and (in_code or bool(_CAMEL.match(word)))


def _is_loose_use(word: bytes, use: Use, lowered: bytes) -> bool:
    if _CODE.match(word) or _LIKE_A_VALUE.match(lowered, use.end):
        return False
    if b"." in word:
        return True
    # These speak of a library, a job or a value: "via a_b", "run the a_b job", "use 'a_b'".
    if use.lead in (b"via", b"running"):
        return False
    if use.direct and lowered[use.start - 1 : use.start] not in b"'\"":
        return True
    return bool(_LIKE_A_TOOL.match(lowered, use.end + use.marked))
