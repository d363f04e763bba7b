"""`connect`, `bind` and `listen`. Unix sockets live in the scratch folder, and reach only each other."""

import errno
import os
import socket
import sys

from skillcell_protocol import limits
from skillcell_protocol.messages.jail import Job
from skillcell_worker.jail import kernel, system
from skillcell_worker.jail.attempts import Attempts
from skillcell_worker.jail.notices import Notice
from skillcell_worker.jail.proxy import Proxy

_ADDRESS_BYTES = 128


class Sockets:
    def __init__(self, job: Job, attempts: Attempts) -> None:
        self._attempts = attempts
        self._proxy = Proxy(job.network, attempts, job.trace)
        self._files: dict[str, int] = {}
        """Each bound socket's file, under the name that the body gave and the one that it reads back."""
        self._listening: set[int] = set()

    def answer(self, notice: Notice) -> None:
        if notice.call == "socket":
            raise self._refusal("udp")
        if notice.call == "listen":
            if os.stat(notice.route("", notice.integer(0))).st_ino not in self._listening:
                raise self._refusal("listen")
            notice.succeed()
            return
        address = notice.memory(1, min(max(notice.integer(2), 0), _ADDRESS_BYTES))
        if int.from_bytes(address[:2], sys.byteorder) == socket.AF_UNIX:
            name = os.fsdecode(address[2:].partition(b"\0")[0])
            (self._bind if notice.call == "bind" else self._connect)(notice, name)
        elif notice.call == "connect":
            self._proxy.connect(notice, address)
        elif any(address[2:4]):
            raise self._refusal("bind")
        else:
            notice.fail(errno.EACCES)  # urllib3 binds port 0 on import, to see whether IPv6 works.

    def _bind(self, notice: Notice, name: str) -> None:
        if not name or len(self._listening) >= limits.CONNECTIONS:
            raise self._refusal("unix-socket")
        # This stays open: its number makes the socket's own name unique.
        folder = os.open(notice.route(os.path.dirname(name)), os.O_PATH | os.O_DIRECTORY)
        try:
            if not system.within_any(os.readlink(kernel.handle(folder)), [self._attempts.scratch]):
                raise self._refusal("unix-socket")
            path = f"{kernel.handle(folder)}/{os.path.basename(name)}"
            with socket.socket(socket.AF_UNIX) as sock:
                sock.bind(path)
                sock.listen()
                file = os.open(path, os.O_PATH | os.O_NOFOLLOW)
                self._listening.add(os.fstat(sock.fileno()).st_ino)
                self._files[path] = self._files[notice.absolute(name)] = file
                notice.replace(notice.integer(0), sock.fileno())
        except OSError:
            os.close(folder)
            raise
        notice.succeed()

    def _connect(self, notice: Notice, name: str) -> None:
        file = self._files.get(notice.absolute(name)) if name else None
        if file is None:
            if "/nscd/" in name or name.startswith(self._attempts.scratch):  # The C library tries nscd.
                raise OSError(errno.ENOENT, "")
            raise self._refusal("unix-socket")
        # A link put in the file's place is not followed: the handle leads to the link itself.
        with socket.socket(socket.AF_UNIX, socket.SOCK_STREAM | socket.SOCK_NONBLOCK) as sock:
            sock.connect(kernel.handle(file))
            notice.replace(notice.integer(0), sock.fileno())
        notice.succeed()

    def _refusal(self, what: str) -> OSError:
        self._attempts.note("violation", what)
        return OSError(errno.EACCES, "")
