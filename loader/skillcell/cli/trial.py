"""`skillcell trial SRC [TOOL or SCRIPT] -- ARGS`"""

import shlex
from argparse import ArgumentParser, Namespace

from skillcell.cli import FAILED, FINE, WrongCall, common
from skillcell.cli.call import tool_arguments
from skillcell.grants import Grants
from skillcell.jail.trial import Trial, trial
from skillcell.jsontext import to_json
from skillcell.terminal import one_line, visible

TAKES_REST = True
_SHOWN_LINES = 20
_GRANTS = {"read": "PATH", "write": "PATH", "network": "HOST:PORT", "env": "NAME"}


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
    group = parser.add_argument_group("grants, for an MCP server that needs them to list its tools")
    for field, what in _GRANTS.items():
        group.add_argument(f"--{field}", action="append", default=[], metavar=what)
    common.json_option(parser)


def main(args: Namespace) -> int:
    given = tool_arguments(args.args)
    try:
        grants = Grants(**{field: getattr(args, field) for field in _GRANTS})
    except ValueError as error:
        raise WrongCall(error) from None
    with common.open_loader(args, "parser", "jail") as loader:
        outcome = trial(
            loader.core,
            common.source_of(loader, args.source),
            args.target,
            args.rest,
            arguments=given,
            timeout=args.timeout,
            runtime=args.runtime,
            install=args.install,
            with_packages=args.packages,
            grants=grants,
        )
    if args.json:
        common.print_json(outcome.to_dict())
    else:
        _show(outcome, args)
    return FAILED if outcome.error or outcome.returncode or outcome.findings else FINE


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
    if outcome.tools is not None:
        print(
            f"Captured its tools: {', '.join(outcome.tools) or 'none'}", *outcome.findings, sep="\n  error: "
        )
        print(f"With them, its digest is {outcome.digest}.")
    # A server that gave no list has nothing to approve yet.
    verb = "trial" if outcome.is_server and outcome.tools is None else "approve"
    words = ["skillcell", verb, args.source, *outcome.flags, *["--install"] * args.install]
    words += [word for package in args.packages for word in ("--with", package)]
    words += ["--runtime", args.runtime] if args.runtime else []
    words += common.place_options(args)
    step = "approve it" if verb == "approve" else "try again"
    print(f"If you agree with each flag, {step} with:\n  {one_line(shlex.join(words))}")
