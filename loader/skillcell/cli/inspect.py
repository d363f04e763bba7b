"""`skillcell inspect SRC`"""

from argparse import ArgumentParser, Namespace

from skillcell.cli import FAILED, FINE, common
from skillcell.cli.common import styled
from skillcell.report import Report, shell_word
from skillcell.terminal import one_line


def arguments(parser: ArgumentParser) -> None:
    parser.add_argument("source", metavar="SRC", help="a package: a folder, a file or an archive")
    common.strict_option(parser)
    common.json_option(parser)


def main(args: Namespace) -> int:
    with common.open_loader(args, "parser") as loader:
        report = loader.inspect(common.source_of(loader, args.source))
    if args.json:
        common.print_json(report.to_dict())
    else:
        _show(report, args)
    return FINE if report.verdict == "admissible" else FAILED


def _show(report: Report, args: Namespace) -> None:
    descriptor = report.descriptor
    print(f"{one_line(report.source)}: {styled(report.verdict)}")
    facts = {
        "name": descriptor["name"],
        "format": report.format,
        "digest": report.digest,
        "requires": ", ".join(descriptor["requires"]),
        "aliases": report.digest and report.aliases,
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
    if command := common.command_for(report, args):
        print(f"If you have read it and accept that: {command}")
    elif report.verdict != "refused":
        print(f"Checks cannot make it safe. Read it with: skillcell review {shell_word(report.source)}")
