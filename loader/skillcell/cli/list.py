"""`skillcell list`"""

import shlex
from argparse import ArgumentParser, Namespace

from msgspec import to_builtins

from skillcell.cli import FINE, advice, common


def arguments(parser: ArgumentParser) -> None:
    common.json_option(parser)


def main(args: Namespace) -> int:
    with common.open_loader(args) as loader:
        approvals = sorted(
            loader._admitter.gate().approvals.by_name.values(), key=lambda approval: approval.name
        )
    if args.json:
        common.print_json(to_builtins(approvals))
    elif approvals:
        rows = [
            (each.name, each.digest[:19], str(len(each.tools)), each.source, shlex.join(each.grants.flags()))
            for each in approvals
        ]
        common.print_table([("NAME", "DIGEST", "TOOLS", "SOURCE", "GRANTS"), *rows])
    else:
        first = advice.command("approve", "SRC", args)
        print(f"Nothing is approved in {loader._lock.path}. Start with: {first}")
    return FINE
