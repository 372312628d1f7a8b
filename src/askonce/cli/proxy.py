"""`askonce proxy`: the idempotency layer in front of any HTTP API."""

import json
import logging
import os
import re
from collections.abc import Callable
from contextlib import closing
from typing import Any

import click
import uvicorn
from starlette.types import ASGIApp

from askonce.cli.common import Duration, F
from askonce.cli.keys import DEFAULT_STORE
from askonce.idempotency import Event, IdempotencyMiddleware, RefusedError, by_header, key_from
from askonce.idempotency.http.markers import MARKERS, UNMARKED, Marker
from askonce.idempotency.http.settings import DEFAULT_MAX_REQUEST_BYTES
from askonce.idempotency.proxy import AskingScope, Proxy, Upstream
from askonce.idempotency.rules import DEFAULT_TTL_SECONDS
from askonce.idempotency.runs.settings import DEFAULT_MAX_RESULT_BYTES
from askonce.idempotency.stores import open_store, scheme_of
from askonce.protocol.durations import spell_duration

_HANDED_TO_WORKERS = "_ASKONCE_PROXY_SETTINGS"


class _List(click.Option):
    """Repeat the flag, or separate its values with commas, there or in the environment."""

    def value_from_envvar(self, ctx: click.Context) -> Any:
        value = self.resolve_envvar_value(ctx)
        return None if value is None else [value]

    def type_cast_value(self, ctx: click.Context, value: Any) -> Any:
        if isinstance(value, list | tuple):
            value = [item.strip() for text in value for item in re.split(r"[,\n]", text) if item.strip()]
        return super().type_cast_value(ctx, value)


def _option(name: str, text: str, **more: Any) -> Callable[[F], F]:
    more.setdefault("envvar", "ASKONCE_PROXY_" + name.upper().replace("-", "_"))
    return click.option(f"--{name}", help=text, show_default=True, show_envvar=True, **more)


def _list(name: str, text: str, metavar: str = "PATTERN", **more: Any) -> Callable[[F], F]:
    return _option(name, text, cls=_List, multiple=True, metavar=metavar, **more)


@click.command()
@_option("upstream", "The API to protect.", required=True, metavar="URL")
@_list("scope-header", "The headers that name the caller, such as x-api-key.", "NAME", required=True)
@_list("optional-scope-header", "Headers that also name the caller, when they are sent.", "NAME")
@_list("vary", "Headers that must be the same on a retry.", "NAME")
@_option("auth-url", "Ask this service who the caller is; the scope headers are its answer's.", metavar="URL")
@_option("store", "Where keys are kept.", default=DEFAULT_STORE, envvar="ASKONCE_STORE", metavar="URL")
@_option("host", "The address to listen on.", default="127.0.0.1")
@_option("port", "The port to listen on.", default=8643, type=click.IntRange(0, 65535))
@_option("workers", "The number of processes.", default=1, type=click.IntRange(1))
@_list("read-only", "Routes that need no key, such as '/v1/reports/*'.")
@_list("data-write", "Routes that need a key whatever their verb.")
@_list("key-optional", "Routes that run unprotected without a key.")
@_list("rerun-if-abandoned", "Routes that run again when their outcome is unknown.")
@_list("key-from", "Webhook routes, as '/hooks/github=header:X-GitHub-Delivery'.", "PATTERN=SOURCE")
@_list("ignore-query", "Parameters that may differ when a webhook is delivered again.", "NAME")
@_list("release-on", "Statuses that mean nothing was done.", "STATUS", type=click.IntRange(300, 599))
@_option("timeout", "How long the upstream may be silent.", default="60s", type=Duration())
@_option("lease", "How long until a dead proxy's keys count as abandoned.", default="30s", type=Duration())
@_option(
    "ttl", "How long a response is replayed.", default=spell_duration(DEFAULT_TTL_SECONDS), type=Duration()
)
@_option("namespace", "Keeps this API's keys apart from others in the store.", default="")
@_option("max-request-bytes", "The largest protected request.", default=DEFAULT_MAX_REQUEST_BYTES)
@_option("max-response-bytes", "The largest response that is replayed.", default=DEFAULT_MAX_RESULT_BYTES)
@_option("preserve-host", "Send the client's Host header, not the upstream's.", is_flag=True)
@_option("stripe-errors", "Give refusals the form that Stripe's libraries read.", is_flag=True)
@_option("log-outcomes", "Log a line for each protected request.", is_flag=True)
def proxy(**settings: Any) -> None:
    """Make every write to an API safe to retry, whatever the API is written in."""
    try:
        if settings["workers"] > 1 and scheme_of(settings["store"]) == "memory":
            raise ValueError("Workers cannot share memory://. Use SQLite, PostgreSQL or Redis.")
        if settings["timeout"] < 0.01:
            raise ValueError("--timeout is at least 0.01s.")
        _build(settings)
    except ValueError as error:
        raise click.UsageError(str(error)) from None
    try:
        with closing(open_store(settings["store"])) as store:
            store.apply([])
    except Exception as error:
        raise click.ClickException(f"Cannot use the store: {error}") from None
    scope_headers = {name.lower() for name in settings["scope_header"]}
    if scope_headers & {"authorization", "cookie"} and not settings["auth_url"]:
        click.echo(
            "Warning: a retry with a refreshed token counts as another caller's, and runs again. "
            "Unless these are fixed API keys, use --auth-url.",
            err=True,
        )
    os.environ[_HANDED_TO_WORKERS] = json.dumps(settings)
    click.echo(f"Protecting {settings['upstream']} at http://{settings['host']}:{settings['port']}", err=True)
    uvicorn.run(
        f"{__name__}:worker_app",
        factory=True,
        host=settings["host"],
        port=settings["port"],
        workers=settings["workers"],
        log_level="warning",
        access_log=False,
        lifespan="off",
        ws="none",
        # The upstream's own headers pass through, and the client's address is the socket's.
        date_header=False,
        server_header=False,
        proxy_headers=False,
    )


