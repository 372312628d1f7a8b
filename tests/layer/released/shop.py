"""A user's program, which runs under every release: it uses documented names and nothing else of ours.

    python shop.py LABEL RUNS

Each line of input is a JSON list of `Call`s, made at once; a line of output is what became of them. Each run
of a handler adds a line to the file RUNS, and its result holds LABEL, so both show who did the work.

The frozen records are of these very requests and arguments. Add others, but do not change them.
"""

import asyncio
import inspect
import json
import sqlite3
import sys
import threading
import uuid
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from contextvars import ContextVar
from dataclasses import dataclass
from datetime import date
from decimal import Decimal
from functools import cache

import flask
import httpx2
import psycopg
from pydantic import BaseModel
from starlette.applications import Starlette
from starlette.responses import JSONResponse
from starlette.routing import Route

from askonce import idempotency as layer

LABEL, RUNS = sys.argv[1:]
TERMS = {"lease": 1, "ttl": 7 * 24 * 3600}
LIMIT = 2000
ACCOUNT = uuid.UUID("7d444840-9dc0-41d1-b245-5ffdce74fad2")
REFUSALS = {
    layer.InProgressError: "in_progress",
    layer.KeyReusedError: "key_reused",
    layer.NotReplayableError: "not_replayable",
    layer.OutcomeUnknownError: "outcome_unknown",
}


@dataclass
class Call:
    store: str
    way: str
    key: str
    #: What the handler does if it runs. This is no part of the request.
    ending: str = "succeeds"
    cents: int = 500
    user: str = "zoe"


@dataclass
class Refund:
    id: uuid.UUID
    amount: Decimal
    receipt: str


class Order(BaseModel):
    cents: int
    tags: set[str]
    due: date


class Invoice(BaseModel):
    receipt: str
    issued: date
    lines: list[Decimal]


calling = ContextVar("calling")


def work():
    call, attempt = calling.get(), layer.current()
    run = {"by": LABEL, "store": call.store, "key": call.key, "user": call.user, "number": attempt.number}
    run |= {"downstream_key": str(attempt.downstream_key), "step_key": str(attempt.derive_key("email"))}
    with open(RUNS, "a") as runs:
        runs.write(json.dumps(run) + "\n")
    if call.ending == "hangs":
        threading.Event().wait()
    if call.ending == "fails after its effect":
        attempt.irreversible()
    if call.ending == "is abandoned":
        attempt.outcome_unknown()
    if call.ending in ("raises", "fails after its effect", "is abandoned"):
        raise RuntimeError("the printer is on fire")
    return f"{call.key} by {LABEL} ✓" + ("x" * LIMIT if call.ending == "returns too much" else "")


def status():
    return 402 if calling.get().ending == "refuses" else 201


def recorded(result):
    url = calling.get().store
    path = url.removeprefix("sqlite:///")
    with closing(psycopg.connect(url) if path == url else sqlite3.connect(path, timeout=30)) as connection:
        connection.execute("CREATE TEMPORARY TABLE orders (id INTEGER)")
        connection.execute("INSERT INTO orders VALUES (1)")
        layer.current().record(connection, result)
        connection.commit()
    return result


def asgi_app(store, routes):
    def order(request):
        response = JSONResponse({"receipt": work()}, status(), {"location": "/orders/7"})
        return recorded(response) if "transactional" in request.url.path else response

    app = Starlette(routes=[Route("/{path:path}", order, methods=["POST"])])
    options = {"scope": layer.by_header("x-user"), "routes": routes, "max_response_bytes": LIMIT}
    app.add_middleware(layer.IdempotencyMiddleware, store=store, **options, **TERMS)
    return app


def wsgi_app(store, routes):
    app = flask.Flask("shop")
    app.logger.disabled = True

    @app.post("/<path:path>")
    def order(path):
        response = flask.make_response({"receipt": work()}, status(), {"location": "/orders/7"})
        return recorded(response) if "transactional" in path else response

    options = {"namespace": "shop", "routes": routes, "max_response_bytes": LIMIT}
    app.wsgi_app = layer.WSGIIdempotencyMiddleware(
        app.wsgi_app,
        store=store,
        scope=lambda request: (ACCOUNT, 7, request.headers["x-user"]),
        **options,
        **TERMS,
    )
    return app


