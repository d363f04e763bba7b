"""`skillcell sign SRC --key PRIVATE.pem`"""

import os
import sys
from argparse import ArgumentParser, Namespace
from getpass import getpass
from pathlib import Path
from tempfile import NamedTemporaryFile

from skillcell.base.errors import SignatureError
from skillcell.base.terminal import one_line
from skillcell.cells import linux
from skillcell.cli import FINE, MANY
from skillcell.state import snapshots
from skillcell.state.signatures import keys, signing
from skillcell_protocol.messages.signatures import SIGNATURE
from skillcell_protocol.rules.text import inert

_PASSWORD = "SKILLCELL_KEY_PASSWORD"


def arguments(parser: ArgumentParser) -> None:
    parser.add_argument("source", metavar="SRC", help="a package's folder")
    parser.add_argument("--key", required=True, type=Path, metavar="PRIVATE.pem", help=f"on {keys.CURVES}")
    parser.add_argument(
        "--certificate",
        **MANY,
        type=Path,
        metavar="CERT.pem",
        help="the key's certificate, then any between it and the root",
    )


def main(args: Namespace) -> int:
    folder = Path(snapshots.locate(args.source))
    if not folder.is_dir():
        raise SignatureError(f"{folder} is not a folder. Sign the package's folder, and pack it afterwards.")
    snapshot = snapshots.take(str(folder), linux, lambda _: {})
    key = keys.read(args.key)
    if copy := next((path for path, data in snapshot.files.items() if key and data == key), None):
        raise SignatureError(f"{inert(copy)} is the signing key, and would be published. Move it out.")
    content = signing.bundle(folder, snapshot.hashes, args.key, args.certificate, _password)
    try:
        # By rename, so that a link of the signature's name cannot lead the write elsewhere.
        with NamedTemporaryFile(dir=folder, delete=False) as file:
            file.write(content)
        os.chmod(file.name, 0o644)
        os.replace(file.name, folder / SIGNATURE)
    except OSError as error:
        raise SignatureError(f"{folder}: the signature cannot be saved: {error.strerror}.") from None
    print(f"Signed {one_line(str(folder))}: {snapshot.digest}")
    return FINE


def _password() -> str:
    if _PASSWORD in os.environ:
        return os.environ[_PASSWORD]
    if not sys.stdin.isatty():
        raise SignatureError(f"The key is encrypted. Put its password in {_PASSWORD}.")
    return getpass("Password of the key: ")
