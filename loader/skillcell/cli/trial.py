"""`skillcell trial SRC [TOOL or SCRIPT] -- ARGS`"""

import shlex
from argparse import ArgumentParser, Namespace

from skillcell.cli import FAILED, FINE, common
from skillcell.cli.call import tool_arguments
from skillcell.jail.trial import Trial, trial
from skillcell.jsontext import to_json
from skillcell.terminal import one_line, visible

TAKES_REST = True
_SHOWN_LINES = 20


def arguments(parser: ArgumentParser) -> None:
    parser.add_argument("source", metavar="SRC")
    parser.add_argument("target", nargs="?", metavar="TOOL or SCRIPT", help="a script's arguments follow --")
    parser.add_argument("--args", default="{}", metavar="JSON", help="a tool's arguments")
    parser.add_argument("--timeout", type=float, metavar="SECONDS")
    parser.add_argument("--install", action="store_true", help="with the dependencies that it declares")
    parser.add_argument(
        "--with", dest="packages", action="append", default=[], metavar="PACKAGE", help="with this one too"
    )
    parser.add_argument("--runtime", metavar="PATH", help="with this prebuilt environment")
    common.json_option(parser)


def main(args: Namespace) -> int:
    given = tool_arguments(args.args)
    with common.open_loader(args, "parser", "jail") as loader:
        outcome = trial(
            loader.core,
            args.source,
            args.target,
            args.rest,
            arguments=given,
            timeout=args.timeout,
            runtime=args.runtime,
            install=args.install,
            with_packages=args.packages,
        )
    if args.json:
        common.print_json(outcome.to_dict())
    else:
        _show(outcome, args)
    return FAILED if outcome.error or outcome.returncode else FINE


def _show(outcome: Trial, args: Namespace) -> None:
    result = "" if outcome.result is None else to_json(outcome.result)
    said = {"stdout": outcome.stdout, "stderr": outcome.stderr, "result": result, "error": outcome.error}
    for heading, text in said.items():
        if text:
            lines = visible(text).splitlines()
            cut = f" (the last {_SHOWN_LINES} of {len(lines)} lines)" if len(lines) > _SHOWN_LINES else ""
            print(
                common.styled(heading + cut, "bold"),
                *(f"  | {line}" for line in lines[-_SHOWN_LINES:]),
                sep="\n",
            )
    if outcome.returncode is not None:
        print(f"Exit status {outcome.returncode}.")
    if outcome.attempts:
        rows = [
            (each.kind, each.target, "advisory" if each.advisory else "seen") for each in outcome.attempts
        ]
        common.print_table([("TRIED", "WHAT", "EVIDENCE"), *sorted(rows)])
        print("A package can hide or fake what is advisory, and may try more once these are allowed.")
    else:
        print("It was not seen to try anything that needs a grant. With other input it may.")
    words = ["skillcell", "approve", args.source, *outcome.flags, *["--install"] * args.install]
    words += [word for package in args.packages for word in ("--with", package)]
    words += ["--runtime", args.runtime] if args.runtime else []
    print(f"If you agree with each flag, approve it with:\n  {one_line(shlex.join(words))}")
