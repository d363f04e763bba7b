"""`skillcell check PATH...`"""

import os
from argparse import ArgumentParser, Namespace
from typing import Any

from skillcell.api.loader import Loader
from skillcell.base.errors import SkillcellError, StateError
from skillcell.base.terminal import one_line, visible
from skillcell.cli import FAILED, FINE, advice, common
from skillcell.cli.reviewing import differences
from skillcell.scan.discover import Found, discover, is_package
from skillcell.state.lock import canonical
from skillcell.state.snapshots import locate
from skillcell.trust.approvals import Approval
from skillcell.trust.report import approve_command
from skillcell_protocol.rules.paths import within


def arguments(parser: ArgumentParser) -> None:
    parser.add_argument(
        "paths", nargs="*", metavar="PATH", help="where to look; with none, the lock's own sources"
    )
    parser.add_argument(
        "--loadable", action="store_true", help="pass over plugins and tool lists, which no lock can hold"
    )
    common.strict_option(parser)
    common.json_option(parser)


def main(args: Namespace) -> int:
    with common.open_loader(args, "parser", spares=2) as loader:
        held = loader._admitter.gate().approvals.by_source
        roots = [canonical(locate(path)) for path in args.paths]
        places = [*roots, *map(os.path.realpath, roots)]
        sources = {source for source in held if not roots or any(within(source, place) for place in places)}
        sources.update(root for root in roots if not os.path.lexists(root))
        sources.update(canonical(source) for source in _found(loader, roots))
        results = [_result(loader, source, args) for source in sorted(sources)]
        results = [result for result in results if not (args.loadable and result["status"] == "unloadable")]
        # A mistyped --lock must not pass CI.
        if not results and not os.path.exists(loader._lock.path):
            raise StateError(f"The lock {loader._lock.path} does not exist. Check its path.")
    faults = [result for result in results if result["status"] != "ok"]
    if args.json:
        common.print_json(results)
    else:
        for fault in faults:
            print(f"{fault['status']}: {one_line(os.path.relpath(fault['source']))}")
            for path, how in fault["files"].items():
                print(f"  {one_line(path)}: {how}")
            print("  " + visible(fault["advice"]).replace("\n", "\n  "))
        print(f"{len(results) - len(faults)} of {len(results)} packages match {loader._lock.path}.")
    return FAILED if faults else FINE


def _found(loader: Loader, roots: list[str]) -> list[str]:
    found = (each for each in discover(roots) if isinstance(each, Found))
    return [each.path for each in found if each.certain or is_package(each, loader.inspect(each.path))]


def _result(loader: Loader, source: str, args: Namespace) -> dict[str, Any]:
    approval = loader._admitter.gate().approvals.by_source.get(source)
    try:
        status, remedy, files = _compare(loader, source, approval)
    except common.FATAL:
        raise
    except SkillcellError as error:
        status, remedy, files = "refused", str(error), {}
    name, remedy = approval and approval.name, advice.completed(remedy, args)
    return {"source": source, "name": name, "status": status, "files": files, "advice": remedy}


def _compare(loader: Loader, source: str, approval: Approval | None) -> tuple[str, str, dict[str, str]]:
    """The status, what to do about it, and how each file differs."""
    if not os.path.exists(source):
        remedy = f"Restore it, or: skillcell revoke {approval.name}" if approval else "Check the path."
        return "missing", remedy, {}
    snapshot = loader._examiner.snapshot(source)
    approve = approve_command(os.path.relpath(source))
    if approval is None and loader.inspect(source).format in advice.UNLOADABLE:
        return "unloadable", "No lock can hold it. Gate it with `skillcell scan`, and add --loadable.", {}
    if approval is None:
        revoked = "Its approval was revoked. " * (snapshot.digest in loader._lock.read().revoked)
        return "new", f"{revoked}Read it and approve it with: {approve}", {}
    files = differences(snapshot.files, snapshot.hashes, approval.files)
    if set(files.values()) == {"only line ends differ"}:
        remedy = "Only line ends differ. Stop git converting them: `* -text` in .gitattributes."
        return "changed", remedy, files
    if files or snapshot.digest != approval.digest:
        return "changed", f"Read the change and approve it with: {approve}", files
    loader._admitter.admit(source)
    return "ok", "", {}
