import json
import socket
import time
from contextlib import contextmanager, nullcontext, suppress
from unittest.mock import AsyncMock, patch

from prometheus_client.parser import text_string_to_metric_families

from askonce.cli import main
from askonce.server.embedded import EmbeddedServer
from askonce.server.outbox import courier as outbox
from tests.support.cli import cli_runner
from tests.support.server import http

METRICS_TOKEN = "a-token-for-metrics-only"
SETTINGS = {"ASKONCE_PUBLIC_URL": "https://ask.example.com", "ASKONCE_CALLBACK_ALLOW": "127.0.0.1"}


@contextmanager
def opened(folder, variables, at_ms=None, *, sends=False):
    """A server whose clock starts at `at_ms`. Unless it `sends`, its deliveries stay where they are."""
    server = EmbeddedServer(folder, SETTINGS | variables)
    if at_ms:
        server.advance_clock(at_ms / 1000 - time.time(), run_timers=False)
    with nullcontext() if sends else patch.object(outbox, "run", AsyncMock()), server:
        yield server


def admin(*arguments, **variables):
    """Run `askonce admin` in this process, with these settings and no others."""
    unset = dict.fromkeys(["ASKONCE_DATABASE_URL", "ASKONCE_SECRET_KEY"])
    environ = unset | {name: str(value) for name, value in variables.items()}
    return cli_runner().invoke(main, ["admin", *map(str, arguments)], env=environ, catch_exceptions=False)


def succeeds(result):
    assert result.exit_code == 0, result.output
    return result


def scrape(url):
    response = http().get(
        f"{url}/metrics", headers={"Authorization": f"Bearer {METRICS_TOKEN}", "Connection": "close"}
    )
    assert response.status_code == 200, response.text
    return [sample for family in text_string_to_metric_families(response.text) for sample in family.samples]


def metric(url, name, **labels):
    samples = [sample for sample in scrape(url) if sample.name == f"askonce_{name}"]
    return sum(sample.value for sample in samples if labels.items() <= sample.labels.items())


def log_entries(server):
    lines = server.log.read_text().splitlines(keepends=True)
    return [json.loads(line) for line in lines if line.startswith("{") and line.endswith("\n")]


def send(port, data=b""):
    """Open a connection and send these bytes, or as many as the server takes."""
    connection = socket.create_connection(("127.0.0.1", port), timeout=60)
    with suppress(ConnectionError):
        connection.sendall(data)
    return connection


def head(method, path, caller, *headers):
    lines = [
        f"{method} {path} HTTP/1.1",
        "Host: localhost",
        f"Authorization: Bearer {caller.secret}",
        *headers,
    ]
    return "\r\n".join([*lines, "", ""]).encode()


def poll(port, caller, action):
    """Start a long poll, without waiting for its answer."""
    path = f"/v1/source/actions/{action['id']}?wait_seconds=30"
    return send(port, head("GET", path, caller, "Connection: close"))


def rest_of(connection):
    """What arrives until the server closes the connection."""
    received = b""
    with connection, suppress(ConnectionError):
        while part := connection.recv(65536):
            received += part
    return received
