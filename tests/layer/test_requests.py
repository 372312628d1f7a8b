"""Which requests are the same one, whose they are, and who can read what was stored for them."""

import itertools
import threading
from contextlib import closing
from wsgiref.simple_server import WSGIRequestHandler, make_server

import flask
import pytest
import stripe
from fastapi import FastAPI, Header, HTTPException, Request
from msgspec.structs import astuple
from starlette.testclient import TestClient

from askonce.idempotency import (
    IdempotencyMiddleware,
    WSGIIdempotencyMiddleware,
    by_header,
    close_stores,
    from_dependency,
    key_from,
    key_optional,
)
from askonce.idempotency.fastapi import scoped_by
from askonce.idempotency.stores import Read, open_store
from tests.layer.rig import SHARED_STORES

LAYER = {"store": "memory://", "scope": by_header("x-user")}
KEYED = {"x-user": "a", "idempotency-key": "k"}


def in_fastapi(handler, **options):
    app = FastAPI()
    app.post("/{path:path}")(handler)
    app.add_middleware(IdempotencyMiddleware, **LAYER | options)
    client = TestClient(app)
    return lambda path="/", body="", headers=KEYED: client.post(path, content=body, headers=headers)


def in_flask(handler, **options):
    app = flask.Flask(__name__)
    app.post("/", defaults={"path": ""})(app.post("/<path:path>")(lambda path: handler()))
    app.wsgi_app = WSGIIdempotencyMiddleware(app.wsgi_app, **LAYER | options)
    client = app.test_client()
    return lambda path="/", body="", headers=KEYED: client.post(
        path, data=body, headers=headers, buffered=True
    )


@pytest.fixture(params=[in_fastapi, in_flask])
def serve(request):
    """Each run answers with its number. A refusal is given as its status."""

    def build(**options):
        numbers = itertools.count(1)
        post = request.param(lambda: [next(numbers)], **options)

        def send(*request, **more):
            send.last = answer = post(*request, **more)
            return int(answer.text.strip("[]\n")) if answer.status_code == 200 else answer.status_code

        return send

    return build


def test_a_key_is_not_answered_for_another_host(serve):
    send = serve()
    hosts = ["a.test", "A.test.:8443", "b.test", "10.0.0.1"]
    assert [send(headers=KEYED | {"host": host}) for host in hosts] == [1, 1, 422, 422]
    assert "another host" in send.last.text
    assert send(headers=KEYED | {"host": "pod-7.internal", "x-forwarded-host": "a.test"}) == 1

    send = serve()
    assert [send(headers=KEYED | {"host": host}) for host in ("10.0.0.1:80", "10.0.0.2", "[::1]:80")] == [
        1
    ] * 3


def test_a_reused_key_is_told_which_parts_may_differ(serve):
    send = serve(vary=["api-version"])
    assert [send(), send(headers=KEYED | {"api-version": "2"})] == [1, 422]
    assert "same request with another host or api-version" in send.last.text
    assert send(body="other") == 422
    assert "another method, path, query or body" in send.last.text


def test_vary_names_headers_that_must_be_the_same(serve):
    send = serve(vary=["API-Version", "x-dry-run"])
    same, others = {"api-version": "2"}, [{"api-version": "3"}, {}, {"api-version": "2", "x-dry-run": "1"}]
    assert [send(headers=KEYED | more) for more in (same, *others, same | {"x-trace": "9"})] == [
        1,
        *[422] * 3,
        1,
    ]


@pytest.mark.parametrize("wrap", [lambda scope: scope, lambda scope: lambda request: scope(request)])
def test_an_optional_header_is_part_of_the_scope_when_it_is_sent(serve, wrap):
    send = serve(scope=wrap(by_header("x-user", optional=["X-Account", "x-region"])))
    callers = [{}, {"x-account": "1"}, {"x-account": "2"}, {"x-region": "1"}]
    assert [send(headers=KEYED | caller) for caller in callers * 2] == [1, 2, 3, 4] * 2
    assert send(headers={"idempotency-key": "k", "x-account": "1"}) == 401


QUERIES = ["shop=a&v=1", "shop=b&v=1", "v=1&shop=a"]


def test_a_webhook_is_known_by_its_endpoint_and_key(serve):
    send = serve(
        routes={
            "/github/*": key_from("header:X-GitHub-Delivery", scope="github", ignore_query="try"),
            "/stripe": key_from("Body: data.events.0.id", scope="stripe"),
            "/twilio": key_from("body:MessageSid", scope="twilio") | key_optional,
        }
    )
    delivery = {"x-github-delivery": "d1"}
    assert [send(f"/github/a?try={n}", f"try {n}", delivery) for n in (1, 2)] == [1, 1]
    assert (send("/github/b", "try 1", delivery), send("/github/a", "", KEYED)) == (2, 400)
    assert "x-github-delivery" in send.last.text

    assert [send(f"/stripe?{query}", '{"data": {"events": [{"id": 0}]}}', {}) for query in QUERIES] == [
        3,
        4,
        3,
    ]

    event = '{"data": {"events": [{"id": %s}]}, "pending": %d}'
    bodies = [
        event % ('"e1"', 2),
        "\ufeff" + event % ('"e1"', 1),
        event % (7, 1),
        event % ("{}", 1),
        "{}",
        "<a>",
    ]
    assert [send("/stripe", body, {}) for body in bodies] == [5, 5, 6, 400, 400, 400]

    form = {"content-type": "application/x-www-form-urlencoded"}
    assert [send("/twilio", body, form) for body in ("MessageSid=s&n=1", "n=2&MessageSid=s", "", "")] == [
        7,
        7,
        8,
        9,
    ]


