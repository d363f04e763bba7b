"""`skillcell call SRC TOOL --args JSON`"""

import json
import re
import sys
from argparse import ArgumentParser, Namespace
from typing import Any

from skillcell.base.errors import ToolError
from skillcell.base.jsontext import to_json
from skillcell.cli import FINE, WrongCall, advice, common, warn
from skillcell_protocol.rules.text import decode

# With namespaces, a file that is not granted seems not to exist.
_DENIED = re.compile(
    "Permission denied|not permitted|No such file|Read-only|Connection|Name or service|URLError"
)


def arguments(parser: ArgumentParser) -> None:
    parser.add_argument("source", metavar="SRC", help="an approved package, by path or by name")
    parser.add_argument("tool", metavar="TOOL", help="its own name, or its exposed name")
    parser.add_argument(
        "--args", default="{}", metavar="JSON", help="a JSON object, or - to read it from stdin"
    )
    common.timeout_option(parser)
    parser.add_argument("--json", action="store_true", help="no change: the result is always JSON")


def main(args: Namespace) -> int:
    given = tool_arguments(args.args)
    with common.open_loader(args, "runner") as loader:
        source, jailed = common.approved_source(loader, args.source), False
        try:
            skill = loader.load(source)
            jailed = skill._pin.admission.approval.jailed
            print(to_json(skill.call(args.tool, given, timeout=args.timeout)))
        except ToolError as error:
            if jailed and _DENIED.search(error.detail):
                log = advice.completed("skillcell log --event missing-grant", args)
                warn(f"it may lack a grant. To see what the jail stopped: {log}")
            elif advice.NOT_INSTALLED.search(error.detail):
                warn(advice.lacks_dependency(source, args))
            raise
    return FINE


def tool_arguments(text: str) -> dict[str, Any]:
    try:
        given = json.loads(decode(sys.stdin.buffer.read()) if text == "-" else text)
    except (ValueError, RecursionError) as error:
        raise WrongCall(
            f"""--args is not JSON ({error}). Write it like this: --args '{{"text": "a b"}}'"""
        ) from None
    if not isinstance(given, dict):
        raise WrongCall("--args must be a JSON object, from each parameter's name to its value")
    return given
