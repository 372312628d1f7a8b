"""What the server sends to: an HTTP receiver and a mail server, both on loopback."""

import email
import email.policy
import json
import ssl
import subprocess
import threading
from contextlib import suppress
from dataclasses import dataclass
from email.message import Message
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from aiosmtpd.controller import Controller
from aiosmtpd.smtp import AuthResult

from tests.support.programs import eventually, free_port, require


def self_signed(pem):
    """A server's TLS context for `localhost`. Whoever trusts the file `pem` trusts it."""
    make = "req -x509 -newkey ed25519 -nodes -subj /CN=localhost -addext subjectAltName=DNS:localhost"
    command = [require("openssl", "openssl"), *make.split(), "-keyout", pem, "-out", pem]
    subprocess.run(command, check=True, capture_output=True)
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(pem)
    return tls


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
    """Records each POST. It gives the `answers` in turn, and then 200.

    An answer is a status, `(status, headers)` or `(status, headers, body)`.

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
        answer = answer if isinstance(answer, tuple) else (answer, {})
        return answer if len(answer) == 3 else (*answer, b"")


class _Server(ThreadingHTTPServer):
    request_queue_size = 256


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def handle(self):
        with suppress(ConnectionError):
            super().handle()

    def do_POST(self):
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        status, headers, reply = self.server.receiver._answer(Received(self.path, self.headers, body))
        self.send_response(status)
        for name, value in {"Content-Length": len(reply), **headers}.items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(reply)

    do_GET = do_POST  # Where a followed redirect would arrive.

    def log_message(self, *_):
        pass


class MailServer(_Inbox):
    """Each mail also has `sender` and `recipients`, from its envelope. There is no mailbox named `gone`.

    With `starttls` it is like a provider's: it takes mail only over TLS, and after `LOGIN`.
    """

    LOGIN = ("askonce@example.com", "p@ss/w:rd +%41#?&")

    def __init__(self, starttls=None, tls=None):
        self.received, self.port = [], free_port()
        self.address = f"127.0.0.1:{self.port}"
        guards = {"require_starttls": True, "auth_required": True, "authenticator": self._check_login}
        self._controller = Controller(
            *(self, "127.0.0.1", self.port),
            server_hostname="localhost",
            ready_timeout=30,
            ssl_context=tls,
            **({"tls_context": starttls, **guards} if starttls else {}),
        )

    def _check_login(self, server, session, envelope, mechanism, given):
        return AuthResult(
            success=(given.login.decode(), given.password.decode()) == self.LOGIN, handled=False
        )

    def __enter__(self):
        self._controller.start()
        return self

    def __exit__(self, *_):
        self._controller.stop()

    def url(self, to):
        return f"mailto://{self.address}?from=askonce@example.com&to={to}"

    async def handle_RCPT(self, server, session, envelope, address, options):
        if address.startswith("gone@"):
            return "550 No such user"
        envelope.rcpt_tos.append(address)
        return "250 OK"

    async def handle_DATA(self, server, session, envelope):
        mail = email.message_from_bytes(envelope.content, policy=email.policy.default)
        mail.sender, mail.recipients = envelope.mail_from, envelope.rcpt_tos
        self.received.append(mail)
        return "250 OK"
