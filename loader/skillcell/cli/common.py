"""What the commands share."""

import os
import shlex
import sys
from argparse import ArgumentParser, Namespace
from collections.abc import Iterable, Sequence

from msgspec.structs import replace

from skillcell.jsontext import to_json
from skillcell.loader import Loader
from skillcell.policy import Policy
from skillcell.report import Report
from skillcell.terminal import one_line
from skillcell_protocol import names

_COLOURS = {"error": 31, "refused": 31, "warning": 33, "partial": 33, "admissible": 32, "bold": 1}


def open_loader(args: Namespace, *prestart: str, spares: int | None = 0) -> Loader:
    """A loader by the common options. One command has no use for spare cells, unless it says so."""
    policy = Policy.load(args.policy)
    policy = replace(
        policy,
        host_tools=(*policy.host_tools, *args.host_tool),
        strict=policy.strict or getattr(args, "strict", False),
        spares=policy.spares if spares is None else spares,
    )
    return Loader(policy, lock=args.lock, audit=args.audit, prestart=prestart)


def source_of(loader: Loader, word: str) -> str:
    """A path, or the name of a package in the lock."""
    approval = loader.core.gate().approvals.by_name.get(word.removeprefix(names.UNTRUSTED))
    return approval.source if approval and not os.path.lexists(word) else word


def json_option(parser: ArgumentParser) -> None:
    parser.add_argument("--json", action="store_true", help="print JSON, for a program")


def strict_option(parser: ArgumentParser) -> None:
    parser.add_argument("--strict", action="store_true", help="also refuse imperative and second-person text")


def print_json(value: object) -> None:
    print(to_json(value, indent=2))


def styled(text: str, style: str | None = None) -> str:
    colour = _COLOURS.get(style or text)
    if colour and sys.stdout.isatty() and not os.environ.get("NO_COLOR"):
        return f"\x1b[{colour}m{text}\x1b[0m"
    return text


def print_table(rows: Iterable[Sequence[str]]) -> None:
    """The first row is the heading."""
    cells = [[one_line(cell) for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    for number, row in enumerate(cells):
        line = "  ".join(cell.ljust(width) for cell, width in zip(row, widths, strict=True)).rstrip()
        print(line if number else styled(line, "bold"))


def place_options(args: Namespace) -> list[str]:
    """What keeps the next command on this one's lock, policy and host tools."""
    files = [(f"--{key}", value) for key in ("lock", "policy") if (value := getattr(args, key))]
    return [word for pair in (*files, *(("--host-tool", tool) for tool in args.host_tool)) for word in pair]


def command_for(report: Report, args: Namespace) -> str | None:
    return report.command and f"{report.command} {shlex.join(place_options(args))}".rstrip()
