"""A loopback HTTP/1.1 proxy that loses what it is told to, as networks and load balancers do.

    with LossyProxy(server_url) as proxy:
        proxy.inject(Fault.DROP_RESPONSE, "POST", r"/outcome$", times=2)
        ...  # talk to proxy.url; proxy.seen lists the requests

For a random mix, pass `choose`: a function from a `Seen` request to a `Fault` or None.
"""

import re
import socket
import threading
from contextlib import closing, suppress
from dataclasses import dataclass
from email.message import Message
from enum import Enum, auto
from http.client import HTTPConnection, HTTPException
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import urlsplit

_HOP_BY_HOP = {"connection", "content-length", "keep-alive", "transfer-encoding"}


class Fault(Enum):
    DROP_REQUEST = auto()  # The upstream never hears of it.
    # With the rest, the upstream has answered, so it has committed.
    DROP_RESPONSE = auto()
    CUT_RESPONSE = auto()  # The head and half of the body arrive.
    BAD_GATEWAY = auto()  # An HTML 502 arrives instead.


@dataclass
class Seen:
    method: str
    path: str
    headers: Message
    body: bytes
    fault: Fault | None = None
    status: int | None = None  # The upstream's, once it has answered.


class LossyProxy:
    def __init__(self, upstream, choose=lambda request: None):
        self.upstream = upstream
        self.choose = choose
        #: From a request and the upstream's status and body, to the status and body to answer with.
        self.rewrite = lambda request, status, body: (status, body)
        self.seen = []
        self._injected = []
        self._lock = threading.Lock()
        self._server = _Server(("127.0.0.1", 0), _Relay)
        self._server.proxy = self
        self.url = f"http://127.0.0.1:{self._server.server_port}"

    def inject(self, fault, method=".*", path="", *, times=1):
        """Spoil the next `times` requests that match the two patterns. `math.inf` means until `heal`."""
        with self._lock:
            self._injected.append({"fault": fault, "method": method, "path": path, "left": times})

    def heal(self):
        with self._lock:
            self._injected.clear()

    def requests(self, method=".*", path=""):
        return [request for request in self.seen if _matches(request, method, path)]

    def _admit(self, request):
        with self._lock:
            for rule in self._injected:
                if rule["left"] > 0 and _matches(request, rule["method"], rule["path"]):
                    rule["left"] -= 1
                    request.fault = rule["fault"]
                    break
            else:
                request.fault = self.choose(request)
            self.seen.append(request)

    def __enter__(self):
        threading.Thread(target=self._server.serve_forever, args=(0.02,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self._server.shutdown()
        self._server.server_close()


def _matches(request, method, path):
    return re.fullmatch(method, request.method) and re.search(path, request.path)


class _Server(ThreadingHTTPServer):
    request_queue_size = 256
    block_on_close = False


class _Relay(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def handle(self):
        with suppress(OSError):  # A client may be killed at any moment.
            super().handle()

    def relay(self):
        request = Seen(self.command, self.path, self.headers, self._body())
        self.server.proxy._admit(request)
        if request.fault is Fault.DROP_REQUEST:
            return self._hang_up()
        try:
            request.status, headers, body = self._ask_upstream(request)
        except (OSError, HTTPException):
            return self._hang_up()
        if request.fault is Fault.DROP_RESPONSE:
            return self._hang_up()
        if request.fault is Fault.BAD_GATEWAY:
            return self._answer(502, [("Content-Type", "text/html")], b"<h1>502 Bad Gateway</h1>")
        status, body = self.server.proxy.rewrite(request, request.status, body)
        return self._answer(status, headers, body, cut=request.fault is Fault.CUT_RESPONSE)

    do_GET = do_POST = do_PUT = do_PATCH = do_DELETE = relay

    def _body(self):
        if self.headers["Transfer-Encoding"] != "chunked":
            return self.rfile.read(int(self.headers["Content-Length"] or 0))
        chunks = []
        while size := int(self.rfile.readline(), 16):
            chunks.append(self.rfile.read(size + 2)[:-2])
        self.rfile.readline()
        return b"".join(chunks)

    def _ask_upstream(self, request):
        with closing(HTTPConnection(urlsplit(self.server.proxy.upstream).netloc, timeout=120)) as upstream:
            upstream.request(request.method, request.path, request.body, dict(_end_to_end(request.headers)))
            response = upstream.getresponse()
            return response.status, _end_to_end(response.headers), response.read()

    def _answer(self, status, headers, body, *, cut=False):
        self.send_response_only(status)
        for name, value in [*headers, ("Content-Length", str(len(body)))]:
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(body[: len(body) // 2] if cut else body)
        if cut:
            self._hang_up()

    def _hang_up(self):
        self.close_connection = True
        self.connection.shutdown(socket.SHUT_RDWR)


def _end_to_end(headers):
    return [(name, value) for name, value in headers.items() if name.lower() not in _HOP_BY_HOP]
