"""`skillcell log`"""

from argparse import ArgumentParser, Namespace
from collections import deque

from skillcell.base.jsontext import to_json
from skillcell.base.places import place
from skillcell.base.terminal import one_line
from skillcell.cli import FINE, WrongCall, common
from skillcell.state import audit

_COLUMNS = ("time", "event")
_NOT_DETAILS = {*_COLUMNS, "version", "uid", "pid"}


def arguments(parser: ArgumentParser) -> None:
    kinds = "such as approval, revocation, refusal, load, trial, missing-grant, new-guarded-file or violation"
    parser.add_argument("--event", action="append", metavar="KIND", help=kinds)
    parser.add_argument("-n", "--last", type=int, metavar="N", help="only the newest N")
    common.json_option(parser)


def main(args: Namespace) -> int:
    if args.last is not None and args.last < 0:
        raise WrongCall("--last cannot be negative")
    path = place("audit", args.audit)
    entries = deque(
        (each for each in audit.entries(path) if not args.event or each.get("event") in args.event), args.last
    )
    if args.json:
        common.print_json(list(entries))
        return FINE
    for entry in entries:
        rest = " ".join(
            f"{key}={' '.join(value.split()) if isinstance(value, str) else to_json(value)}"
            for key, value in entry.items()
            if value and key not in _NOT_DETAILS
        )
        print(one_line(f"{str(entry.get('time', ''))[:19]:19} {entry.get('event')!s:10} {rest}"))
    if not entries and args.last != 0:
        kinds = sorted({one_line(str(each.get("event"))) for each in audit.entries(path)})
        print(
            f"No such entries in {path}. It has: {', '.join(kinds)}." if kinds else f"No entries in {path}."
        )
    return FINE
