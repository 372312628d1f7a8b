"""What the server sends to: an HTTP receiver and a mail server, both on loopback."""

import email
import email.policy
import json
import threading
from contextlib import suppress
from dataclasses import dataclass
from email.message import Message
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from aiosmtpd.controller import Controller

from tests.support.programs import eventually, free_port


@dataclass
class Received:
    path: str
    headers: Message
    body: bytes

    @property
    def json(self):
        return json.loads(self.body)


class _Inbox:
    received: list

    def wait_for(self, count=1):
        """Everything received, once that is at least `count`."""
        eventually(lambda: len(self.received) >= count)
        return list(self.received)


class Receiver(_Inbox):
    """Records each POST. It gives the `answers` (a status, or a status and headers) in turn, and then 200.

    After `hang()` it records requests and answers none until `release()`.
    """

    def __init__(self, *answers, tls=None, port=0):
        self.received, self.answers = [], list(answers)
        self._may_answer = threading.Event()
        self.release()
        self._server = _Server(("127.0.0.1", port), _Handler)
        self._server.receiver = self
        if tls:
            self._server.socket = tls.wrap_socket(self._server.socket, server_side=True)
        self.port = self._server.server_address[1]
        self.address = f"127.0.0.1:{self.port}"
        self.url = f"http://{self.address}"

    def __enter__(self):
        threading.Thread(target=self._server.serve_forever, args=(0.01,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self.release()
        self._server.shutdown()
        self._server.server_close()

    def hang(self):
        self._may_answer.clear()

    def release(self):
        self._may_answer.set()

    def _answer(self, request):
        answer = self.answers.pop(0) if self.answers else 200
        self.received.append(request)
        self._may_answer.wait()
        return answer if isinstance(answer, tuple) else (answer, {})


class _Server(ThreadingHTTPServer):
    request_queue_size = 256


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def handle(self):
        with suppress(ConnectionError):
            super().handle()

    def do_POST(self):
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        status, headers = self.server.receiver._answer(Received(self.path, self.headers, body))
        self.send_response(status)
        for name, value in {"Content-Length": "0", **headers}.items():
            self.send_header(name, value)
        self.end_headers()

    do_GET = do_POST  # Where a followed redirect would arrive.

    def log_message(self, *_):
        pass


class MailServer(_Inbox):
    """Each mail also has `recipients`, from its envelope."""

    def __init__(self):
        self.received = []
        self.address = f"127.0.0.1:{(port := free_port())}"
        self._controller = Controller(self, "127.0.0.1", port, server_hostname="localhost", ready_timeout=30)

    def __enter__(self):
        self._controller.start()
        return self

    def __exit__(self, *_):
        self._controller.stop()

    def url(self, to):
        return f"mailto://{self.address}?from=askonce@example.com&to={to}"

    async def handle_DATA(self, server, session, envelope):
        mail = email.message_from_bytes(envelope.content, policy=email.policy.default)
        mail.recipients = envelope.rcpt_tos
        self.received.append(mail)
        return "250 OK"
