"""`skillcell scan PATH...`"""

import os
import sys
from argparse import ArgumentParser, Namespace
from collections.abc import Iterator
from contextlib import nullcontext
from time import monotonic

from skillcell.base.errors import StateError
from skillcell.base.terminal import one_line
from skillcell.cli import FAILED, FINE, MANY, WrongCall, advice, common
from skillcell.scan.baseline import Baseline
from skillcell.scan.discover import discover
from skillcell.scan.scanning import SEVERITIES, Result, Scan, default_jobs
from skillcell.scan.streaming import json_list
from skillcell.scan.table import closing, table

_KINDS = ("download-and-execute", "host", "env", "write", "program", "import")
_FORMATS = ("table", "json", "sarif", "html")
_REDRAW_SECONDS = 0.1


def arguments(parser: ArgumentParser) -> None:
    parser.add_argument(
        "paths", nargs="*", metavar="PATH", help="where to look; by default, the working folder"
    )
    parser.add_argument(
        "--format", choices=_FORMATS, help="by default, the suffix of --output, or else table"
    )
    parser.add_argument("--json", action="store_const", dest="format", const="json", help="--format json")
    parser.add_argument("-o", "--output", metavar="FILE", help="write the report to this file")
    parser.add_argument(
        "--fail-on",
        **MANY,
        choices=(*SEVERITIES, "never", *_KINDS),
        metavar="WHAT",
        help=f"error (the default), warning, note or never; or also a capability: {', '.join(_KINDS)}",
    )
    parser.add_argument("--baseline", metavar="FILE", help="findings in this file do not fail the scan")
    parser.add_argument(
        "--update-baseline", action="store_true", help="make the baseline this scan's findings"
    )
    parser.add_argument("--exclude", **MANY, metavar="GLOB", help="a name or path to skip")
    parser.add_argument("--jobs", type=int, default=default_jobs(), metavar="N", help="cells at a time")
    common.strict_option(parser)


def main(args: Namespace) -> int:
    _check_arguments(args)
    suffix = os.path.splitext(args.output or "")[1][1:].lower()
    args.format = args.format or (suffix if suffix in _FORMATS else "table")
    baseline = Baseline(args.baseline, args.update_baseline) if args.baseline else None
    ours = {os.path.abspath(path) for path in (args.output, args.baseline) if path}
    entries = discover(args.paths or ["."], args.exclude)
    entries = (each for each in entries if not ours or os.path.abspath(each.path) not in ours)
    # More spares would each warm up, which in a burst is work for nothing.
    with common.open_loader(args, "parser", spares=1) as loader:
        scan = Scan(loader, entries, args.jobs, args.fail_on, baseline)
        try:
            with open(args.output, "w", encoding="utf-8") if args.output else nullcontext(sys.stdout) as out:
                # On a terminal, the report as it grows is the progress.
                results = _with_progress(scan) if sys.stderr.isatty() and not out.isatty() else iter(scan)
                out.writelines(_rendered(args, results, scan))
            if baseline and args.update_baseline:
                baseline.write()
        except OSError as error:
            if error.filename is None:
                raise
            raise StateError(
                f"{error.filename} cannot be written ({error.strerror}). Check the path."
            ) from None
    if args.output or args.format != "table":
        sys.stderr.writelines(closing(scan))
    if "never" in args.fail_on:
        return FINE
    lowest = max((SEVERITIES.index(each) for each in args.fail_on if each in SEVERITIES), default=0)
    return FAILED if any(scan.open_findings[each] for each in SEVERITIES[: lowest + 1]) else FINE


def _check_arguments(args: Namespace) -> None:
    for path in args.paths:
        if not os.path.exists(path):
            raise WrongCall(f"{one_line(path)} does not exist")
    if args.update_baseline and not args.baseline:
        raise WrongCall("--update-baseline needs --baseline FILE")
    if args.jobs < 1:
        raise WrongCall("--jobs is at least 1")


def _rendered(args: Namespace, results: Iterator[Result], scan: Scan) -> Iterator[str]:
    if args.format == "json":
        yield from json_list(result.to_dict() for result in results)
        yield "\n"
    elif args.format == "sarif":
        from skillcell.scan.sarif import sarif

        yield from sarif(results, scan)
    elif args.format == "html":
        from skillcell.scan.page import page

        yield from page(results, scan)
    else:
        lines = table(results, scan, (lambda text, _: text) if args.output else common.styled)
        yield from (advice.completed(line, args) for line in lines)


def _with_progress(scan: Scan) -> Iterator[Result]:
    due = 0.0
    try:
        for result in scan:
            if monotonic() >= due:
                due = monotonic() + _REDRAW_SECONDS
                progress = f"{scan.verdicts.total()} scanned, {scan.verdicts['refused']} refused"
                print(f"\r{progress}", end="", file=sys.stderr, flush=True)
            yield result
    finally:
        print("\r\x1b[K", end="", file=sys.stderr, flush=True)
