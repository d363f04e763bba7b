"""A web server on loopback whose pages the test sets."""

import contextlib
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


class Site:
    """A page is bytes, `(status, headers, body)`, or a function that is given the handler."""

    def __init__(self):
        self.pages = {}
        self.requests = []
        self.url = ""


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        self.server.site.requests.append(self.path)
        page = self.server.site.pages.get(self.path, (404, {}, b""))
        with contextlib.suppress(OSError):
            if callable(page):
                page(self)
                return
            status, headers, body = (200, {}, page) if isinstance(page, bytes) else page
            self.send_response(status)
            for name, value in ({"Content-Length": len(body)} | headers).items():
                self.send_header(name, str(value))
            self.end_headers()
            if self.command == "GET":
                self.wfile.write(body)

    do_HEAD = do_GET

    def log_message(self, *_):
        pass


@contextlib.contextmanager
def serving(site, tls=None):
    with ThreadingHTTPServer(("127.0.0.1", 0), _Handler) as server:
        server.site = site
        if tls:
            server.socket = tls.wrap_socket(server.socket, server_side=True)
        site.url = f"{'https' if tls else 'http'}://127.0.0.1:{server.server_port}"
        thread = threading.Thread(target=server.serve_forever, args=(0.01,))
        thread.start()
        try:
            yield site
        finally:
            server.shutdown()
            thread.join()
