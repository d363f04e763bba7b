"""A scan as SARIF 2.1.0."""

import os
from collections.abc import Iterable, Iterator
from hashlib import sha256
from importlib.metadata import version
from typing import Any
from urllib.parse import quote

import msgspec

from skillcell.base.finding import Finding
from skillcell.base.jsontext import to_json
from skillcell.scan.baseline import Accepted
from skillcell.scan.scanning import Result, Scan
from skillcell.scan.streaming import json_list
from skillcell.state.snapshots import MANIFESTS

_SCHEMA = "https://docs.oasis-open.org/sarif/sarif/v2.1.0/errata01/os/schemas/sarif-schema-2.1.0.json"
_RULES = {
    "closure": "The text names a tool that is not the package's own, declared or allowed",
    "hidden-text": "The text holds characters that a person cannot see",
    "strict": "The text addresses or commands its reader",
    "alias": "Two keys for one field differ",
    "acts": "Another host would run this by itself",
    "collision": "Two packages have one name",
    "capability": "The code has a capability that this scan forbids",
}


def sarif(results: Iterable[Result], scan: Scan) -> Iterator[str]:
    rules: dict[str, None] = {}

    def entries() -> Iterator[dict[str, Any]]:
        for result in results:
            for finding in result.report.findings:
                rules[finding.rule] = None
                yield _entry(result, finding)

    yield f'{{"$schema": "{_SCHEMA}", "version": "2.1.0", "runs": [{{"results": '
    yield from json_list(entries())
    described = [
        {"id": rule, "shortDescription": {"text": _RULES.get(rule, f"A package fails the {rule} check")}}
        for rule in rules
    ]
    skipped = [
        {"level": "note", "message": _message(f"Skipped: {reason}"), "locations": [_location(path)]}
        for path, reason in scan.skipped
    ]
    rest = {
        "tool": {"driver": {"name": "skillcell", "version": version("skillcell"), "rules": described}},
        "invocations": [{"executionSuccessful": True, "toolExecutionNotifications": skipped}],
    }
    yield f", {to_json(rest)[1:]}]}}\n"


def _entry(result: Result, finding: Finding) -> dict[str, Any]:
    report = result.report
    identity = msgspec.json.encode(Accepted.of(report, finding, "."))
    path, line = _file(report.source, finding)
    return {
        "ruleId": finding.rule,
        "level": finding.severity,
        "message": _message(f"Tool {finding.tool}: {finding.message}" if finding.tool else finding.message),
        "locations": [_location(path, line)],
        "partialFingerprints": {"skillcell/v1": sha256(identity).hexdigest()},
        "suppressions": [{"kind": "external"}] if finding in result.accepted else [],
        "properties": {"verdict": report.verdict, "digest": report.digest, "file": finding.file},
    }


def _file(source: str, finding: Finding) -> tuple[str, int | None]:
    """The nearest thing on disk, since a viewer cannot open an archive's member or a hashed name."""
    if not os.path.isdir(source):
        return source, finding.line if finding.file == os.path.basename(source) else None
    if finding.file and os.path.isfile(path := os.path.join(source, finding.file)):
        return path, finding.line
    manifests = (os.path.join(source, name) for name in ("SKILL.md", *sorted(MANIFESTS)))
    return next(filter(os.path.isfile, manifests), source), None


def _message(text: str) -> dict[str, str]:
    # In a SARIF message, brackets make a link.
    return {"text": text.replace("[", "\\[").replace("]", "\\]")}


def _location(path: str, line: int | None = None) -> dict[str, Any]:
    relative = os.path.relpath(path)
    outside = relative.split("/")[0] == ".."
    uri = "file://" * outside + quote(os.fsencode(os.path.abspath(path) if outside else relative))
    return {"physicalLocation": {"artifactLocation": {"uri": uri}, "region": {"startLine": line or 1}}}
