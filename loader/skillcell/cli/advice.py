"""The next command, made whole so that it works when it is pasted."""

import re
import shlex
from argparse import Namespace
from collections.abc import Iterable, Sequence

from skillcell.base.terminal import one_line
from skillcell.cli import COMMANDS
from skillcell.trust.approvals import Approval
from skillcell.trust.report import shell_word
from skillcell_protocol.messages.dependencies import NPM

# Every message of ours that suggests a command ends a line with it, after a colon.
_SUGGESTION = re.compile(f"(^|: )skillcell ({'|'.join(COMMANDS)}) .*", re.MULTILINE)
NOT_INSTALLED = re.compile("No module named|Cannot find (module|package)|: (command )?not found")
UNLOADABLE = ("plugin", "tool-list")
"""The formats that hold no implementation."""


def repeated(flag: str, values: Iterable[str | None]) -> list[str]:
    return [word for value in values if value for word in (flag, value)]


def completed(message: str, args: Namespace, flags: Sequence[str] = ()) -> str:
    """Add `flags`, and this command's lock, policy, audit log and host tools, to each suggested command."""
    words = [*flags, *repeated("--host-tool", args.host_tool)]
    for place in ("lock", "policy", "audit"):
        words += repeated(f"--{place}", [getattr(args, place)])
    tail = one_line(shlex.join(words))
    return _SUGGESTION.sub(lambda found: f"{found[0]} {tail}", message) if tail else message


def command(verb: str, source: str, args: Namespace, flags: Sequence[str] = ()) -> str:
    return completed(f"skillcell {verb} {shell_word(source)}", args, flags)


def terms_of(approval: Approval) -> list[str]:
    """The flags that repeat an approval's grants and exceptions."""
    flags = approval.grants.flags() + repeated("--allow-tool", approval.allow_tools)
    return flags + repeated("--prefer-key", approval.prefer_keys)


def terms_and_runtime_of(approval: Approval) -> list[str]:
    if (runtime := approval.runtime) is None:
        return terms_of(approval)
    packages = (*runtime.requirements, *(NPM + each for each in runtime.npm))
    return terms_of(approval) + repeated("--runtime", [runtime.path]) + repeated("--with", packages)


def dependency_flags(args: Namespace) -> list[str]:
    """Those that this command was given."""
    return (
        ["--install"] * args.install
        + repeated("--with", args.packages)
        + repeated("--runtime", [args.runtime])
    )


def lacks_dependency(source: str, args: Namespace) -> str:
    return f"it may lack a dependency. To see which: {command('doctor', source, args)}"
