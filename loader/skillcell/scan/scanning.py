"""Inspects what discovery finds, many cells at a time, and holds only a few reports at once."""

import os
from collections import Counter, deque
from collections.abc import Collection, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any, NamedTuple

from skillcell.api.loader import Loader
from skillcell.base.finding import Finding
from skillcell.cells import linux
from skillcell.review.capabilities import suggested_flags
from skillcell.scan.baseline import Baseline
from skillcell.scan.discover import Found, Skipped, is_package
from skillcell.trust.report import Report
from skillcell_protocol.rules.text import inert

SEVERITIES = ("error", "warning", "note")
_AHEAD = 4


def default_jobs() -> int:
    """Two for each core, since each also waits for the fork server."""
    return 2 * linux.cores()


class Result(NamedTuple):
    report: Report
    accepted: Collection[Finding]

    def to_dict(self) -> dict[str, Any]:
        record = self.report.to_dict()
        for shown, finding in zip(record["findings"], self.report.findings, strict=True):
            if finding in self.accepted:
                shown["accepted"] = True
        return record | {"suggested_flags": suggested_flags(self.report.capabilities or ())}


class Scan:
    """Iterate over it for the results. The totals are whole once that has ended."""

    def __init__(
        self,
        loader: Loader,
        entries: Iterable[Found | Skipped],
        jobs: int,
        forbidden: Collection[str] = (),
        baseline: Baseline | None = None,
    ) -> None:
        self._loader = loader
        self._entries = entries
        self._jobs = jobs
        self._forbidden = forbidden
        self._baseline = baseline
        self._source_by_name: dict[str, str] = {}
        self.skipped: list[Skipped] = []
        self.collisions: dict[str, list[str]] = {}
        self.verdicts: Counter[str] = Counter()
        self.open_findings: Counter[str] = Counter()
        """By severity, without those that the baseline accepts."""

    def __iter__(self) -> Iterator[Result]:
        for found, report in self._reports():
            if is_package(found, report):
                yield self._result(report)
            else:
                # The first sentence is the cause. The rest tells a package's author what to do.
                cause = "".join(f": {each.message.partition('. ')[0]}" for each in report.findings[:1])
                self.skipped.append(Skipped(found.path, f"not read as a package{cause}"))

    def _reports(self) -> Iterator[tuple[Found, Report]]:
        pending: deque[tuple[Found, Future[Report]]] = deque()
        threads = ThreadPoolExecutor(self._jobs)
        try:
            for entry in self._entries:
                if isinstance(entry, Skipped):
                    self.skipped.append(entry)
                    continue
                pending.append((entry, threads.submit(self._loader.inspect, entry.path, capabilities=True)))
                if len(pending) > _AHEAD * self._jobs:
                    found, future = pending.popleft()
                    yield found, future.result()
            yield from ((found, future.result()) for found, future in pending)
        finally:
            threads.shutdown(wait=False, cancel_futures=True)

    def _result(self, report: Report) -> Result:
        for each in report.capabilities or ():
            if each.kind in self._forbidden:
                message = f"This scan fails on the capability {each.kind}, and the code has it: {each.value}."
                report.findings.append(Finding("capability", "error", message, None, each.file, each.line))
        name = report.descriptor["name"]
        if name and (holder := self._source_by_name.setdefault(name, report.source)) != report.source:
            self.collisions.setdefault(name, [holder]).append(report.source)
            other = inert(os.path.relpath(holder))
            message = f"The package at {other} is also named {name}. Approve one with --as or --prefix."
            report.findings.append(Finding("collision", "warning", message))
        accepted = self._baseline.accepted(report) if self._baseline else set()
        self.verdicts[report.verdict] += 1
        self.open_findings.update(each.severity for each in report.findings if each not in accepted)
        return Result(report, accepted)

    def summary(self) -> str:
        verdicts = ", ".join(f"{self.verdicts[each]} {each}" for each in ("admissible", "partial", "refused"))
        findings = ", ".join(_counted(self.open_findings[each], each) for each in SEVERITIES)
        packages = _counted(self.verdicts.total(), "package")
        return f"{packages}: {verdicts}. {findings}. {len(self.skipped)} skipped."


def _counted(number: int, noun: str) -> str:
    return f"{number} {noun}{'s' * (number != 1)}"
