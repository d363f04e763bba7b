"""The trusted link between the host and a fork server.

The host sends `ORDER` records. Cells are numbered from 0 as they are ordered, and for each the server
sends one message on a second socket, which carries the cell's descriptor if the fork succeeded.
The first bytes to be read from that descriptor are the cell's `NUMBER`.
The server's first record is empty if it is ready, and otherwise says why it cannot confine a cell.
"""

import struct

ORDER = struct.Struct("!BQ")
NUMBER = struct.Struct("!Q")
STATUS = struct.Struct("!i")

FORK = 0
"""Make cells, until there have been this many. Saying it twice does no harm."""
STOP = 1
"""End the cell of this number."""
STATUS_OF = 2
"""End the cell of this number, and answer with its `STATUS`: an exit code, or minus a signal."""
RUSH = 3
"""As `FORK`, and at once, since the host has no spare left."""

NUDGE = b"\xff"
"""Sent to a spare itself, to wake it before its first request. No frame is so long as to start with it."""