def worker_app() -> ASGIApp:
    logging.basicConfig(format="%(asctime)s %(levelname)s %(message)s", level=logging.INFO)
    return _build(json.loads(os.environ[_HANDED_TO_WORKERS]))


def _build(settings: dict[str, Any]) -> ASGIApp:
    def server(option: str) -> Upstream:
        try:
            return Upstream(settings[option], settings["timeout"])
        except ValueError as error:
            raise ValueError(f"--{option.replace('_', '-')}: {error}") from None

    patterns: dict[str, Marker] = {}
    for given in settings["key_from"]:
        pattern, equals, source = given.rpartition("=")
        if not equals:
            raise ValueError(f"--key-from: {given!r} is not like '/hooks/stripe=body:id'.")
        # Its sender has no scope header.
        patterns[pattern] = key_from(source, scope="webhook", ignore_query=settings["ignore_query"])
    for name, marker in MARKERS.items():
        for pattern in settings.get(name, ()):
            patterns[pattern] = patterns.get(pattern, UNMARKED) | marker
    caller = by_header(*settings["scope_header"], optional=settings["optional_scope_header"])
    return IdempotencyMiddleware(
        Proxy(server("upstream"), preserve_host=settings["preserve_host"]),
        store=settings["store"],
        scope=AskingScope(server("auth_url"), caller) if settings["auth_url"] else caller,
        vary=settings["vary"],
        release_on=settings["release_on"],
        shape_refusal=_as_stripe_would if settings["stripe_errors"] else None,
        secret=_secrets(),
        tune_gc=True,  # The process is the proxy's own.
        routes=patterns,
        lease=settings["lease"],
        ttl=settings["ttl"],
        namespace=settings["namespace"],
        max_request_bytes=settings["max_request_bytes"],
        max_response_bytes=settings["max_response_bytes"],
        on_outcome=_log_outcome if settings["log_outcomes"] else None,
    )


def _as_stripe_would(error: RefusedError) -> dict[str, object]:
    return {"error": {"type": "idempotency_error", "code": error.code, "message": str(error)}}


def _secrets() -> list[str]:
    """Only from the environment: anyone on the machine can read a command line."""
    return os.environ.get("ASKONCE_PROXY_SECRET", "").replace(",", " ").split()


def _log_outcome(event: Event) -> None:
    logging.getLogger("askonce.proxy").info(
        "%s %s id=%s %.0f ms", event.outcome, event.operation, event.id or "-", event.seconds * 1000
    )
