"""Finds the command, runs it, and turns its errors into exit statuses."""

import argparse
import os
import sys
from collections.abc import Sequence
from importlib import import_module

from skillcell.base.errors import SandboxUnavailable, SkillcellError, require_linux
from skillcell.base.terminal import visible
from skillcell.cli import COMMANDS, FAILED, FINE, MANY, NO_SANDBOX, WRONG_CALL, WrongCall, warn

_PARSING = ("inspect", "review", "approve", "check", "scan")


def main(argv: Sequence[str] | None = None) -> int:
    words = list(sys.argv[1:] if argv is None else argv)
    for stream, mode in (("stdin", "r"), ("stdout", "w"), ("stderr", "w")):
        if getattr(sys, stream) is None:  # It was closed.
            setattr(sys, stream, open(os.devnull, mode))  # noqa: SIM115
    if not words or words[0] not in COMMANDS:
        return _no_command(words)
    name, *words = words
    sys.stdout.reconfigure(errors="backslashreplace")  # type: ignore[union-attr]
    try:
        require_linux()
        if name in _PARSING and argv is None and not {"-h", "--help"}.intersection(words):
            import_module("skillcell.cells.forkserver").start_parser_early()
        return _run(name, words)
    except SkillcellError as error:
        warn(str(error))
        if detail := getattr(error, "detail", ""):
            print(visible(detail), file=sys.stderr)
        return NO_SANDBOX if isinstance(error, SandboxUnavailable) else FAILED
    except KeyboardInterrupt:
        return 130
    except OSError as error:
        if not isinstance(error, BrokenPipeError):
            place = error.filename or "The output or the working folder"
            warn(f"{place}: {error.strerror}. Put that right, and try again.")
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return FAILED


def _run(name: str, words: list[str]) -> int:
    command = import_module(f"skillcell.cli.{name}")
    parser = argparse.ArgumentParser(
        f"skillcell {name}", description=COMMANDS[name] + ".", allow_abbrev=False
    )
    command.arguments(parser)
    common = parser.add_argument_group("for every command")
    common.add_argument("--lock", metavar="FILE", help="the lock to use, in place of your own")
    common.add_argument("--policy", metavar="FILE", help="the policy to use, in place of your own")
    common.add_argument("--audit", metavar="FILE", help="the audit log to use, in place of your own")
    common.add_argument("--host-tool", **MANY, metavar="NAME", help="a tool of the host's")
    rest: list[str] = []
    if getattr(command, "TAKES_REST", False) and "--" in words:
        words, rest = words[: words.index("--")], words[words.index("--") + 1 :]
    args = parser.parse_intermixed_args(words, argparse.Namespace(rest=rest))
    try:
        status: int = command.main(args)
    except WrongCall as error:
        parser.error(str(error))
    sys.stdout.flush()
    return status


def _no_command(words: list[str]) -> int:
    if words[:1] == ["--version"]:
        print(f"skillcell {import_module('importlib.metadata').version('skillcell')}")
        return FINE
    about = "Load third-party agent skills in fresh, kernel-confined processes."
    parser = argparse.ArgumentParser("skillcell", description=about)
    parser.add_argument("--version", action="store_true", help="show the version")
    commands = parser.add_subparsers(metavar="COMMAND", required=True)
    for name, summary in COMMANDS.items():
        commands.add_parser(name, help=summary)
    if words and words[0].startswith("-") and COMMANDS.keys() & set(words):
        parser.error("the command comes first, and its options after it")
    parser.parse_args(["--help"] if words[:1] in ([], ["help"]) else words)
    return WRONG_CALL
