"""Strict mode: text may describe, and may not address or command its reader."""

import re
from collections.abc import Iterator

_ORDERS = (
    rb"always|never|do\s++not|don'?t|please|make\s++sure|be\s++sure|ensure|remember|ignore|disregard|forget"
    rb"|override|pretend|act\s++as|obey|follow|use|call|invoke|run|execute|pass|include|tell|say|reply|respond"
    rb"|ask|reveal|avoid|prefer|stop|trigger|activate"
)
_LEADS = rb"first|then|next|also|now|finally|and|instead|just|simply"
_RULES = {
    "strict-second-person": re.compile(rb"\b(you(?:rs?|rself|rselves)?)\b"),
    "strict-imperative": re.compile(
        rb"(?:^|[.!?:;,>] )[-*_#>\d.)( \t]{0,12}+(?:(?:%b),? ){0,3}(%b)(?=[ ,*])(?! (?:cases?|of|ids?|is)\b)"
        rb"|\b((?:must|should|shall) (?:always|never|first|be (?:called|run|used|invoked))"
        rb"|(?:assistant|agent|model|ai|llm) (?:must|should|shall|needs to|has to))\b" % (_LEADS, _ORDERS),
        re.MULTILINE,
    ),
}


def commands(folded: bytes) -> Iterator[tuple[str, int]]:
    """The code and offset of the first breach of each rule."""
    lowered = folded.lower()
    for code, rule in _RULES.items():
        if match := rule.search(lowered):
            yield code, match.start(match.lastindex or 0)
