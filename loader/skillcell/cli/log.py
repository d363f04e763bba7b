"""`skillcell log`"""

from argparse import ArgumentParser, Namespace
from collections import deque

from skillcell import audit
from skillcell.cli import FINE, WrongCall, common
from skillcell.places import place
from skillcell.terminal import one_line

_COLUMNS = ("time", "event")
_QUIET = {*_COLUMNS, "version", "uid", "pid"}


def arguments(parser: ArgumentParser) -> None:
    parser.add_argument(
        "--event", action="append", metavar="KIND", help="approval, revocation, refusal, load or violation"
    )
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
            f"{key}={' '.join(str(value).split())}"
            for key, value in entry.items()
            if value and key not in _QUIET
        )
        print(one_line(f"{str(entry.get('time', ''))[:19]:19} {entry.get('event')!s:10} {rest}"))
    if not entries:
        print(f"No entries in {path}.")
    return FINE
