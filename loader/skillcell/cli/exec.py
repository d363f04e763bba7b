"""`skillcell exec SRC -- COMMAND ARGS`"""

from argparse import ArgumentParser, Namespace

from skillcell.cli import WrongCall, run

TAKES_REST = True


def arguments(parser: ArgumentParser) -> None:
    run.options(parser)
    parser.add_argument("words", nargs="*", metavar="WORD", help="the command; put it after --")


def main(args: Namespace) -> int:
    if not (command := [*args.words, *args.rest]):
        raise WrongCall("give a command, as in: skillcell exec SRC -- git status")
    return run.jailed(args, "exec", command)
