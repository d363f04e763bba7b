"""`skillcell approve SRC...`"""

import os
import re
import shlex
import sys
from argparse import ArgumentParser, ArgumentTypeError, BooleanOptionalAction, Namespace

from msgspec.structs import asdict, replace

from skillcell.api.loader import Loader
from skillcell.base.errors import ManifestError, SkillcellError, UntrustedManifestError
from skillcell.base.places import real_path
from skillcell.base.terminal import one_line
from skillcell.cli import FAILED, FINE, MANY, WrongCall, advice, common, reviewing, warn
from skillcell.cli.review import old_copy
from skillcell.review.approving import Choices
from skillcell.review.inspecting import Review
from skillcell.trust.approvals import Approval
from skillcell.trust.grants import Grants


def arguments(parser: ArgumentParser) -> None:
    parser.add_argument("sources", nargs="+", metavar="SRC", help="a package: a folder, a file or an archive")
    parser.add_argument("--yes", action="store_true", help="do not ask; needs --digest or --lock")
    parser.add_argument("--digest", **MANY, type=_digest, metavar="D", help="the digest that was reviewed")
    common.grant_options(parser, "grants")
    text = parser.add_argument_group("names and text")
    text.add_argument("--as", dest="name", metavar="NAME", help="give it this name")
    text.add_argument("--prefix", metavar="PREFIX", help="put this before its name")
    text.add_argument("--allow-tool", **MANY, metavar="NAME", help="let its text name this tool")
    text.add_argument("--prefer-key", **MANY, metavar="KEY", help="where aliases differ, take this one")
    text.add_argument("--withhold-text", action=BooleanOptionalAction, help="show a model none of its text")
    common.dependency_options(parser)
    common.strict_option(parser)
    common.json_option(parser)


def _digest(word: str) -> str:
    if not (found := re.fullmatch(r"(?:sha256:)?([0-9a-f]{64})", word.strip().lower())):
        raise ArgumentTypeError("give the whole digest that `skillcell review` shows: sha256: and 64 digits")
    return f"sha256:{found[1]}"


def main(args: Namespace) -> int:
    if args.yes and not (args.digest or args.lock):
        raise WrongCall(
            "--yes needs --digest D, from `skillcell review`, or a --lock whose diff is the review"
        )
    if args.name and len(args.sources) > 1:
        raise WrongCall("--as names one package. For several, use --prefix")
    naming = (args.name, args.prefix, args.allow_tool, args.prefer_key, args.withhold_text)
    terms = Choices(
        common.grants_of(args).with_paths(real_path), *naming, args.install, args.packages, args.runtime
    )
    for path in (*terms.grants.read, *terms.grants.write):
        if not os.path.exists(path):
            warn(f"{one_line(path)} is granted, but does not exist here.")
    results = []
    with common.open_loader(args, "parser", spares=2) as loader:
        for word in args.sources:
            source = common.source_of(loader, word)
            try:
                approval = _approve(loader, source, terms, args)
            except common.FATAL:
                raise
            except SkillcellError as error:
                warn(advice.completed(str(error), args, _given(terms, args, str(error))))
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


def _given(terms: Choices, args: Namespace, message: str = "") -> list[str]:
    """This command's terms as flags, less a name that `message` asks the operator to change."""
    flags = terms.grants.flags() + advice.dependency_flags(args)
    flags += advice.repeated("--allow-tool", args.allow_tool)
    flags += advice.repeated("--prefer-key", args.prefer_key)
    for flag, value in (("--as", args.name), ("--prefix", args.prefix)):
        flags += advice.repeated(flag, [value]) * (f" {flag} " not in message)
    return flags + ["--withhold-text"] * bool(args.withhold_text)


def _approve(loader: Loader, source: str, terms: Choices, args: Namespace) -> Approval:
    review = loader._inspector.review(source, capabilities=not args.yes, **terms.context_fields())
    if review.report.format in advice.UNLOADABLE and review.report.verdict != "refused":
        with loader._admitter.refusals("approve", source):
            raise ManifestError(
                f"{one_line(source)} is a {review.report.format}, so it can only be inspected. "
                "Approve the folder of each skill that it holds, or `skillcell add` its server."
            )
    old = review.previous
    had = shlex.join(advice.terms_of(old)) if old else ""
    if old and old.runtime:
        had = f"{had or 'no grants'}, and a runtime"
    bare = not (terms.context_fields()["jailed"] or terms.allow_tools or terms.prefer_keys)
    carried = bool(old and had and bare and not args.yes)
    if old and carried:
        terms = replace(
            terms,
            grants=old.grants,
            allow_tools=old.allow_tools,
            prefer_keys=old.prefer_keys,
            runtime=old.runtime,
        )
        review = loader._inspector.review(source, **terms.context_fields())
    digest = review.report.digest
    if args.digest and digest not in args.digest:
        digest = args.digest[0]
    # A package that is refused, or is not the one that was reviewed, gets its error from `approve`.
    if args.yes or review.report.verdict == "refused" or digest != review.report.digest:
        _note_ungranted(review, terms.grants, args)
        # No one was asked, so `approve` must fail even if the package has changed for the better.
        digest = digest if args.yes else None
    else:
        plan = f"the same terms as before: {had}" if carried else shlex.join(_given(terms, args))
        with loader._admitter.refusals("approve", source):
            loader._admitter.gate().check_grants(terms.grants, None, old)
            _ask(loader, review, terms.grants, plan or "no grants", args)
    approval = loader._approver.approve(source, digest, terms)
    if old and (
        set(advice.terms_of(old)) - set(advice.terms_of(approval)) or (old.runtime and not approval.runtime)
    ):
        warn(f"the earlier terms did not carry over: {one_line(had)}")
    for finding in review.report.findings:
        if finding.severity == "error":
            warn(f"halted: {finding}")
    return approval


def _ask(loader: Loader, review: Review, grants: Grants, plan: str, args: Namespace) -> None:
    screen, source = sys.stderr if args.json else sys.stdout, one_line(review.report.source)
    print(reviewing.as_text(reviewing.sections(review, old_copy(loader, review))), file=screen, flush=True)
    _note_ungranted(review, grants, args)
    print(f"Approve {source} with {one_line(plan)}? [y/N] ", end="", file=screen, flush=True)
    answer = sys.stdin.readline()
    if not (answer and sys.stdin.isatty()):
        print(file=screen, flush=True)
    if answer.strip().lower() not in ("y", "yes"):
        remedy = "" if answer else f" With no one to ask, add: --yes --digest {review.report.digest}"
        raise UntrustedManifestError(f"{source} was not approved.{remedy}")


def _note_ungranted(review: Review, grants: Grants, args: Namespace) -> None:
    """By kind alone, since the values are the package's text."""
    implied = {"read": grants.write, "full_python": grants}
    kinds = [
        "--" + field.replace("_", "-")
        for field, asked in asdict(review.prose.permissions).items()
        if asked and not (getattr(grants, field) or implied.get(field))
    ]
    if kinds:
        more = advice.command("review", review.report.source, args)
        warn(f"it asks for {', '.join(kinds)}, which this does not grant. For the flags: {more}")
