"""`skillcell add URL`. The forms that add an MCP server are in add_servers."""

import os
import sys
from argparse import ArgumentParser, Namespace
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from skillcell import registry
from skillcell.base.terminal import one_line
from skillcell.cli import FAILED, FINE, MANY, WrongCall, advice, common
from skillcell_protocol import limits

TAKES_REST = True


def arguments(parser: ArgumentParser) -> None:
    what = "an archive, a SKILL.md or a registry, over HTTPS; an MCP bundle; or a name for a server"
    parser.add_argument("source", nargs="?", metavar="URL, BUNDLE or NAME", help=what)
    fetching = parser.add_argument_group("for a URL")
    which = fetching.add_mutually_exclusive_group()
    which.add_argument("--skill", **MANY, metavar="NAME", help="an entry of the registry")
    which.add_argument("--all", action="store_true", help="every entry of the registry")
    fetching.add_argument("--digest", metavar="SHA256", help="the digest of the download or of the package")
    fetching.add_argument("--to", metavar="FOLDER", help="where the package's folder goes")
    fetching.add_argument("--update", action="store_true", help="replace an earlier copy that differs")
    common.timeout_option(fetching, "for each download", limits.FETCH_SECONDS)
    server = parser.add_argument_group("for an MCP server, whose npx or uvx command follows --")
    server.add_argument("--from", dest="client", metavar="FILE", help="take an MCP client's mcpServers list")
    server.add_argument("--config", **MANY, metavar="KEY=VALUE", help="a setting of a bundle")
    server.add_argument("--with", dest="packages", **MANY, metavar="PACKAGE", help="install this too")
    server.add_argument("--env", **MANY, metavar="NAME", help="a variable that it needs; no value is saved")
    server.add_argument(
        "--set", **MANY, metavar="NAME=VALUE", help="a variable that is no secret; it is saved"
    )
    common.json_option(parser)


def main(args: Namespace) -> int:
    if _is_server(args):
        from skillcell.cli import add_servers

        return add_servers.main(args)
    if args.config or args.env or args.set or args.packages:
        raise WrongCall("--config, --with, --env and --set are for a server. Fetch it, then add its folder")
    if "://" not in args.source:
        raise WrongCall("give an address that starts with https://, a bundle's path, or NAME -- COMMAND")
    with common.open_loader(args, "parser") as loader, _progress() as progress:
        added = registry.add(
            loader,
            args.source.strip(),
            skills=args.skill,
            everything=args.all,
            digest=args.digest,
            into=args.to,
            update=args.update,
            timeout=args.timeout,
            progress=progress,
        )
    if args.json:
        common.print_json(
            [each.report.to_dict() | {"signed": each.signed, "signers": each.signers} for each in added]
        )
    else:
        for each in added:
            _show(each, args)
    return FINE if all(each.report.verdict == "admissible" for each in added) else FAILED


def _is_server(args: Namespace) -> bool:
    """Otherwise the source is an address."""
    if args.client or args.rest or args.source is None:
        return True
    return "://" not in args.source and (os.path.exists(args.source) or args.source.endswith(".mcpb"))


def _show(added: registry.Added, args: Namespace) -> None:
    report = added.report
    signer = ", ".join(added.signers) or "a key that the policy does not list"
    print(f"{one_line(report.source)}: {common.styled(report.verdict)}")
    print(f"  digest    {report.digest}")
    print(f"  signature {one_line(f'by {signer}') if added.signed else 'none'}")
    for finding in report.findings:
        if finding.severity == "error":
            print(f"  {common.styled('error')}     {finding}")
    print(f"Fetching approves nothing. Read it with: {advice.command('review', report.source, args)}")


@contextmanager
def _progress() -> Iterator[Callable[[str, int, int | None], None]]:
    """A bar on a terminal. A log gets one line for each download."""
    from rich.console import Console
    from rich.progress import BarColumn, DownloadColumn, Progress, TaskID, TextColumn

    on_terminal = sys.stderr.isatty()
    columns = (TextColumn("{task.description}", markup=False), BarColumn(), DownloadColumn())
    tasks: dict[str, TaskID] = {}
    with Progress(*columns, console=Console(stderr=True, quiet=not on_terminal), transient=True) as bars:

        def advance(what: str, done: int, total: int | None) -> None:
            if what not in tasks:
                tasks[what] = bars.add_task(what, total=total)
                if not on_terminal:
                    sys.stderr.write(f"{what}: fetching\n")
            bars.update(tasks[what], completed=done)

        yield advance
