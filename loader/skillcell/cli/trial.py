"""`skillcell trial SRC [TOOL or SCRIPT] -- ARGS`"""

from argparse import ArgumentParser, Namespace

from skillcell.api.loader import Loader
from skillcell.base.jsontext import to_json
from skillcell.base.terminal import visible
from skillcell.cli import FAILED, FINE, advice, common
from skillcell.cli.call import tool_arguments
from skillcell.review.outcome import Trial
from skillcell.trust.report import approve_command

TAKES_REST = True
_SHOWN_LINES = 20


def arguments(parser: ArgumentParser) -> None:
    parser.add_argument("source", metavar="SRC", help="a package: a folder, a file or an archive")
    parser.add_argument("target", nargs="?", metavar="TOOL or SCRIPT", help="a script's arguments follow --")
    parser.add_argument("--args", default="{}", metavar="JSON", help="a tool's arguments")
    common.timeout_option(parser)
    common.dependency_options(parser)
    common.grant_options(parser, "grants, for an MCP server that needs them to list its tools", whole=False)
    common.json_option(parser)


def main(args: Namespace) -> int:
    given, grants = tool_arguments(args.args), common.grants_of(args)
    with common.open_loader(args, "parser", "jail") as loader:
        source = common.source_of(loader, args.source)
        outcome = loader.trial(
            source,
            args.target,
            args.rest,
            arguments=given,
            timeout=args.timeout,
            runtime=args.runtime,
            install=args.install,
            with_packages=args.packages,
            grants=grants,
        )
        command = _next_command(loader, source, outcome, args)
    if args.json:
        common.print_json(outcome.to_dict() | {"command": command})
    else:
        _show(outcome, command)
    return FAILED if outcome.error or outcome.returncode or outcome.findings else FINE


def _show(outcome: Trial, command: str) -> None:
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
    step = "approve it" if command.startswith("skillcell approve") else "try again"
    print(f"If you agree with each flag, {step} with:\n  {command}")


def _next_command(loader: Loader, source: str, outcome: Trial, args: Namespace) -> str:
    flags = outcome.flags + advice.dependency_flags(args)
    if outcome.is_server:
        # A server that gave no list has nothing to approve yet.
        return advice.command("trial" if outcome.tools is None else "approve", source, args, flags)
    # A trial is always jailed. With no grant, the approved functions would be sealed.
    report = loader._inspector.review(source, prose=False, capabilities=False, jailed=bool(flags)).report
    return advice.completed(report.command or approve_command(source), args, flags)