def over_http(call, asgi, wsgi):
    body, content_type = b'{"cents": %d}' % call.cents, "application/json"
    if "multipart" in call.way:  # Clients choose a new boundary for each attempt.
        boundary = uuid.uuid4().hex
        part = f'--{boundary}\r\nContent-Disposition: form-data; name="file"; filename="a.bin"\r\n\r\n'
        body = part.encode() + b"\x00\xff" + body + f"\r\n--{boundary}--\r\n".encode()
        content_type = f"multipart/form-data; boundary={boundary}"
    headers = {"x-user": call.user, "idempotency-key": call.key, "content-type": content_type}
    url = f"http://shop.test/{call.way.replace(' ', '/')}/caf%C3%A9?b=2&a=1+1"
    request = httpx2.Request("POST", url, headers=headers, content=body)
    if call.way.startswith("asgi"):
        response = asyncio.run(httpx2.AsyncClient(transport=httpx2.ASGITransport(asgi)).send(request))
    else:
        response = httpx2.Client(transport=httpx2.WSGITransport(wsgi)).send(request)
    replayed = response.headers.pop("idempotent-replayed", None) == "true"
    if not replayed and response.headers["content-type"] == "application/problem+json":
        return {"refused": response.json()["code"].removeprefix("idempotency_")}
    if not replayed and response.status_code >= 500:
        return {"error": response.text}
    return {"result": [response.status_code, dict(response.headers), response.text]}


def functions(store, sql):
    def once(name, **options):
        options = {"key": "key", "max_result_bytes": LIMIT} | options | TERMS
        if "wait" in inspect.signature(layer.idempotent).parameters:  # Or it would wait for a run that hangs.
            options = options | {"wait": 0}
        return layer.idempotent(store=store, name=f"shop.{name}", **options)

    @once("plain")
    def plain(key, cents, notes, currency="EUR"):
        return {"receipt": work(), "lines": [1, 2.5, None, True], "raw": b"\x00\xff"}

    @once("refund", key=["key", "line"], scope="user")
    async def refund(key: str, line: int, user: str, asked: Refund) -> Refund:
        return Refund(asked.id, asked.amount, work())

    @once("invoice")
    def invoice(key: str, order: Order) -> Invoice:
        return Invoice(receipt=work(), issued=date(2027, 1, 2), lines=[Decimal("1.50")])

    @once("typed")
    def typed(
        key: str, account: uuid.UUID, amount: Decimal, blob: bytes, tags: set[str]
    ) -> tuple[str, bytes]:
        return work(), blob

    @dataclass
    class Wallet:
        user: str

        @once("wallet", scope=lambda self, key, cents: self.user)
        def pay(self, key: str, cents: int) -> str:
            return work()

    @once("rerun", rerun_if_abandoned=True)
    def rerun(key: str, cents: int) -> str:
        return work()

    @once("transactional", transactional=sql)
    def transactional(key: str, cents: int) -> str:
        return recorded(work())

    tags = {"red", "green", "blue"}
    return {
        "plain": lambda c: plain(c.key, c.cents, {"b": [1, 2.5, None], "a": "é", "c": True}),
        "dataclass": lambda c: asyncio.run(refund(c.key, 3, c.user, Refund(ACCOUNT, Decimal(c.cents), ""))),
        "pydantic": lambda c: invoice(c.key, Order(cents=c.cents, tags=tags, due=date(2027, 2, 1))),
        "typed": lambda c: typed(c.key, ACCOUNT, Decimal(f"{c.cents}.10"), b"\x00\xff", tags),
        "method": lambda c: Wallet(c.user).pay(c.key, c.cents),
        "rerun": lambda c: rerun(c.key, c.cents),
        "transactional": lambda c: transactional(c.key, c.cents),
    }


@cache
def shop(store):
    sql = store.startswith(("sqlite", "postgresql"))
    routes = {"/{kind}/transactional/*": layer.transactional} if sql else {}
    return asgi_app(store, routes), wsgi_app(store, routes), functions(store, sql)


def outcome(call):
    calling.set(call)
    asgi, wsgi, by_way = shop(call.store)
    try:
        return {"result": repr(by_way[call.way](call))} if call.way in by_way else over_http(call, asgi, wsgi)
    except layer.ReplayedFailureError as error:
        return {"result": f"failed: {'the printer is on fire' in str(error)}"}
    except Exception as error:
        return {"refused": REFUSALS[type(error)]} if type(error) in REFUSALS else {"error": repr(error)}


with ThreadPoolExecutor(64) as pool:
    for line in sys.stdin:
        calls = [Call(**fields) for fields in json.loads(line)]
        for url in {call.store for call in calls}:
            shop(url)
        print(json.dumps(list(pool.map(outcome, calls))), flush=True)
