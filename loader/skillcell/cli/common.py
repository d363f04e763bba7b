"""What the commands share."""

import os
import sys
from argparse import ArgumentParser, ArgumentTypeError, Namespace, _ActionsContainer
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager

from msgspec.structs import replace

from skillcell.api.loader import Loader
from skillcell.base.errors import SandboxUnavailable, SkillcellError, StateError, UntrustedManifestError
from skillcell.base.jsontext import to_json
from skillcell.base.terminal import one_line
from skillcell.cli import MANY, WrongCall, advice
from skillcell.state.policy_file import load_policy
from skillcell.trust.grants import Grants
from skillcell.trust.policy import LARGEST
from skillcell_protocol.rules import names

_COLOURS = {"error": 31, "refused": 31, "warning": 33, "partial": 33, "admissible": 32, "bold": 1}
_GRANTS = {
    "read": ("PATH", "let it read under this path"),
    "write": ("PATH", "let it read and change under this path"),
    "network": ("HOST:PORT", "let it connect there"),
    "env": ("NAME", "let it see this variable"),
}
FATAL = (StateError, SandboxUnavailable)
"""No fault of one package's, so a command that handles several stops at these."""


@contextmanager
def open_loader(args: Namespace, *prestart: str, spares: int | None = 0) -> Iterator[Loader]:
    """A loader by the common options. One command has no use for spare cells, unless it says so."""
    policy = load_policy(args.policy)
    policy = replace(
        policy,
        host_tools=(*policy.host_tools, *args.host_tool),
        strict=policy.strict or getattr(args, "strict", False),
        spares=policy.spares if spares is None else spares,
    )
    with Loader(policy, lock=args.lock, audit=args.audit, prestart=prestart) as loader:
        try:
            yield loader
        except SkillcellError as error:
            error.args = (advice.completed(str(error), args),)
            raise


def source_of(loader: Loader, word: str) -> str:
    """A path, or the name of a package in the lock."""
    approval = loader._admitter.gate().approvals.by_name.get(word.removeprefix(names.UNTRUSTED))
    return approval.source if approval and not os.path.lexists(word) else word


def approved_source(loader: Loader, word: str) -> str:
    source = source_of(loader, word)
    if "/" not in source and not os.path.lexists(source):
        with loader._admitter.refusals("load", word):
            raise UntrustedManifestError(
                f"{one_line(word)} is neither a path nor a name in {loader._lock.path}. "
                "Give the package's path, or the --lock that approves it."
            )
    return source


def grant_options(parser: ArgumentParser, title: str, whole: bool = True) -> None:
    group = parser.add_argument_group(title)
    for field, (what, meaning) in _GRANTS.items():
        group.add_argument(f"--{field}", **MANY, metavar=what, help=meaning)
    if whole:
        group.add_argument("--full-python", action="store_true", help="run its functions in a jail")
        group.add_argument(
            "--exec", action="store_true", help="let the host run any command under these grants"
        )


def grants_of(args: Namespace) -> Grants:
    try:
        return Grants(**{key: value for key, value in vars(args).items() if key in Grants.__struct_fields__})
    except ValueError as error:
        raise WrongCall(error) from None


def dependency_options(parser: ArgumentParser) -> None:
    group = parser.add_argument_group("dependencies")
    group.add_argument("--install", action="store_true", help="install what it declares, from wheels")
    group.add_argument("--with", dest="packages", **MANY, metavar="PACKAGE", help="install this too")
    group.add_argument("--runtime", metavar="PATH", help="use this prebuilt environment")


def timeout_option(
    parser: _ActionsContainer, meaning: str = "in place of the policy's", default: float | None = None
) -> None:
    parser.add_argument("--timeout", type=seconds, default=default, metavar="SECONDS", help=meaning)


def seconds(word: str) -> float:
    if not 0 < (value := float(word)) <= LARGEST:
        raise ArgumentTypeError(f"give a number of seconds above 0 and at most {LARGEST}")
    return value


def json_option(parser: ArgumentParser) -> None:
    parser.add_argument("--json", action="store_true", help="print JSON, for a program")


def strict_option(parser: ArgumentParser) -> None:
    parser.add_argument("--strict", action="store_true", help="also refuse imperative and second-person text")


def print_json(value: object) -> None:
    print(to_json(value, indent=2))


def styled(text: str, style: str | None = None) -> str:
    colour = _COLOURS.get(style or text)
    if colour and sys.stdout.isatty() and not os.environ.get("NO_COLOR"):
        return f"\x1b[{colour}m{text}\x1b[0m"
    return text


def print_table(rows: Iterable[Sequence[str]]) -> None:
    """The first row is the heading."""
    cells = [[one_line(cell) for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    for number, row in enumerate(cells):
        line = "  ".join(cell.ljust(width) for cell, width in zip(row, widths, strict=True)).rstrip()
        print(line if number else styled(line, "bold"))
