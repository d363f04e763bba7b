"""The host's side of the conversation with one cell. Nothing that the cell sends is trusted."""

import signal
import socket
import struct
from contextlib import suppress
from time import monotonic
from typing import Any

import msgspec

from skillcell.base import steps
from skillcell.base.errors import Busy, CellError, SkillcellError, ToolError
from skillcell.base.steps import READ, WRITE, Steps
from skillcell.cells import lanes
from skillcell.cells.cell import Cell, Failure, Undelivered, Unsendable
from skillcell.cells.forkserver import NO_SIGPIPE, ForkServer
from skillcell_protocol import limits, wire
from skillcell_protocol.messages.jail import Progress
from skillcell_protocol.messages.servers import Relayed
from skillcell_protocol.phases import FAILED, FAILURES, OK, Exchange, RemoteProtocolError, Request
from skillcell_protocol.rules.text import is_identifier

_GRACE_SECONDS = 1.0
"""The most of a wait for a lane that is added to the deadline, so that waiting ends no healthy cell."""


class _Dropped(Exception):
    """A reply was read and thrown away, because its turn did not come before the deadline."""


class Channel(Cell):
    """A cell that a fork server made, and the socket to it. A sealed cell is no more than this."""

    __slots__ = ("_exchange", "_unsent", "closed", "number", "server", "sock")

    def __init__(self, server: ForkServer, number: int, sock: socket.socket, role: str) -> None:
        self.server = server
        self.number = number
        self.sock = sock
        self.closed = False
        self._exchange = Exchange(role)
        self._unsent: memoryview | None = None

    def close(self) -> None:
        self.closed = True
        self.server.release(self.number)

    def kill(self) -> None:
        self.server.stop(self.number)

    def exit_status(self) -> int | None:
        """End the cell and give its exit status, or None if that is lost."""
        return self.server.exit_status(self.number)

    def ask(self, name: str, *arguments: object) -> Any:
        """A blocking request to a cell that parses."""
        return steps.run(self.request(name, arguments, monotonic() + limits.PARSE_SECONDS))

    def send_descriptor(self, descriptor: int | None) -> None:
        """Send the byte that a supervisor or a relay waits for first, and with it a descriptor."""
        rights = (
            []
            if descriptor is None
            else [(socket.SOL_SOCKET, socket.SCM_RIGHTS, struct.pack("i", descriptor))]
        )
        with suppress(OSError):  # The request that follows says why the cell has gone.
            self.sock.sendmsg([b"\0"], rights, NO_SIGPIPE)

    def request(
        self, name: str, arguments: tuple[object, ...], deadline: float, limit: int = limits.BULK_BYTES
    ) -> Steps[Any]:
        try:
            self.post(name, arguments, limit)
            return (yield from self.reply(deadline, True))
        except BaseException as error:
            if self._exchange.pending:  # Ctrl-C came between the two.
                self.close()
            if isinstance(error, SkillcellError | Failure):
                error.__traceback__ = error.__context__ = None  # Their frames hold the reply.
            raise

    def post(self, name: str, arguments: tuple[object, ...], limit: int = limits.BULK_BYTES) -> None:
        """Start a request, without waiting. `reply` finishes it."""
        exchange = self._exchange
        try:
            body = wire.packer()((exchange.sequence + 1, name, arguments))
        except (TypeError, ValueError) as error:
            raise Unsendable(str(error)) from None
        size = len(body)
        if size > limit:
            raise Unsendable(f"they are over the limit of {limit // limits.MIB} MiB")
        try:
            exchange.ask(name)
            try:
                header = size.to_bytes(wire.HEADER)
                if size <= wire.FIRST_READ:
                    sent = self.sock.send(header + body, NO_SIGPIPE) - wire.HEADER
                else:
                    sent = self.sock.sendmsg((header, body), (), NO_SIGPIPE) - wire.HEADER
            except OSError:
                raise Undelivered("The cell had ended before it was asked.") from None
            if sent < size:
                self._unsent = memoryview(body)[sent:]
        except BaseException:
            self.close()
            raise

    def reply(self, deadline: float, idle: bool = False) -> Steps[Any]:
        """`idle` says that the reply is not there yet, so there is time to see to the pool."""
        exchange, request = self._exchange, self._exchange.pending
        assert request is not None
        try:
            if self._unsent:
                rest, self._unsent = self._unsent, None
                yield from self._send(rest, deadline)
            if idle and self.server.needs_restock:
                self.server.restock()
            if lanes.claims and (kept := lanes.kept()):
                # A lane that an earlier reply left is kept only for a supervisor that answers at once.
                soon = monotonic() + lanes.SLOW_SECONDS
                if request.reply is not Progress or not (yield self.sock.fileno(), READ, soon):
                    lanes.give_up(kept)
            if not (yield self.sock.fileno(), READ, deadline):
                raise _late()
            data: bytes | memoryview = self.sock.recv(wire.FIRST_READ)
            size = len(data) - wire.HEADER
            if size > 0 and size == int.from_bytes(data[: wire.HEADER]):
                data = data[wire.HEADER :]
                reply = wire.unpack(data)
            else:
                reply, data = yield from self._receive(bytes(data), request, deadline)
            if type(reply) is not list or len(reply) != 3:
                raise RemoteProtocolError("data of the wrong shape")
            sequence, status, payload = reply
            exchange.answer(sequence, status)
            if status == OK:
                return payload if request.reply is Any else _shaped(payload, request.reply, data)
            kind, detail = wire.shaped(payload, tuple[str, str])
            if status != FAILED or kind not in FAILURES:
                raise _fatality(kind, detail)
        except (EOFError, OSError) as error:
            try:
                status = yield self.exit_status
            finally:
                self.close()
            # The kernel resets a connection that was closed with data unread.
            raise (
                Undelivered(str(_crash(status)))
                if isinstance(error, ConnectionResetError)
                else _crash(status)
            ) from None
        except _Dropped:
            exchange.answer(exchange.sequence, FAILED)
            if exchange.phase == "done":
                self.close()
            raise ToolError(
                "The request was carried out, but its reply waited behind other large ones until the "
                "deadline, and was dropped. Ask for less, or give a longer timeout."
            ) from None
        except RemoteProtocolError as breach:
            self.close()
            self.server.wake()
            raise broke_protocol(breach) from None
        except BaseException:
            self.close()
            self.server.wake()
            raise
        raise Failure(kind, detail[: limits.DETAIL_LENGTH])

    def _send(self, rest: memoryview, deadline: float) -> Steps[None]:
        while rest:
            if not (yield self.sock.fileno(), WRITE, deadline):
                raise _late()
            try:
                rest = rest[self.sock.send(rest, NO_SIGPIPE) :]
            except BlockingIOError:
                continue
            except ConnectionError:
                return  # The cell may have said why it ended.

    def _receive(self, start: bytes, request: Request, deadline: float) -> Steps[tuple[Any, memoryview]]:
        """The data of a frame that takes more than one read, and the frame."""
        header = yield from self._fill(start[: wire.HEADER], wire.HEADER, deadline)
        size, limit, start = int.from_bytes(header), request.reply_bytes, start[wire.HEADER :]
        if size > limit:
            raise RemoteProtocolError(f"a frame over the limit of {limit // limits.MIB} MiB")
        if len(start) > size:
            raise RemoteProtocolError("more than one reply")
        # With a lane already, this is a supervisor's word on the reply that has it.
        if size <= limits.SMALL_REPLY_BYTES or lanes.kept():
            frame = yield from self._fill(start, size, deadline)
            return (yield from wire.unpacking(frame)), frame
        # A supervisor's reply is flat bytes, and dropping it would lose what the audit log needs.
        claim, began, needed = lanes.Claim(size), monotonic(), request.reply is Progress
        try:
            taken = yield from claim.take(deadline)
            deadline += min(monotonic() - began, _GRACE_SECONDS)
            if not (taken or needed):
                yield from self._discard(size - len(start), deadline)
                raise _Dropped
            frame = yield from self._fill(start, size, deadline, claim)
            if claim.aside and not ((yield from claim.take(deadline)) or needed):
                raise _Dropped
            if size > limits.REPLY_BYTES:
                _require_bulk(frame, request.reply)
            return (yield from wire.unpacking(frame)), frame
        finally:
            try:
                claim.finish()
            except BaseException:  # Ctrl-C, just then, must not close the lane for good.
                claim.finish()
                raise

    def _fill(
        self, start: bytes, size: int, deadline: float, claim: lanes.Claim | None = None
    ) -> Steps[memoryview]:
        buffer = memoryview(bytearray(size))
        have = len(start)
        buffer[:have] = start
        while have < size:
            if claim and claim.holds:
                began = monotonic()
                count = yield from self._read(buffer[have:], min(deadline, began + lanes.WAIT_SECONDS))
                if have + count < size:
                    claim.waited(monotonic() - began, count)
            else:
                count = yield from self._read(buffer[have:], deadline)
            if not count and monotonic() >= deadline:
                raise _late()
            have += count
        return buffer

    def _discard(self, size: int, deadline: float) -> Steps[None]:
        buffer = memoryview(bytearray(limits.SMALL_REPLY_BYTES))
        while size:
            if not (count := (yield from self._read(buffer[:size], deadline))):
                raise _late()
            size -= count

    def _read(self, buffer: memoryview, deadline: float) -> Steps[int]:
        """How many bytes came, which is none only at the deadline."""
        if not (yield self.sock.fileno(), READ, deadline):
            return 0
        if not (count := self.sock.recv_into(buffer)):
            raise EOFError
        return count


