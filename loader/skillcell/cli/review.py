"""`skillcell review SRC`"""

from argparse import ArgumentParser, Namespace
from contextlib import suppress

from msgspec.structs import asdict

from skillcell.api.loader import Loader
from skillcell.cli import FAILED, FINE, advice, common, reviewing
from skillcell.review.inspecting import Review
from skillcell.trust.grants import Grants


def arguments(parser: ArgumentParser) -> None:
    parser.add_argument("source", metavar="SRC", help="a package: a folder, a file or an archive")
    parser.add_argument(
        "--against", metavar="OLD", help="show what changed since this copy, not since approval"
    )
    parser.add_argument("--format", choices=("text", "markdown", "json"), default="text")
    common.strict_option(parser)
    common.json_option(parser)


def main(args: Namespace) -> int:
    with common.open_loader(args, "parser") as loader:
        review = loader.review(common.source_of(loader, args.source))
        before = old_copy(loader, review, args.against)
    if args.json or args.format == "json":
        now = review.snapshot
        changes = reviewing.differences(now.files, now.hashes, before.hashes) if before and now else None
        common.print_json(review.to_dict() | {"changes": changes})
    else:
        layout = reviewing.as_markdown if args.format == "markdown" else reviewing.as_text
        print(layout(reviewing.sections(review, before)), end="")
        if args.format == "text" and (command := _next_command(review, args)):
            print(f"\nIf you accept the text and each flag, approve it with:\n  {command}")
    return FINE if review.report.verdict == "admissible" else FAILED


def _next_command(review: Review, args: Namespace) -> str | None:
    report = review.report
    if report.format not in ("native", "python", "agent-skill"):
        return None
    asked = []
    with suppress(ValueError):
        asked = Grants(**asdict(review.prose.permissions)).flags()
    if review.previous and review.standing != "quarantined" and (review.previous.grants or not asked):
        return None
    if report.command:
        return advice.completed(report.command, args, asked)
    # With no flags, the terms of an earlier approval carry over.
    flags = [] if review.previous and review.previous.grants else asked
    return advice.command("approve", report.source, args, flags) if report.verdict != "refused" else None


def old_copy(loader: Loader, review: Review, against: str | None = None) -> reviewing.OldCopy | None:
    if against:
        with loader._admitter.refusals("review", against) as path:
            old = loader._examiner.snapshot(path)
        return reviewing.OldCopy("the other copy", old.hashes, old.files)
    if (previous := review.previous) is None:
        return None
    return reviewing.OldCopy("approval", previous.files, loader._approver.approved_files(previous))
