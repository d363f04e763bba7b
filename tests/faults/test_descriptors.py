"""A jailed function can send descriptors to the host, whose thread then has to close them."""

import socket
from concurrent.futures import ThreadPoolExecutor

import pytest

from skillcell import CellError, Grants
from support import approved

pytestmark = pytest.mark.slow

BODY = """
import os, socket, stat, struct, time

def stall(port: int):
    def is_socket(number):
        return os.path.exists(f"/proc/self/fd/{number}") and stat.S_ISSOCK(os.fstat(number).st_mode)

    host = socket.socket(fileno=os.dup(next(filter(is_socket, range(3, 64)))))
    full = socket.create_connection(("127.0.0.1", port))
    full.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 600))
    full.settimeout(0.2)
    try:
        while True:
            full.send(bytes(2**20))
    except TimeoutError:
        pass
    host.sendall((100_000).to_bytes(4))
    for _ in range(50):
        host.sendall(bytes(1000))
    socket.send_fds(host, [b"x"], [full.fileno()])
    full.close()
    time.sleep(600)
"""


def test_a_socket_that_lingers_does_not_hold_the_host_past_the_deadline(loader, package):
    with ThreadPoolExecutor() as threads, socket.create_server(("127.0.0.1", 0)) as deaf:
        port = deaf.getsockname()[1]
        source = package({"stall.py": BODY}) / "stall.py"
        skill = approved(loader, source, grants=Grants(network=[f"127.0.0.1:{port}"]))
        call = threads.submit(skill.call, "stall", {"port": port}, timeout=1.5)
        try:
            assert isinstance(call.exception(timeout=15), CellError)
        finally:
            loader.close()