def _require_bulk(data: bytes | memoryview, shape: Any) -> None:
    """Only the content of files may fill so large a frame. Tiny items would take forty times the room.

    A bulk reply's shape must hold no `Any`, into which this decoder would recurse without a bound.
    """
    try:
        msgspec.msgpack.decode(data, type=tuple[int, int, shape])
    except (msgspec.DecodeError, UnicodeError):
        raise RemoteProtocolError("data of the wrong shape") from None


def _shaped(payload: object, shape: Any, frame: bytes | memoryview) -> Any:
    if shape is None and payload is None:  # The reply to `bind`, which every load waits for.
        return None
    # A shape says nothing of the inside of a schema, where one key of bytes would break every listing.
    # A relay sends no schema, and its results are too large to walk in one go.
    if shape is not Relayed and wire.BINARY.search(frame) and wire.misshapen(payload, 2 * limits.NESTING):
        raise RemoteProtocolError("a key that is not a string")
    return wire.shaped(payload, shape)


def broke_protocol(breach: RemoteProtocolError) -> CellError:
    return CellError(f"The cell broke the protocol: it sent {breach}.", "protocol")


def _late() -> CellError:
    return CellError("The cell did not answer before the deadline, and was ended.", "deadline")


def _fatality(kind: str, detail: str) -> Exception:
    if kind == "memory":
        return CellError("The cell ran out of memory. The policy's memory_mb sets the limit.", "memory")
    if kind == "unconfined":
        return Busy(
            "The cell could not confine itself, and ran nothing. Try `skillcell doctor`.", "resources"
        )
    # The cell chose this word, so it is shown only if it has the look of a name.
    word = detail if is_identifier(detail) and len(detail) <= 24 else "unknown"
    if kind == "violation":
        return CellError(f"The cell was ended for a forbidden system call ({word}).", "violation")
    return CellError(f"The cell failed ({word}).", "crash")


def _crash(status: int | None) -> CellError:
    if status is None:
        return CellError("The cell ended with its fork server.")
    if status == -signal.SIGSYS:
        return CellError("The cell was ended for a forbidden system call.", "violation")
    if status < 0:
        return CellError(f"The cell crashed: {signal.strsignal(-status)} (signal {-status}).")
    return CellError(f"The cell exited with status {status}.")
