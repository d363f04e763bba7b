"""The text checks: hidden text, closure and strict mode."""

from collections.abc import Iterable, Iterator

from skillcell_protocol import limits
from skillcell_protocol.findings import Severity
from skillcell_protocol.findings.text import TEMPLATES
from skillcell_protocol.messages import Observation
from skillcell_worker.checks.closure import Closure, Reference
from skillcell_worker.checks.folding import BREAK, fold, readings
from skillcell_worker.checks.hidden import hidden
from skillcell_worker.checks.passage import Passage, Place, Scope
from skillcell_worker.checks.strict import commands

__all__ = ["Passage", "Place", "Scope", "check"]


def check(passages: Iterable[Passage], scope: Scope) -> list[Observation]:
    """What the checks find: errors first, each once for a file, and then the rest, each once."""
    passages = list(passages)
    closure = Closure(scope, [each.text for each in passages if each.place == "identifier"])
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
    return [each for kept in found.values() for each in kept.values()]


def _observations(passages: list[Passage], scope: Scope, closure: Closure) -> Iterator[Observation]:
    own = set(scope.own)
    places: dict[Place, list[tuple[Passage, bytes]]] = {"prompt": [], "identifier": [], "body": []}
    for passage in passages:
        text = passage.text
        plain = text.isascii() and text.isprintable()  # Most are: nothing in them is hidden or disguised.
        for code, at, point in () if plain else hidden(text):
            yield _observed(passage, code, f"{point:04X}", text.count("\n", 0, at))
        if passage.defines and text in own and closure.is_known(text):
            yield _observed(passage, "namesake-tool", text, 0)
            continue
        if passage.place == "body" and passage.file.endswith(".py"):
            text = closure.without_definitions(text)
        for reading in (text.encode(),) if plain else readings(fold(text)):
            places[passage.place].append((passage, reading))
            if scope.context.strict and passage.place != "identifier":
                for code, at in commands(reading):
                    yield _observed(passage, code, None, reading.count(b"\n", 0, at))
    # One search over all the text of a place costs far less than one for each passage.
    for place, parts in places.items():
        if parts:
            references = closure.references(BREAK.join([reading for _, reading in parts]), place)
            yield from _located(sorted(references, key=lambda each: each.at), parts)


def _located(references: list[Reference], parts: list[tuple[Passage, bytes]]) -> Iterator[Observation]:
    index = start = counted = lines = 0
    for code, name, at in references:
        while at - start > len(parts[index][1]):
            start += len(parts[index][1]) + len(BREAK)
            index += 1
            counted = lines = 0
        passage, reading = parts[index]
        lines += reading.count(b"\n", counted, at - start)
        counted = at - start
        yield _observed(passage, code, name, lines)


def _observed(passage: Passage, code: str, name: str | None, lines: int) -> Observation:
    line = None if passage.line is None else passage.line + lines
    return Observation(code, () if name is None else (name,), passage.tool, passage.file, line)
