"""`skillcell approve SRC...`"""

import shlex
import sys
from argparse import ArgumentParser, BooleanOptionalAction, Namespace
from typing import Any

from msgspec.structs import replace

from skillcell import approving, inspecting
from skillcell.approving import Terms
from skillcell.cli import FAILED, FINE, WrongCall, common, reviewing
from skillcell.cli.review import baseline
from skillcell.errors import SandboxUnavailable, SkillcellError, StateError, UntrustedManifestError
from skillcell.grants import Grants
from skillcell.loader import Loader
from skillcell.lock import Approval
from skillcell.terminal import one_line, visible


def arguments(parser: ArgumentParser) -> None:
    parser.add_argument("sources", nargs="+", metavar="SRC", help="a package: a folder, a file or an archive")
    parser.add_argument("--yes", action="store_true", help="do not ask; needs --digest or --lock")
    parser.add_argument(
        "--digest", action="append", default=[], metavar="D", help="the digest that was reviewed"
    )
    terms_options(parser)
    common.strict_option(parser)
    common.json_option(parser)


def terms_options(parser: ArgumentParser) -> None:
    many: dict[str, Any] = {"action": "append", "default": []}
    grants = parser.add_argument_group("grants")
    grants.add_argument("--read", **many, metavar="PATH", help="let it read under this path")
    grants.add_argument("--write", **many, metavar="PATH", help="let it read and change under this path")
    grants.add_argument("--network", **many, metavar="HOST:PORT", help="let it connect there")
    grants.add_argument("--env", **many, metavar="NAME", help="let it see this variable")
    grants.add_argument(
        "--full-python", action="store_true", help="run its functions in a jail, as plain Python"
    )
    grants.add_argument("--exec", action="store_true", help="let the host run any command under these grants")
    text = parser.add_argument_group("names and text")
    text.add_argument("--as", dest="name", metavar="NAME", help="give it this name")
    text.add_argument("--prefix", metavar="PREFIX", help="put this before its name")
    text.add_argument("--allow-tool", **many, metavar="NAME", help="let its text name this tool")
    text.add_argument("--prefer-key", **many, metavar="KEY", help="where aliases differ, take this one")
    text.add_argument("--withhold-text", action=BooleanOptionalAction, help="show a model none of its text")
    runtime = parser.add_argument_group("dependencies")
    runtime.add_argument("--install", action="store_true", help="install what it declares, from wheels")
    runtime.add_argument("--with", dest="with_packages", **many, metavar="PACKAGE", help="install this too")
    runtime.add_argument("--runtime", metavar="PATH", help="use this prebuilt environment")


def terms_of(args: Namespace) -> Terms:
    try:
        grants = Grants(**{field: getattr(args, field) for field in Grants.__struct_fields__})
    except ValueError as error:
        raise WrongCall(error) from None
    naming = (args.name, args.prefix, args.allow_tool, args.prefer_key, args.withhold_text)
    return Terms(grants.resolved(), *naming, args.install, args.with_packages, args.runtime)


def main(args: Namespace) -> int:
    if args.yes and not (args.digest or args.lock):
        raise WrongCall(
            "--yes needs --digest D, from `skillcell review`, or a --lock whose diff is the review"
        )
    if args.name and len(args.sources) > 1:
        raise WrongCall("--as names one package. For several, use --prefix")
    terms, results = terms_of(args), []
    with common.open_loader(args, "parser", spares=2) as loader:
        for word in args.sources:
            source = common.source_of(loader, word)
            try:
                approval = _approve(loader, source, terms, args)
            except (StateError, SandboxUnavailable):
                raise
            except SkillcellError as error:
                print(f"skillcell: {visible(str(error))}", file=sys.stderr)
                results.append({"source": source, "approved": False, "error": type(error).__name__})
                continue
            results.append(
                {"source": source, "approved": True, "name": approval.name, "digest": approval.digest}
            )
            if not args.json:
                print(f"Approved {approval.name} ({approval.digest}).")
    if args.json:
        common.print_json(results)
    return FINE if all(result["approved"] for result in results) else FAILED


def _approve(loader: Loader, source: str, terms: Terms, args: Namespace) -> Approval:
    review = inspecting.review(loader.core, source, capabilities=not args.yes, **terms.choices())
    old, digest = review.previous, review.report.digest
    had = shlex.join(reviewing.terms_of(old)) + " (and its runtime)" * bool(old.runtime) if old else ""
    bare = not (terms.choices()["jailed"] or terms.allow_tools or terms.prefer_keys)
    carried = bool(old and had and bare and not args.yes)
    if old and carried:
        terms = replace(
            terms,
            grants=old.grants,
            allow_tools=old.allow_tools,
            prefer_keys=old.prefer_keys,
            runtime=old.runtime,
        )
        review = inspecting.review(loader.core, source, **terms.choices())
        digest = review.report.digest
    if args.digest and digest not in args.digest:
        digest = args.digest[0]
    # A package that is refused, or is not the one that was reviewed, gets its error from `approve`.
    elif review.report.verdict != "refused" and not args.yes:
        screen = sys.stderr if args.json else sys.stdout
        print(reviewing.as_text(reviewing.sections(review, baseline(loader, review))), file=screen)
        asked = shlex.join(terms.grants.flags()) or "no grants"
        plan = f"the same terms as before: {had}" if carried else asked
        print(f"Approve {one_line(source)} with {one_line(plan)}? [y/N] ", end="", file=screen, flush=True)
        answer = sys.stdin.readline()
        if answer.strip().lower() not in ("y", "yes"):
            advice = "" if answer else f" With no one to ask, add: --yes --digest {digest}"
            with loader.core.refusals("approve", source):
                raise UntrustedManifestError(f"{one_line(source)} was not approved.{advice}")
    approval = approving.approve(loader.core, source, digest, terms)
    if old and (
        set(reviewing.terms_of(old)) - set(reviewing.terms_of(approval))
        or (old.runtime and not approval.runtime)
    ):
        print(f"skillcell: the earlier terms did not carry over: {one_line(had)}", file=sys.stderr)
    for finding in review.report.findings:
        if finding.severity == "error":
            print(f"skillcell: halted: {finding}", file=sys.stderr)
    return approval
