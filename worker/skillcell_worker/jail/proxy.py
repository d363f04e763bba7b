"""A body's only way to the network. Its `connect` never runs: it is handed a socket to this proxy.

A client may ask for a tunnel by name, as `https_proxy` tells it to. One that does not is given a
stand-in address for the name, and the name is resolved here when it connects to that.
"""

import encodings.idna  # noqa: F401  `getaddrinfo` needs it, and it should not be loaded in a thread.
import errno
import os
import re
import socket
import struct
import threading
from collections.abc import Callable, Iterable
from contextlib import suppress

from skillcell_protocol import limits
from skillcell_worker.jail.attempts import Attempts
from skillcell_worker.jail.endpoints import Endpoints, literal, spelled
from skillcell_worker.jail.notices import Notice

_TUNNELS = ("198.18.0.1", 3128)
# The C library asks here when it cannot read resolv.conf, and `use-vc` makes it ask over TCP.
_RESOLVER = ("127.0.0.1", 53)
VARIABLES = {
    **dict.fromkeys(("https_proxy", "HTTPS_PROXY"), "http://{}:{}".format(*_TUNNELS)),
    "RES_OPTIONS": "use-vc",
    "LOCALDOMAIN": "",
}

_HOST = r"[a-z0-9_][a-z0-9_.-]{0,252}"
_REQUEST = rf"connect (?:({_HOST})|\[([0-9a-f:.]+)\]):([0-9]{{1,5}}) http/1\.[01]\r?\n"
_HEAD_BYTES = 16 * limits.KIB
_CONNECT_SECONDS = 10
_MOST_NAMES = 2**16 - 1


