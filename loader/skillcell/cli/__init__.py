"""The `skillcell` command.

Each command is a module of this package with `arguments(parser)` and `main(args)`, which returns the
exit status. `args.rest` holds what follows `--`, for a module that sets `TAKES_REST`.
"""

import sys
from typing import Any

from skillcell.base.terminal import visible

FINE, FAILED, WRONG_CALL, NO_SANDBOX = range(4)
MANY: dict[str, Any] = {"action": "append", "default": []}

COMMANDS = {
    "inspect": "Report on a package, with none of its text",
    "review": "Show a person all that a package says and asks for",
    "approve": "Review packages, and write their digests to the lock",
    "revoke": "Undo an approval",
    "list": "Show the lock",
    "call": "Call a tool of an approved package",
    "scan": "Find and inspect every package under some paths",
    "run": "Run a script of an approved package in a jail",
    "exec": "Run a command in a jail, under a package's grants",
    "trial": "Run an unapproved package with no grants, and report what it tried",
    "check": "Fail on whatever differs from the lock",
    "serve": "Serve the approved packages to an MCP client, on stdio",
    "add": "Fetch a package or an MCP server into quarantine",
    "sign": "Sign a package",
    "verify": "Check who signed a package",
    "log": "Show the audit log",
    "doctor": "Show what this machine can enforce, or what a package lacks here",
}


class WrongCall(Exception):
    """The command's own arguments are at fault."""


def warn(message: str) -> None:
    print(f"skillcell: {visible(message)}", file=sys.stderr)
