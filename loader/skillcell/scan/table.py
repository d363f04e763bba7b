"""A scan for a terminal."""

from collections.abc import Callable, Iterable, Iterator

from skillcell.base.terminal import one_line
from skillcell.scan.scanning import Result, Scan

_ROW = "{} {:<11} {:<32} {}\n"
_VALUES = 8


def table(results: Iterable[Result], scan: Scan, styled: Callable[[str, str], str]) -> Iterator[str]:
    """The columns have fixed widths, so that a row can be shown as soon as it is known."""
    yield styled(_ROW.format("VERDICT".ljust(10), "FORMAT", "NAME", "SOURCE").rstrip(), "bold") + "\n"
    for report, accepted in results:
        name = (report.descriptor["name"] or "-").removeprefix("untrusted__")
        yield _ROW.format(
            styled(report.verdict.ljust(10), report.verdict), report.format, name, one_line(report.source)
        )
        for finding in report.findings:
            if finding.severity != "note" and finding not in accepted:
                yield f"    {styled(finding.severity, finding.severity)}: {finding}\n"
        if report.command:
            yield f"    admitted by: {report.command}\n"
        kinds: dict[str, dict[str, None]] = {}
        for each in report.capabilities or ():
            kinds.setdefault(each.kind, {})[each.value] = None
        for kind, values in kinds.items():
            more = f" and {len(values) - _VALUES} more" if len(values) > _VALUES else ""
            yield f"    {kind}: {', '.join(list(values)[:_VALUES])}{more}\n"
    yield "\n"
    for name, sources in scan.collisions.items():
        yield f"collision: {name}: {', '.join(map(one_line, sources))}\n"
    yield from closing(scan)
    yield "Capabilities are incomplete, and no finding does not mean safe. More detail: --format html.\n"


def closing(scan: Scan) -> Iterator[str]:
    for path, reason in scan.skipped:
        yield f"skipped: {one_line(path)}: {reason}\n"
    yield scan.summary() + "\n"
