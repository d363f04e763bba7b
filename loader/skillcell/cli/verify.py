"""`skillcell verify SRC… --key PUBLIC.pem`"""

from argparse import ArgumentParser, Namespace
from collections.abc import Sequence
from typing import Any

from skillcell.api.loader import Loader
from skillcell.base.errors import ManifestError, SignatureError
from skillcell.base.terminal import one_line
from skillcell.cli import FAILED, FINE, MANY, WrongCall, common, warn
from skillcell.trust.policy import TrustedKey
from skillcell_protocol.messages.signatures import SIGNATURE


def arguments(parser: ArgumentParser) -> None:
    parser.add_argument("sources", nargs="+", metavar="SRC", help="a package: a folder or an archive")
    parser.add_argument(
        "--key",
        **MANY,
        metavar="PUBLIC.pem",
        help="a public key or root certificate, in place of the policy's",
    )
    common.json_option(parser)


def main(args: Namespace) -> int:
    with common.open_loader(args, "parser") as loader:
        keys = [TrustedKey(path) for path in args.key] or loader.policy.keys
        if not keys:
            raise WrongCall("give --key, or list keys in the policy")
        results = [_result(loader, common.source_of(loader, source), keys) for source in args.sources]
    if args.json:
        common.print_json(results)
    for result in () if args.json else results:
        if result["error"]:
            warn(result["error"])
        else:
            signers = ", ".join(result["signers"])
            print(one_line(f"{result['source']}: {result['digest']} is signed by {signers}"))
    return FAILED if any(result["error"] for result in results) else FINE


def _result(loader: Loader, source: str, keys: Sequence[TrustedKey]) -> dict[str, Any]:
    result: dict[str, Any] = {"source": source, "digest": None, "signers": [], "error": None}
    try:
        with loader._admitter.refusals("verify", source) as path:
            snapshot = loader._examiner.snapshot(path)
            result["digest"] = snapshot.digest
            if snapshot.signature is None:
                raise SignatureError(f"{path} is not signed: it holds no {SIGNATURE}.")
            result["signers"] = [key.key for key in loader._examiner.signers(snapshot, keys)]
            if not result["signers"]:
                raise SignatureError(
                    f"{path} is signed, but by none of these keys. Ask its publisher for theirs."
                )
    except (SignatureError, ManifestError) as error:
        result["error"] = str(error)
    return result