class Proxy:
    def __init__(self, grants: Iterable[str], attempts: Attempts, trace: bool) -> None:
        self._endpoints = Endpoints(grants)
        self._attempts = attempts
        self._trace = trace
        self._room = threading.Semaphore(limits.CONNECTIONS)
        self._mutex = threading.Lock()
        self._stand_ins: dict[str, str] = {}
        self._names: dict[str, str] = {}

    def connect(self, notice: Notice, address: bytes) -> None:
        """`address` is our own copy of the `sockaddr`."""
        family = int.from_bytes(address[:2], "little")
        packed = {socket.AF_INET: address[4:8], socket.AF_INET6: address[8:24]}.get(
            socket.AddressFamily(family)
        )
        if packed is None:
            raise OSError(errno.EAFNOSUPPORT, "")
        host = str(literal(socket.inet_ntop(family, packed)))
        if not self._room.acquire(blocking=False):
            raise OSError(errno.EMFILE, "")
        threading.Thread(
            target=self._serve, args=(notice, host, int.from_bytes(address[2:4])), daemon=True
        ).start()

    def _serve(self, notice: Notice, host: str, port: int) -> None:
        services: dict[tuple[str, int], Callable[[socket.socket], None]]
        services = {_TUNNELS: self._tunnel, _RESOLVER: self._resolve}
        try:
            if service := services.get((host, port)):
                with _hand_over(notice) as client:
                    service(client)
            else:
                with self._dial(self._names.get(host, host), port) as server, _hand_over(notice) as client:
                    _relay(client, server)
        except OSError as error:
            notice.fail(error.errno)
        finally:
            self._room.release()

    def _dial(self, host: str, port: int) -> socket.socket:
        if not self._endpoints.names(host, port):
            self._attempts.note("network", spelled(host, port))
            raise OSError(errno.EACCES, "")
        try:
            found = socket.getaddrinfo(host, port, type=socket.SOCK_STREAM)
        except (OSError, UnicodeError):
            raise OSError(errno.EHOSTUNREACH, "") from None
        # The address that was checked is the one that is used: the name is not resolved again.
        admitted = [each for each in found if self._endpoints.admits(host, port, str(each[4][0]))]
        if not admitted:
            self._attempts.note("network", spelled(str(found[0][4][0]), port))
        failure = errno.EACCES
        for family, _, _, _, address in admitted:
            try:
                return _connected(family, address)
            except OSError as error:
                failure = error.errno or errno.ETIMEDOUT
        raise OSError(failure, "")

    def _tunnel(self, client: socket.socket) -> None:
        head = b""
        while b"\r\n\r\n" not in head:
            if len(head) > _HEAD_BYTES or not (more := client.recv(_HEAD_BYTES)):
                return
            head += more
        request = re.match(_REQUEST, head.decode("latin-1").lower())
        if not request or int(request[3]) > 65535:
            client.sendall(b"HTTP/1.1 400 Only CONNECT is served\r\nContent-Length: 0\r\n\r\n")
            return
        try:
            server = self._dial((request[1] or request[2]).rstrip("."), int(request[3]))
        except OSError as error:
            status = (
                "403 No network grant"
                if error.errno == errno.EACCES
                else f"502 {os.strerror(error.errno or 0)}"
            )
            client.sendall(f"HTTP/1.1 {status}\r\nContent-Length: 0\r\n\r\n".encode())
            return
        with server:
            client.sendall(b"HTTP/1.1 200 Connection established\r\n\r\n")
            server.sendall(head.partition(b"\r\n\r\n")[2])
            _relay(client, server)

    def _resolve(self, client: socket.socket) -> None:
        """Answer DNS over TCP. No question leaves this process."""
        with client.makefile("rb") as questions, suppress(IndexError):
            while size := int.from_bytes(questions.read(2)):
                answer = self._answer(questions.read(size))
                client.sendall(len(answer).to_bytes(2) + answer)

    def _answer(self, query: bytes) -> bytes:
        labels, end = [], 12
        while length := query[end]:
            labels.append(query[end + 1 : end + 1 + length].decode("latin-1").lower())
            end += 1 + length
            if end > 12 + 255:
                raise IndexError
        address = self._stand_in(".".join(labels))
        record = b""
        if address and query[end + 1 : end + 3] == b"\0\1":
            record = struct.pack("!HHHIH", 0xC00C, 1, 1, 60, 4) + socket.inet_aton(address)
        header = struct.pack("!HHHHH", 0x8180 if address else 0x8183, 1, bool(record), 0, 0)
        return query[:2] + header + query[12 : end + 5] + record

    def _stand_in(self, name: str) -> str | None:
        if not re.fullmatch(_HOST, name) or name.endswith(".arpa"):
            return None
        # A trial answers for any name, to learn the port too.
        if not (self._trace or self._endpoints.names(name, None)):
            if name != socket.gethostname().lower():
                self._attempts.note("network", spelled(name, "*"))
            return None
        with self._mutex:
            if name not in self._stand_ins and len(self._names) < _MOST_NAMES:
                address = self._stand_ins[name] = "198.19.{}.{}".format(*divmod(len(self._names) + 1, 256))
                self._names[address] = name
            return self._stand_ins.get(name)


def _connected(family: int, address: tuple[object, ...]) -> socket.socket:
    sock = socket.socket(family)
    try:
        sock.settimeout(_CONNECT_SECONDS)
        sock.connect(address)
        sock.settimeout(None)
        sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    except OSError:
        sock.close()
        raise
    return sock


def _hand_over(notice: Notice) -> socket.socket:
    """Complete a `connect` with one end of a TCP pair, since clients set TCP options. Returns the other."""
    with (
        socket.create_server(("127.0.0.1", 0)) as door,
        _connected(socket.AF_INET, door.getsockname()) as theirs,
    ):
        while (accepted := door.accept())[1] != theirs.getsockname():
            accepted[0].close()  # Another local process found the port first.
        notice.replace(notice.integer(0), theirs.fileno())
    notice.succeed()
    accepted[0].setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return accepted[0]


def _relay(client: socket.socket, server: socket.socket) -> None:
    back = threading.Thread(target=_copy, args=(server, client), daemon=True)
    back.start()
    _copy(client, server)
    back.join()


def _copy(source: socket.socket, sink: socket.socket) -> None:
    how = socket.SHUT_RDWR
    with suppress(OSError):
        while data := source.recv(64 * limits.KIB):
            sink.sendall(data)
        how = socket.SHUT_WR
    with suppress(OSError):
        sink.shutdown(how)
