"""A cell's side of the conversation with its host."""

import os
import select
import socket
from collections.abc import Callable, Mapping
from time import monotonic
from typing import Any, NoReturn

from skillcell_protocol import limits, wire
from skillcell_protocol.phases import FAILED, FATAL, OK, Conversation
from skillcell_worker.failure import Failed

Handlers = Mapping[str, Callable[..., object]]

_AWAKE_SECONDS = 0.0005
_BURST_OVER_MS = 30

_pack = wire.packer()
# A cell has one host, and a signal handler must be able to reach it.
_sock: Any = None
_conversation = Conversation("done")


def attach(sock: socket.socket) -> None:
    global _sock
    _sock = sock


def serve(sock: socket.socket, role: str, handlers: Handlers, idle: Callable[[], None] | None = None) -> None:
    """Answer requests until the host hangs up. `idle` runs after each, until the next is there."""
    global _conversation
    attach(sock)
    _conversation = Conversation(role)
    while (request := _receive(sock)) is not None:
        _send(sock, respond(_conversation, handlers, request))
        if idle:
            idle()


def respond(conversation: Conversation, handlers: Handlers, request: bytes | memoryview) -> bytes:
    sequence, name, arguments = wire.unpack_trusted(request)
    limit = conversation.ask(name).reply_bytes
    try:
        status, reply = OK, _packed(sequence, handlers[name](*arguments), limit)
    except Failed as failure:
        status, reply = (
            FAILED,
            _pack((sequence, FAILED, (failure.kind, failure.detail[: limits.DETAIL_LENGTH]))),
        )
    conversation.answer(sequence, status)
    return reply


def has_time(sock: socket.socket, warm: bool) -> bool:
    """Whether a spare should warm up. One that was made in a burst does once the burst has passed it by."""
    waiting = select.poll()
    waiting.register(sock, select.POLLIN)
    return not waiting.poll(0 if warm else _BURST_OVER_MS)


def stay_awake(sock: socket.socket, first: Callable[[], None]) -> Callable[[], None]:
    """An `idle` for after the first request. A call often follows sooner than a sleeping core would wake."""
    waiting = select.poll()
    waiting.register(sock, select.POLLIN)

    def idle() -> None:
        if _conversation.sequence == 1:
            first()
            until = monotonic() + _AWAKE_SECONDS
            while not waiting.poll(0) and monotonic() < until:
                os.sched_yield()

    return idle


class Stage:
    """A host of make-believe, for a spare to rehearse with. It must be made before the cell is sealed."""

    def __init__(self) -> None:
        self._host, self._cell = socket.socketpair(type=socket.SOCK_SEQPACKET)

    def rehearse(
        self, serve: Callable[[socket.socket], None], *requests: tuple[str, tuple[Any, ...]]
    ) -> None:
        """Have `serve` answer dummy requests, to take the page faults before the real host is waiting."""
        global _sock, _conversation
        for sequence, (name, arguments) in enumerate(requests, 1):
            _send(self._host, _pack((sequence, name, arguments)))
        self._host.send(b"")
        real = _sock, _conversation
        serve(self._cell)
        _sock, _conversation = real
        for _ in requests:
            self._host.recv(wire.FIRST_READ)

    def __enter__(self) -> "Stage":
        return self

    def __exit__(self, *_: object) -> None:
        self._host.close()
        self._cell.close()


def abort(kind: str, detail: str = "") -> NoReturn:
    """Tell the host why this cell is ending, and end it. `kind` is one of `phases.FATALITIES`."""
    try:
        _send(_sock, wire.packer()((_conversation.sequence or 1, FATAL, (kind, detail))))
    finally:
        os._exit(1)


def _packed(sequence: int, result: object, limit: int) -> bytes:
    global _pack
    try:
        reply: bytes = _pack((sequence, OK, result))
    except (TypeError, ValueError) as error:
        raise Failed("result", str(error)) from None
    if len(reply) > limits.MIB:
        _pack = wire.packer()  # A packer keeps its largest buffer.
        if len(reply) > limit:
            raise Failed("size")
    return reply


def _receive(sock: socket.socket) -> bytes | memoryview | None:
    data = sock.recv(wire.FIRST_READ)
    if len(data) < wire.HEADER:
        return None  # The host writes a header in one piece.
    size = int.from_bytes(data[: wire.HEADER])
    have = len(data) - wire.HEADER
    if have == size:
        return data[wire.HEADER :]
    frame = memoryview(bytearray(size))
    frame[:have] = data[wire.HEADER :]
    while have < size:
        if not (count := sock.recv_into(frame[have:], 0, socket.MSG_WAITALL)):
            return None
        have += count
    return frame


def _send(sock: socket.socket, reply: bytes) -> None:
    header = len(reply).to_bytes(wire.HEADER)
    if len(reply) < wire.FIRST_READ:
        sock.sendall(header + reply)
    else:
        sock.sendall(header)
        sock.sendall(reply)
