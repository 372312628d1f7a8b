"""`askonce doctor`: whether this machine can ask, and if not, why."""

from ipaddress import ip_address
from typing import Literal
from urllib.parse import urlsplit

import click
from msgspec import Struct

from askonce.cli.common import ClientCommand, one_line, output
from askonce.client.clients import Client
from askonce.client.errors import AskonceError
from askonce.client.retry import Retry

_COLOURS = {"ok": "green", "warning": "yellow", "failed": "red"}


class Check(Struct):
    name: str
    status: Literal["ok", "warning", "failed"]
    detail: str


@click.command(cls=ClientCommand)
@click.pass_obj
def doctor(configured: Client, /) -> None:
    """Check the server's address, the server and the key. Changes nothing."""
    with Client(configured.url, timeout=5, retry=Retry(attempts=1)) as client:
        checks = [_address(client.url), _server(client)]
        if checks[-1].status != "failed":
            checks.append(_key(client))
    ok = all(check.status != "failed" for check in checks)
    output({"ok": ok, "checks": checks}, lambda: "\n".join(map(_line, checks)))
    raise click.exceptions.Exit(0 if ok else 1)


def _address(url: str) -> Check:
    host = urlsplit(url).hostname or ""
    try:
        is_local = host == "localhost" or ip_address(host).is_loopback
    except ValueError:
        is_local = False
    if is_local or url.lower().startswith("https:"):
        return Check("address", "ok", url)
    return Check("address", "warning", f"{url} is not HTTPS, so the key crosses the network in the clear.")


def _server(client: Client) -> Check:
    try:
        health = client.health()
    except AskonceError as error:
        return Check("server", "failed", f"{error} Check ASKONCE_URL, and that `askonce serve` is running.")
    status: Literal["ok", "failed"] = "ok" if health.status == "ok" else "failed"
    return Check("server", status, f"askonce {health.version}, database: {health.database}")


def _key(client: Client) -> Check:
    try:
        who = client.whoami()
    except AskonceError as error:
        return Check("key", "failed", str(error))
    if who.type == "user":
        return Check("key", "ok", f"the token of {who.name}: it can decide, but not ask")
    if who.environment == "test":
        return Check("key", "warning", f"the test key of {who.name}: nobody is notified, and gates refuse it")
    return Check("key", "ok", f"the {who.environment or who.type} key of {who.name}")


def _line(check: Check) -> str:
    status = click.style(check.status.ljust(8), fg=_COLOURS[check.status])
    return f"{status}{check.name:8}{one_line(check.detail)}"