def test_a_whole_application_may_take_its_keys_from_elsewhere(serve):
    send = serve(key_from="header:X-Request-Id")
    assert [send(headers={"x-user": user, "x-request-id": "r"}) for user in "aab"] == [1, 1, 2]


def test_a_webhooks_scope_verifies_its_sender_before_a_replay():
    async def signed(request: Request):
        if request.headers.get("signature") != str(len(await request.body())):
            raise HTTPException(401)
        return "partner"

    def user(x_user: str = Header("nobody")):
        return x_user

    app, runs = FastAPI(dependencies=[scoped_by(user)]), []
    app.post("/hook")(key_from("body:id", scope=signed)(lambda: runs.append(1)))
    app.add_middleware(IdempotencyMiddleware, store="memory://", scope=from_dependency)
    client = TestClient(app)
    statuses = [
        client.post("/hook", content='{"id": 1}', headers={"signature": n}).status_code for n in "990"
    ]
    assert (statuses, runs) == ([200, 200, 401], [1])
    assert "Idempotency-Key" not in client.get("/openapi.json").text


@pytest.mark.parametrize(
    ("option", "complaint"),
    [
        ({"key_from": "X-Delivery"}, "'header:NAME' or 'body:FIELD'"),
        ({"vary": "a, b"}, "not the name of a header"),
        ({"release_on": "500"}, "statuses from 300 to 599 and exception classes"),
        ({"release_on": KeyboardInterrupt}, "exception classes"),
        ({"routes": {"/<str:shop>/": key_optional}}, "would match nothing.*{name} for one segment"),
        ({"secret": ""}, "not empty"),
        ({"release": 500}, "no option release"),
    ],
)
def test_a_bad_option_is_named(option, complaint):
    with pytest.raises((TypeError, ValueError), match=complaint):
        IdempotencyMiddleware(None, **LAYER | option)


@pytest.mark.parametrize("store", SHARED_STORES)
def test_a_finished_record_shows_no_response_key_path_or_scope(store, stores):
    post = in_fastapi(lambda: "new-api-key", store=stores[store], on_outcome=(events := []).append)
    headers = {"x-user": "the-caller", "idempotency-key": "the-key"}
    assert [post("/the-path", "the-body", headers).json() for _ in "12"] == ["new-api-key"] * 2
    with closing(open_store(stores[store])) as opened:
        stored = repr(astuple(opened.apply([Read(events[0].id)])[0].record))
    assert (events[1].outcome, "done" in stored) == ("replayed", True)
    assert ("new-api" in stored, "the-" in stored) == (False, False)


def test_a_response_is_nowhere_in_the_stores_files(tmp_path):
    in_flask(lambda: "new-api-key", store=f"sqlite:///{tmp_path}/keys.db")()
    close_stores()
    stored = b"".join(path.read_bytes() for path in tmp_path.iterdir())
    assert (b"askonce_keys" in stored, b"new-api-key" in stored) == (True, False)


def test_a_secret_can_be_added_and_rotated_and_without_it_nothing_runs_again(serve, tmp_path):
    def send(key, secret):
        return serve(store=f"sqlite:///{tmp_path}/keys.db", secret=secret)(
            "/", "", KEYED | {"idempotency-key": key}
        )

    assert [send("before", secret) for secret in (None, "one")] == [1, 1]
    assert [send("after", secret) for secret in ("one", ["two", "one"], "two", None)] == [1, 1, 409, 409]


def test_a_shape_that_fails_still_refuses(serve):
    send = serve(shape_refusal=lambda error: 1 / 0)
    assert (send(headers={}), send.last.headers["content-type"]) == (400, "application/problem+json")


def test_an_application_shapes_its_refusals_for_its_own_clients():
    def as_stripe_does(error):
        kind = "idempotency_error" if error.code == "idempotency_key_reused" else "api_error"
        return flask.make_response({"error": {"type": kind, "code": error.code, "message": str(error)}}, 400)

    app = flask.Flask(__name__)
    app.post("/v1/customers")(lambda: {"id": "cus_1", "object": "customer"})
    app.wsgi_app = WSGIIdempotencyMiddleware(
        app.wsgi_app, store="memory://", scope=by_header("authorization"), shape_refusal=as_stripe_does
    )
    quiet = type("Quiet", (WSGIRequestHandler,), {"log_message": lambda *_: None})
    with make_server("127.0.0.1", 0, app, handler_class=quiet) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        stripe.enable_telemetry = False
        client = stripe.StripeClient(
            "sk_test", base_addresses={"api": f"http://127.0.0.1:{server.server_port}"}
        )
        try:
            assert client.v1.customers.create({"name": "a"}, {"idempotency_key": "k"}).id == "cus_1"
            with pytest.raises(stripe.IdempotencyError, match="used for a different request") as raised:
                client.v1.customers.create({"name": "b"}, {"idempotency_key": "k"})
        finally:
            server.shutdown()
    assert raised.value.headers["idempotency-error"] == "idempotency_key_reused"


def test_a_dict_is_the_body_of_a_refusal(serve):
    send = serve(shape_refusal=lambda error: {"errors": [error.code]})
    assert (send(headers={}), send.last.text) == (400, '{"errors":["idempotency_key_required"]}')
