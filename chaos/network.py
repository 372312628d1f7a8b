"""What stands around the servers, all on loopback: nginx, a proxy that loses answers, a webhook receiver."""

import json
import random
import subprocess
import threading
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from standardwebhooks import Webhook, WebhookVerificationError

from tests.support.lossy_proxy import Fault, LossyProxy
from tests.support.programs import eventually, free_port, is_listening, require

# The short timeout sends a client's retry to another server while a frozen one still has its first try.
_BALANCER = """
upstream askonce {{ {servers} keepalive 32; }}
server {{
    listen 127.0.0.1:{port};
    location / {{
        proxy_pass http://askonce;
        proxy_http_version 1.1;
        proxy_set_header Connection "";
        proxy_read_timeout 2s;
    }}
}}
"""


@contextmanager
def nginx(folder, site, port):
    """Run nginx with this inside its `http` block, until it is left."""
    kinds = ("client_body", "proxy", "fastcgi", "uwsgi", "scgi")
    folders = " ".join(f"{kind}_temp_path {folder}/nginx-{kind};" for kind in kinds)
    settings = folder / "nginx.conf"
    settings.write_text(
        f"daemon off; master_process off; pid {folder}/nginx.pid; events {{}}\n"
        f"http {{ access_log off; {folders}\n{site}}}"
    )
    command = [require("nginx", "nginx-light"), "-c", settings, "-e", folder / "nginx.log"]
    with subprocess.Popen(command) as process:
        try:
            eventually(lambda: process.poll() is not None or is_listening(port))
            assert process.poll() is None, (folder / "nginx.log").read_text()
            yield
        finally:
            process.terminate()


@contextmanager
def balancer(folder, ports):
    port = free_port()
    servers = " ".join(f"server 127.0.0.1:{one} fail_timeout=1s;" for one in ports)
    with nginx(folder, _BALANCER.format(servers=servers, port=port), port):
        yield f"http://127.0.0.1:{port}"


def lossy_proxy(url, seed):
    """Half of the answers that pass through it are lost, cut short or replaced, after the commit."""
    luck = random.Random(seed)
    faults = [Fault.DROP_RESPONSE, Fault.CUT_RESPONSE, Fault.BAD_GATEWAY, None, None, None]
    return LossyProxy(url, choose=lambda request: luck.choice(faults))


@contextmanager
def receiver(history, secret):
    """Notes each webhook whose signature holds."""
    verifier = Webhook(secret)

    class Handler(BaseHTTPRequestHandler):
        protocol_version = "HTTP/1.1"

        def handle(self):
            with suppress(OSError):  # Its sender may be killed at any moment.
                super().handle()

        def log_message(self, *_):
            pass

        def do_POST(self):
            body = self.rfile.read(length := int(self.headers.get("Content-Length", 0)))
            if not body or len(body) < length:
                raise ConnectionError
            try:
                verifier.verify(body, dict(self.headers))
                history.webhooks.append((self.path, json.loads(body)))
            except WebhookVerificationError as error:
                history.surprises.append(f"a webhook's signature does not hold: {error}")
            self.send_response_only(204)
            self.end_headers()

    class Server(ThreadingHTTPServer):
        request_queue_size = 256
        block_on_close = False

    with Server(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}"
        finally:
            server.shutdown()
