"""`skillcell call SRC TOOL --args JSON`"""

import json
import sys
from argparse import ArgumentParser, Namespace
from typing import Any

from skillcell.cli import FINE, WrongCall, common
from skillcell.jsontext import to_json
from skillcell_protocol.text import decode


def arguments(parser: ArgumentParser) -> None:
    parser.add_argument("source", metavar="SRC", help="an approved package, by path or by name")
    parser.add_argument("tool", metavar="TOOL")
    parser.add_argument(
        "--args", default="{}", metavar="JSON", help="a JSON object, or - to read it from stdin"
    )
    parser.add_argument("--timeout", type=float, metavar="SECONDS")
    parser.add_argument("--json", action="store_true", help="no change: the result is always JSON")


def main(args: Namespace) -> int:
    given = tool_arguments(args.args)
    with common.open_loader(args, "runner") as loader:
        skill = loader.load(common.source_of(loader, args.source))
        print(to_json(skill.call(args.tool, given, timeout=args.timeout)))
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
