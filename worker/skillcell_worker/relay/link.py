"""JSON-RPC with a server, one message to a line. The host keeps the deadline."""

import json
import select
import socket
from typing import Any

from skillcell_protocol import limits
from skillcell_protocol.messages.servers import Fault

_METHOD_NOT_FOUND = -32601
_READ = 256 * limits.KIB
_encode = json.JSONEncoder(allow_nan=False, separators=(",", ":")).encode


class Broken(Exception):
    """The server is of no more use."""

    def __init__(self, fault: Fault, detail: str = "") -> None:
        self.fault = fault
        self.detail = detail


class Refusal(Exception):
    """The server answered with an error."""

    def __init__(self, error: object) -> None:
        fields = error if isinstance(error, dict) else {}
        self.code = fields.get("code")
        self.message = str(fields.get("message", ""))


class Link:
    def __init__(self, sock: socket.socket) -> None:
        """`sock` does not block, so a server that writes without reading cannot hold up both sides."""
        self._sock = sock
        self._events = select.poll()
        self._line = bytearray()
        self._unsent = bytearray()
        self._number = 0
        self._reply: dict[str, Any] | None = None
        self.list_changed = False
        self.renew()

    def renew(self) -> None:
        """Start the allowance for one request of the host's."""
        self._bytes, self._messages = limits.SERVER_TRAFFIC_BYTES, limits.SERVER_MESSAGES

    def send(self, **message: object) -> None:
        """It leaves with the next request. Raises TypeError or ValueError for what is not JSON."""
        self._unsent += _encode({"jsonrpc": "2.0", **message}).encode() + b"\n"

    def request(self, method: str, params: dict[str, Any]) -> dict[str, Any]:
        self.send(id=self._number + 1, method=method, params=params)
        self._number += 1
        self._reply = None
        while self._reply is None:
            self._write()
            if not self._read():
                self._events.register(self._sock, select.POLLIN | (select.POLLOUT if self._unsent else 0))
                self._events.poll()
        reply: dict[str, Any] = self._reply
        self._reply = None
        if reply.get("error") is not None:
            raise Refusal(reply["error"])
        if not isinstance(result := reply.get("result"), dict):
            raise Broken("protocol")
        return result

    def catch_up(self) -> None:
        """Take in what the server wrote while no request was open."""
        while self._read():
            pass

    def _write(self) -> None:
        try:
            if self._unsent:
                del self._unsent[: self._sock.send(self._unsent, socket.MSG_NOSIGNAL)]
        except BlockingIOError:
            pass
        except ConnectionError:
            self._unsent.clear()  # Reading finds the end.

    def _read(self) -> bool:
        try:
            data = self._sock.recv(_READ)
        except BlockingIOError:
            return False
        except ConnectionError:
            data = b""
        if not data:
            raise Broken("ended")
        self._bytes -= len(data)
        self._messages -= data.count(b"\n")
        end, *starts = data.split(b"\n")
        self._line += end
        if min(self._bytes, self._messages) < 0 or len(self._line) > limits.REPLY_BYTES:
            raise Broken("flood")
        for start in starts:
            line, self._line = self._line, bytearray(start)
            self._take(line)
        return True

    def _take(self, line: bytearray) -> None:
        try:
            parsed = json.loads(line.decode(errors="replace"))
        except ValueError:
            return  # Many servers print a banner or a log here.
        except RecursionError:
            raise Broken("protocol") from None
        for message in parsed if isinstance(parsed, list) else [parsed]:
            if isinstance(message, dict):
                self._dispatch(message)

    def _dispatch(self, message: dict[str, Any]) -> None:
        method, number = message.get("method"), message.get("id")
        if method is None:
            if number == self._number and self._reply is None:
                self._reply = message
        elif method == "notifications/tools/list_changed":
            self.list_changed = True
        elif isinstance(number, int | str):
            # Sampling, elicitation and roots end here, and no word of them goes further.
            refusal = {"error": {"code": _METHOD_NOT_FOUND, "message": "Method not found"}}
            self.send(id=number, **({"result": {}} if method == "ping" else refusal))
            if len(self._unsent) > limits.SERVER_TRAFFIC_BYTES:
                raise Broken("flood")
