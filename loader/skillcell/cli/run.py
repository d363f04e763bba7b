"""`skillcell run SRC SCRIPT -- ARGS`"""

import codecs
import os
import sys
import threading
from argparse import ArgumentParser, Namespace
from collections.abc import Callable
from contextlib import suppress
from typing import TextIO

from skillcell.base import steps
from skillcell.base.terminal import one_line, visible
from skillcell.cells.jail import results
from skillcell.cells.jail.host import Streams
from skillcell.cli import advice, common, warn

TAKES_REST = True
_TAIL = 4096
_REASONS = {
    "link-out-of-folder": "refused a link that leads out of the granted folder, or to a guarded file in it.",
    "pipe-in-folder": "refused a pipe or socket in a granted folder. It can make one in $TMPDIR.",
    "program-beside-credential": (
        "a program that was made during this run, beside a credential file, cannot start. Run it again, "
        "move the credential out, or name it with --read."
    ),
}


def arguments(parser: ArgumentParser) -> None:
    options(parser)
    parser.add_argument("script", metavar="SCRIPT", help="its path inside the package")
    parser.add_argument("words", nargs="*", metavar="ARG", help="the script's arguments; put them after --")


def options(parser: ArgumentParser) -> None:
    parser.add_argument("source", metavar="SRC", help="an approved package, by path or by name")
    parser.add_argument("--cwd", metavar="FOLDER", help="run there, and narrow the grant that holds it")
    common.timeout_option(parser)


def main(args: Namespace) -> int:
    return jailed(args, "run", args.script, [*args.words, *args.rest])


def jailed(args: Namespace, how: str, *what: object) -> int:
    with common.open_loader(args, "jail") as loader:
        skill = loader.load(common.approved_source(loader, args.source))
        out, err = _writer(sys.stdout), _writer(sys.stderr)
        tail = b""

        def write(stdout: bytes, stderr: bytes) -> None:
            nonlocal tail
            tail = (tail + stderr)[-_TAIL:]
            out(stdout)
            err(stderr)

        streams = Streams(_relayed_stdin(), write)
        options = {"cwd": args.cwd, "start": os.getcwd(), "timeout": args.timeout, "streams": streams}
        done = steps.run(skill._dispatcher.run(how, *what, **options))
    # A guess is worth showing only if something went wrong.
    stopped = [attempt for attempt in done.attempts if done.returncode or not attempt.advisory]
    if missing := results.grants_for(stopped):
        flags = advice.terms_and_runtime_of(skill._pin.admission.approval) + missing.flags()
        warn(f"it may lack a grant. To allow it: {advice.command('approve', skill.source, args, flags)}")
    if closed := [attempt.target for attempt in stopped if attempt.kind == "guarded"]:
        warn(
            "refused, as a credential or a file that other programs obey. Only a --read or --write of its "
            f"own path opens one: {one_line(', '.join(closed))}"
        )
    refused = [attempt.target for attempt in stopped if attempt.kind == "violation"]
    for reason in filter(None, map(_REASONS.get, refused)):
        warn(reason)
    if refused := [target for target in refused if target not in _REASONS]:
        warn(f"refused, and no grant allows it: {one_line(', '.join(refused))}")
    script = os.path.normpath(args.script) if how == "run" else ""
    if done.returncode and script.endswith((".sh", ".bash")) and b"\r\n" in skill._pin.snapshot.files[script]:
        warn("this script has Windows line ends, which a shell misreads. Save it with LF, and approve it.")
    elif done.returncode and advice.NOT_INSTALLED.search(tail.decode(errors="replace")):
        warn(advice.lacks_dependency(skill.source, args))
    return done.returncode if done.returncode >= 0 else 128 - done.returncode


def _relayed_stdin() -> int:
    """A pipe that carries our stdin, which may be a terminal and so cannot go to a cell itself."""
    theirs, ours = os.pipe()

    def relay() -> None:
        with suppress(OSError):
            while data := os.read(0, 65536):
                while data:
                    data = data[os.write(ours, data) :]
        os.close(ours)

    threading.Thread(target=relay, daemon=True).start()
    return theirs


def _writer(stream: TextIO) -> Callable[[bytes], None]:
    decode = codecs.getincrementaldecoder("utf-8")("replace").decode
    terminal = stream.isatty()

    def write(data: bytes) -> None:
        if terminal:
            stream.write(visible(decode(data).replace("\r\n", "\n")))
        else:
            stream.buffer.write(data)
        stream.flush()

    return write
