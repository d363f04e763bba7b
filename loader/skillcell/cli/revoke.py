"""`skillcell revoke PACKAGE...`"""

from argparse import ArgumentParser, Namespace

from skillcell.base.errors import UntrustedManifestError
from skillcell.cli import FAILED, FINE, common, warn


def arguments(parser: ArgumentParser) -> None:
    parser.add_argument("packages", nargs="+", metavar="PACKAGE", help="a name in the lock, or a path")
    common.json_option(parser)


def main(args: Namespace) -> int:
    revoked = []
    with common.open_loader(args) as loader:
        for package in args.packages:
            try:
                revoked.append(loader.revoke(package))
            except UntrustedManifestError as error:
                # One mistyped name must not leave the rest approved.
                warn(str(error))
                continue
            if not args.json:
                print(f"Revoked {revoked[-1]}. Its cells end, in every host that uses this lock.")
    if args.json:
        common.print_json({"revoked": revoked})
    return FINE if len(revoked) == len(args.packages) else FAILED
