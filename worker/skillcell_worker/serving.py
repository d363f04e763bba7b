"""A cell's side of the conversation with its host."""

import os
import socket
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any, NoReturn

from skillcell_protocol import control, limits, wire
from skillcell_protocol.phases import FAILED, FATAL, OK, Exchange
from skillcell_worker.failure import Failed

Handlers = Mapping[str, Callable[..., object]]
Chore = Callable[[], object] | None

_pack = wire.packer()
# A cell has one host, and a signal handler must be able to reach it.
_sock: Any = None
_exchange = Exchange("done")


@contextmanager
def aside() -> Iterator[None]:
    """For an exchange that is not with the host."""
    global _sock, _exchange
    real = _sock, _exchange
    yield
    _sock, _exchange = real


def attach(sock: socket.socket) -> None:
    global _sock
    _sock = sock


def serve(
    sock: socket.socket, role: str, handlers: Handlers, idle: Chore = None, prefetch: Chore = None
) -> None:
    """Answer requests until the host hangs up.

    `idle` runs after each, until the next is there. `prefetch` runs on a nudge, if no request has followed.
    """
    global _exchange
    attach(sock)
    _exchange = Exchange(role)
    while (request := _receive(sock, prefetch)) is not None:
        send(sock, respond(_exchange, handlers, request))
        if idle:
            idle()


def respond(exchange: Exchange, handlers: Handlers, request: bytes | memoryview) -> bytes:
    sequence, name, arguments = wire.unpack_trusted(request)
    limit = exchange.ask(name).reply_bytes
    try:
        status, reply = OK, _packed(sequence, handlers[name](*arguments), limit)
    except Failed as failure:
        status, reply = (
            FAILED,
            _pack((sequence, FAILED, (failure.kind, failure.detail[: limits.DETAIL_LENGTH]))),
        )
    exchange.answer(sequence, status)
    return reply


def abort(kind: str, detail: str = "") -> NoReturn:
    """Tell the host why this cell is ending, and end it. `kind` is one of `phases.FATALITIES`."""
    try:
        send(_sock, wire.packer()((_exchange.sequence or 1, FATAL, (kind, detail))))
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


def _receive(sock: socket.socket, prefetch: Chore) -> bytes | memoryview | None:
    data = sock.recv(wire.FIRST_READ)
    while data and data[0] == control.NUDGE[0]:
        if prefetch and len(data) == 1:
            prefetch()
        data = data[1:] or sock.recv(wire.FIRST_READ)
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


def send(sock: socket.socket, reply: bytes) -> None:
    header = len(reply).to_bytes(wire.HEADER)
    if len(reply) < wire.FIRST_READ:
        sock.sendall(header + reply)
    else:
        sock.sendall(header)
        sock.sendall(reply)
