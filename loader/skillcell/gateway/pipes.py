"""The SDK's stdio transport, on the event loop.

By itself it hands each read, write and flush to a thread, which costs more than a call to a cell.
"""

import asyncio
import os
import stat
import sys
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from io import FileIO
from math import inf
from typing import Any

from mcp.server.stdio import stdio_server

from skillcell.api.aio import drive
from skillcell.base.steps import WRITE, Steps
from skillcell.cells import linux
from skillcell_protocol import limits


@asynccontextmanager
async def stdio() -> AsyncIterator[Any]:
    """The SDK's two streams. Descriptor 1 then leads to stderr, so only the protocol reaches the client."""
    piped = all(stat.S_ISFIFO(mode := os.fstat(end).st_mode) or stat.S_ISSOCK(mode) for end in (0, 1))
    files: list[Any] = [_lines(_nonblocking(0)), _Output(_nonblocking(1))] if piped else []
    if piped:
        os.dup2(2, 1)
    async with stdio_server(*files) as streams:
        yield streams


def _nonblocking(descriptor: int) -> int:
    linux.widen_pipe(descriptor, limits.MIB)
    os.set_blocking(descriptor, False)
    return os.dup(descriptor)


async def _lines(descriptor: int) -> AsyncIterator[str]:
    reader = asyncio.StreamReader(limit=sys.maxsize)
    protocol = asyncio.StreamReaderProtocol(reader)
    await asyncio.get_running_loop().connect_read_pipe(lambda: protocol, FileIO(descriptor))
    with suppress(ConnectionError):
        async for line in reader:
            yield line.decode(errors="replace")


class _Output:
    """Not asyncio's pipe, which takes a socket that the client only reads for one that it has closed."""

    def __init__(self, descriptor: int) -> None:
        self._descriptor = descriptor

    async def write(self, text: str) -> None:
        with suppress(ConnectionError):  # The client has gone, and the end of stdin will say so.
            await drive(self._send(memoryview(text.encode())))

    async def flush(self) -> None:
        """`write` leaves nothing behind."""

    def _send(self, rest: memoryview) -> Steps[None]:
        while rest:
            try:
                rest = rest[os.write(self._descriptor, rest) :]
            except BlockingIOError:
                yield self._descriptor, WRITE, inf
