"""The text checks: hidden text, closure and strict mode."""

from collections.abc import Iterator, Sequence

from skillcell_protocol import limits
from skillcell_protocol.findings import Severity
from skillcell_protocol.findings.text import TEMPLATES
from skillcell_protocol.messages.package import Observation
from skillcell_worker.parser.checks.closure import Closure, Reference
from skillcell_worker.parser.checks.folding import BREAK, UNSEEN, fold, readings
from skillcell_worker.parser.checks.hidden import hidden
from skillcell_worker.parser.checks.passage import Passage, Place, Scope
from skillcell_worker.parser.checks.strict import commands

__all__ = ["Passage", "Place", "Scope", "check"]

_PLACES: tuple[Place, ...] = ("prompt", "identifier", "body")


def check(passages: Sequence[Passage], scope: Scope) -> list[Observation]:
    """What the checks find: errors first, each once for a file, and then the rest, each once."""
    closure = Closure(scope, passages)
    found: dict[Severity, dict[object, Observation]] = {"error": {}, "warning": {}, "note": {}}
    for each in _observations(passages, scope, closure):
        template = TEMPLATES[each.code]
        where = (each.file, template.halts_tool and each.tool) if template.severity == "error" else None
        kept = found[template.severity]
        if len(kept) < limits.TEXT_FINDINGS:
            kept.setdefault((each.code, each.names, where), each)
        elif template.severity != "note":  # What is not shown must not be admitted.
            return [Observation("text-findings", (limits.TEXT_FINDINGS,)), *kept.values()]
    for refused in found["error"].values():
        found["note"].pop(("unlisted-tool", refused.names, None), None)
    return [*found["error"].values(), *found["warning"].values(), *found["note"].values()]


def _observations(passages: Sequence[Passage], scope: Scope, closure: Closure) -> Iterator[Observation]:
    strict = scope.context.strict
    places: dict[Place, tuple[list[Passage], list[bytes]]] = {place: ([], []) for place in _PLACES}
    for passage in passages:
        text, place = passage.text, passage.place
        is_code = place == "body" and passage.file.endswith(".py")
        folded = fold(closure.without_definitions(text) if is_code else text)
        plain = text.isascii() and UNSEEN not in folded  # Most are: nothing in them is hidden.
        for code, at, point in () if plain else hidden(text):
            yield _observed(passage, code, f"{point:04X}", text.count("\n", 0, at))
        if passage.defines and text in scope.own and closure.is_known(text):
            yield _observed(passage, "namesake-tool", text, 0)
            continue
        owners, parts = places[place]
        for reading in (folded,) if plain else readings(folded):
            owners.append(passage)
            parts.append(reading)
            if strict and place != "identifier":
                for code, at in commands(reading):
                    yield _observed(passage, code, None, reading.count(b"\n", 0, at))
    # One search over all the text of a place costs far less than one for each passage.
    for place, (owners, parts) in places.items():
        if parts and (references := list(closure.references(BREAK.join(parts), place))):
            yield from _located(references, owners, parts)


def _located(references: list[Reference], owners: list[Passage], parts: list[bytes]) -> Iterator[Observation]:
    index = start = counted = lines = 0
    for each in sorted(references, key=lambda each: each.at):
        while each.at - start > len(parts[index]):
            start += len(parts[index]) + len(BREAK)
            index += 1
            counted = lines = 0
        lines += parts[index].count(b"\n", counted, each.at - start)
        counted = each.at - start
        yield _observed(owners[index], each.code, each.name, lines)


def _observed(passage: Passage, code: str, name: str | None, lines: int) -> Observation:
    return Observation(
        code, () if name is None else (name,), passage.tool, passage.file, passage.line + lines
    )
