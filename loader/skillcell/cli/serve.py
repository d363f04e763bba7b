"""`skillcell serve`"""

import asyncio
import logging
import signal
import sys
from argparse import ArgumentParser, Namespace

from skillcell.base.errors import SkillcellError
from skillcell.cli import FINE, common


def arguments(parser: ArgumentParser) -> None:
    common.strict_option(parser)


def main(args: Namespace) -> int:
    try:
        from skillcell.gateway.server import Gateway
    except ImportError as error:
        raise SkillcellError(
            f"`serve` needs the mcp SDK ({error}). Install it with: pip install 'skillcell[mcp]'"
        ) from None
    logging.basicConfig(format="skillcell: %(message)s")
    # The SDK reads a terminal in a thread that no exception stops. Cells end with this process.
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    with common.open_loader(args, spares=None) as loader:
        if sys.stdin.isatty():
            print("skillcell: waiting for an MCP client on stdin. Ctrl-C ends it.", file=sys.stderr)
        asyncio.run(Gateway(loader).serve())
    return FINE
