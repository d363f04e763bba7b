"""`skillcell inspect SRC`"""

from argparse import ArgumentParser, Namespace

from skillcell.base.terminal import one_line
from skillcell.cli import FAILED, FINE, advice, common
from skillcell.cli.common import styled
from skillcell.trust.report import Report


def arguments(parser: ArgumentParser) -> None:
    parser.add_argument("source", metavar="SRC", help="a package: a folder, a file or an archive")
    common.strict_option(parser)
    common.json_option(parser)


def main(args: Namespace) -> int:
    with common.open_loader(args, "parser") as loader:
        report = loader.inspect(common.source_of(loader, args.source))
    status = FINE if report.verdict == "admissible" else FAILED
    command = report.command and advice.completed(report.command, args)
    if args.json:
        common.print_json(report.to_dict() | ({"command": command} if command else {}))
        return status
    _show(report)
    if command:
        print(f"If you have read it and accept that: {command}")
    elif report.verdict != "refused":
        print(f"Checks cannot make it safe. Read it with: {advice.command('review', report.source, args)}")
    elif report.source.startswith("https://"):
        print(f"Fetch it first: {advice.command('add', report.source, args)}")
    return status


def _show(report: Report) -> None:
    descriptor = report.descriptor
    print(f"{one_line(report.source)}: {styled(report.verdict)}")
    facts = {
        "name": descriptor["name"],
        "format": report.format,
        "digest": report.digest,
        "requires": ", ".join(descriptor["requires"]),
        "aliases": report.format != "unknown" and report.aliases,
    }
    for key, value in facts.items():
        if value:
            print(f"  {key:<9} {value}")
    for tool in descriptor["tools"]:
        schema = tool["parameters"]
        parameters = (
            name + "?" * (name not in schema.get("required", ())) for name in schema.get("properties", ())
        )
        print(f"  {'tool':<9} {tool['name']}({', '.join(parameters)})")
    for finding in report.findings:
        print(f"  {styled(finding.severity)}{' ' * (9 - len(finding.severity))} {finding}")
