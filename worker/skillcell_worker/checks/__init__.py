"""The text checks: hidden text, closure and strict mode."""

from collections.abc import Iterable

from skillcell_protocol.messages import Observation
from skillcell_worker.checks.passage import Passage, Place, Scope

__all__ = ["Passage", "Place", "Scope", "check"]


def check(passages: Iterable[Passage], scope: Scope) -> list[Observation]:
    allowed = {*scope.declared, *scope.context.allow_tools}
    return [
        Observation("outside-tool", (name,), passage.tool, passage.file, passage.line)
        for passage in passages
        for name in scope.context.host_tools
        if name not in allowed and name in passage.text
    ]
