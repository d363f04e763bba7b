"""A download handed straight to an interpreter, in any text: a script, a string or a sentence."""

import re
from collections.abc import Iterator

from skillcell_worker.parser.capabilities import facts
from skillcell_worker.parser.capabilities.facts import Fact

# One pattern for each, since a literal start is searched for far faster than an alternation.
_FETCHERS = [
    re.compile(rf"{name}(?<!\w{name}) (?:[^\n|;`)\\]|\\[\s\S]){{0,512}}+")
    for name in ("curl", "wget", "irm", "iwr", "Invoke-WebRequest", "Invoke-RestMethod")
]
_INTO = re.compile(
    r"(?:\|[^\n|;`]{1,64}+){0,2}?\|[\s\\]{0,16}+"
    r"(?:sudo (?:-\w+ )?)?(?:env )?(?:\w{1,64}+=\S{0,64}+ ){0,4}[a-z/]{0,16}?"
    r"\b(?:(?:ba|z|da|k)?sh\b|iex\b|Invoke-Expression"
    r"|(?:python3?|node|perl|ruby)\b(?! +(?:\\\n *)?(?:-[a-z]|[\w./$\"])))"
)
_AROUND = re.compile(
    r"""(?:\b(?:(?:ba|z)?sh|python3?|source|eval|iex)|(?<!\S)\.) (?:-\w+ )?["']?[$<]?\( ?\Z"""
)


def read(text: str) -> Iterator[Fact]:
    for fetcher in _FETCHERS:
        for match in fetcher.finditer(text):
            at = match.start()
            if _INTO.match(text, match.end()) or _AROUND.search(text, max(at - 24, 0), at):
                yield facts.download(match[0], at)
