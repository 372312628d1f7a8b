"""The same promises in each framework, through its own test client. Django has `test_django.py`."""

import asyncio
import errno
import socket
import sqlite3
from contextlib import closing
from types import SimpleNamespace

import flask
import flask_restx
import httpx2
import litestar
import pytest
import quart
import requests
from fastapi import Depends, FastAPI, HTTPException
from fastapi.exceptions import ResponseValidationError
from fastapi.responses import JSONResponse
from litestar.exceptions import HTTPException as LitestarHTTPException
from litestar.middleware import DefineMiddleware
from starlette.applications import Starlette
from starlette.endpoints import HTTPEndpoint
from starlette.middleware import Middleware
from starlette.middleware.base import BaseHTTPMiddleware
from starlette.routing import Mount, Route, Router

from askonce.idempotency import (
    IdempotencyMiddleware,
    ReplayedFailureError,
    SetupError,
    TransactionError,
    WSGIIdempotencyMiddleware,
    by_header,
    current,
    idempotent,
    key_optional,
    read_only,
    release_on,
    transactional,
)

LAYER = {"store": "memory://", "scope": by_header("x-user")}
KEYED = {"x-user": "a", "idempotency-key": "k"}


def over_asgi(app):
    async def post(headers, raises):
        transport = httpx2.ASGITransport(app, raise_app_exceptions=raises)
        async with httpx2.AsyncClient(transport=transport, base_url="http://shop.test") as client:
            return await client.post("/orders", headers=headers)

    return lambda headers=KEYED, raises=False: asyncio.run(post(headers, raises))


def over_wsgi(app):
    def post(headers=KEYED, raises=False):
        try:
            with httpx2.Client(transport=httpx2.WSGITransport(app), base_url="http://shop.test") as client:
                return client.post("/orders", headers=headers)
        except Exception:
            if raises:
                raise
            return httpx2.Response(500)

    return post


def in_fastapi(work, marker, layer, wrapped=False):
    app = FastAPI()
    app.post("/orders")(marker(lambda: work()))
    if wrapped:
        return over_asgi(IdempotencyMiddleware(app, **layer))
    app.add_middleware(IdempotencyMiddleware, **layer)
    return over_asgi(app)


def in_flask(work, marker, layer):
    app = flask.Flask(__name__)
    app.wsgi_app = WSGIIdempotencyMiddleware(app.wsgi_app, **layer)
    app.post("/orders")(marker(lambda: work()))
    return over_wsgi(app)


def in_restx(work, marker, layer):
    app = flask.Flask(__name__)
    app.wsgi_app = WSGIIdempotencyMiddleware(app.wsgi_app, **layer)

    @flask_restx.Api(app).route("/orders")
    class Orders(flask_restx.Resource):
        @marker
        def post(self):
            return work()

    return over_wsgi(app)


def in_quart(work, marker, layer):
    app = quart.Quart(__name__)
    app.asgi_app = IdempotencyMiddleware(app.asgi_app, **layer)

    @app.post("/orders")
    @marker
    async def order():
        return work()

    return over_asgi(app)


def in_litestar(work, marker, layer):
    @marker
    @litestar.post("/orders", status_code=200)
    async def order() -> object:
        return work()

    middleware = [DefineMiddleware(IdempotencyMiddleware, **layer)]
    return over_asgi(litestar.Litestar([order], middleware=middleware, logging_config=None))


def around_litestar(work, marker, layer):
    class Orders(litestar.Controller):
        @litestar.post("/orders", status_code=200, sync_to_thread=True)
        @marker
        def order(self) -> object:
            return work()

    return over_asgi(IdempotencyMiddleware(litestar.Litestar([Orders], logging_config=None), **layer))


def raising(kind):
    def refuse(status):
        raise kind(status_code=status)

    return refuse


def in_litestar_terms(content, status):
    return litestar.Response(content, status_code=status)


def in_werkzeug_terms(framework):
    return lambda content, status: framework.Response(
        framework.json.dumps(content), status, content_type="application/json"
    )


FRAMEWORKS = {
    "fastapi": (in_fastapi, raising(HTTPException), JSONResponse),
    "around fastapi": (lambda *how: in_fastapi(*how, wrapped=True), raising(HTTPException), JSONResponse),
    "flask": (in_flask, flask.abort, in_werkzeug_terms(flask)),
    "flask-restx": (in_restx, flask_restx.abort, in_werkzeug_terms(flask)),
    "quart": (in_quart, quart.abort, in_werkzeug_terms(quart)),
    "litestar": (in_litestar, raising(LitestarHTTPException), in_litestar_terms),
    "around litestar": (around_litestar, raising(LitestarHTTPException), in_litestar_terms),
}


@pytest.fixture(params=FRAMEWORKS)
def framework(request):
    build, refuse, response = FRAMEWORKS[request.param]
    runs = []

    def serve(work, marker=lambda handler: handler, **layer):
        return build(lambda: runs.append(1) or work(), marker, LAYER | layer)

    return SimpleNamespace(serve=serve, refuse=refuse, response=response, runs=runs)


def fail(error):
    raise error


def code(response):
    return response.headers.get("idempotency-error", "").removeprefix("idempotency_")


def test_a_success_is_replayed(framework):
    post = framework.serve(lambda: {"attempt": current().number})
    first, again = post(), post()
    assert (first.json(), again.json(), again.headers["idempotent-replayed"]) == ({"attempt": 1},) * 2 + (
        "true",
    )
    assert (code(post({"x-user": "a"})), code(post({"idempotency-key": "k"}))) == (
        "key_required",
        "scope_required",
    )
    assert len(framework.runs) == 1


@pytest.mark.parametrize(
    "work", [lambda: fail(KeyError()), lambda: {"charged": object()}], ids=["raises", "returns"]
)
def test_work_that_ends_in_a_500_is_not_done_again(framework, work):
    post = framework.serve(work)
    assert (post().status_code, code(post()), len(framework.runs)) == (500, "outcome_unknown", 1)


@pytest.mark.parametrize(("status", "runs"), [(404, 2), (429, 2), (503, 2), (500, 1), (504, 1)])
def test_the_frameworks_http_error_counts_as_its_status(framework, status, runs):
    post = framework.serve(lambda: framework.refuse(status))
    assert (post().status_code, post().status_code) == (status, status if runs == 2 else 409)
    assert len(framework.runs) == runs


def test_a_client_librarys_status_is_not_the_frameworks(framework):
    post = framework.serve(lambda: fail(type("RateLimitError", (Exception,), {"status_code": 429})()))
    post()
    assert (code(post()), len(framework.runs)) == ("outcome_unknown", 1)


@pytest.mark.parametrize(
    ("named", "error", "runs"),
    [
        (LookupError, KeyError, 2),
        (LookupError, OSError, 1),
        ([OSError, 500], KeyError, 2),
        (502, KeyError, 1),
    ],
)
@pytest.mark.parametrize("where", ["application", "route"])
def test_release_on_frees_the_key_for_what_it_names(framework, where, named, error, runs):
    how = {"marker": release_on(named)} if where == "route" else {"release_on": named}
    post = framework.serve(lambda: fail(error()), **how)
    post(), post()
    assert len(framework.runs) == runs


def test_a_run_may_say_that_nothing_happened(framework):
    post = framework.serve(lambda: current().nothing_happened() or fail(OSError()))
    assert (post().status_code, post().status_code, len(framework.runs)) == (500, 500, 2)


def test_markers_are_honoured(framework):
    post = framework.serve(dict, read_only)
    assert ([post(headers).status_code for headers in ({}, KEYED, KEYED)], len(framework.runs)) == (
        [200] * 3,
        3,
    )


@pytest.mark.parametrize(
    "scope", [by_header("x-user"), lambda request: getattr(request, "nobody", None).id, lambda request: None]
)
def test_an_anonymous_caller_may_send_a_key_to_an_optional_route(framework, scope):
    events = []
    post = framework.serve(
        lambda: {"key": current().key}, key_optional, scope=scope, on_outcome=events.append
    )
    assert [post({"idempotency-key": "k"}).json() for _ in "12"] == [{"key": None}] * 2
    assert (len(framework.runs), [event.outcome for event in events]) == (2, ["unprotected"] * 2)


def test_a_broken_scope_does_not_run_an_optional_route_unprotected(framework):
    post = framework.serve(dict, key_optional, scope=lambda request: request.usr.id)
    assert (post().status_code, framework.runs) == (500, [])


def test_a_result_that_cannot_be_rendered_frees_no_key(framework):
    post = framework.serve(lambda: {"charged": object()}, release_on=Exception)
    assert (post().status_code, code(post()), len(framework.runs)) == (500, "outcome_unknown", 1)


@pytest.mark.parametrize(
    ("status", "layer", "runs"), [(402, {}, 2), (302, {}, 1), (302, {"release_on": 302}, 2)]
)
def test_a_returned_status_counts(framework, status, layer, runs):
    post = framework.serve(lambda: framework.response({}, status), **layer)
    assert (post().status_code, post().status_code, len(framework.runs)) == (status, status, runs)


def test_a_transactional_route_records_its_frameworks_response(framework, tmp_path):
    def work():
        with closing(sqlite3.connect(tmp_path / "app.db")) as connection, connection:
            current().record(connection, framework.response({"id": 7}, 201))
        raise OSError("After the commit.")

    post = framework.serve(work, transactional, store=f"sqlite:///{tmp_path}/app.db")
    first, again = post(), post()
    assert (first.status_code, again.status_code, again.json()) == (500, 201, {"id": 7})
    assert again.headers["content-type"].startswith("application/json")


def test_a_transactional_route_that_records_nothing_is_an_error_once_its_response_is_safe(tmp_path):
    for build in (in_fastapi, in_flask, in_quart, around_litestar):
        store = {"store": f"sqlite:///{tmp_path}/{build.__name__}.db"}
        post = build(lambda: {"id": 7}, transactional, LAYER | store)
        with pytest.raises(TransactionError, match="without calling current"):
            post(raises=True)
        assert post(raises=True).json() == {"id": 7}
        post = build(lambda: current().nothing_happened() or {}, transactional, LAYER | store)
        assert post(KEYED | {"x-user": "b"}, raises=True).status_code == 200


@pytest.mark.parametrize("recorded", [lambda: flask.jsonify(id=7), lambda: {"id": 7}])
def test_flask_replays_the_status_that_was_returned_beside_the_record(recorded, tmp_path):
    def work():
        with closing(sqlite3.connect(tmp_path / "app.db")) as connection, connection:
            return current().record(connection, recorded()), 201, {"Location": "/orders/7"}

    post = in_flask(work, transactional, LAYER | {"store": f"sqlite:///{tmp_path}/app.db"})
    answers = [(answer.status_code, answer.headers["location"], answer.json()) for answer in (post(), post())]
    assert answers == [(201, "/orders/7", {"id": 7})] * 2


def test_a_transactional_marker_on_a_store_that_cannot_honour_it_is_refused_at_once():
    with pytest.raises(TransactionError, match="own SQL database"):
        in_flask(dict, lambda view: view, LAYER | {"routes": {"/elsewhere": transactional}})


def test_a_success_that_the_application_turns_into_a_refusal_is_not_done_again():
    app = flask.Flask(__name__)
    app.wsgi_app = WSGIIdempotencyMiddleware(app.wsgi_app, **LAYER)
    app.post("/orders")(lambda: "made")
    app.after_request(
        lambda response: flask.Response(status=406) if response.status_code == 200 else response
    )
    post = over_wsgi(app)
    assert (post().status_code, code(post())) == (406, "outcome_unknown")

    app = FastAPI(exception_handlers={ResponseValidationError: lambda *_: JSONResponse({}, 422)})
    app.post("/orders", response_model=int)(lambda: "not a number")
    post = over_asgi(IdempotencyMiddleware(app, **LAYER))
    assert (post().status_code, code(post())) == (422, "outcome_unknown")


class OutOfStock(Exception):
    pass


@pytest.mark.parametrize(
    "framework",
    [
        "fastapi",
        "fastapi with middleware",
        "async fastapi with middleware",
        "a dependency with middleware",
        "flask",
    ],
)
@pytest.mark.parametrize(
    ("error", "status", "layer", "runs"),
    [
        (ValueError, 400, {}, 1),
        (KeyError, 422, {}, 1),
        (ValueError, 400, {"release_on": ValueError}, 2),
        (PermissionError, 403, {}, 2),
        (OutOfStock, 400, {}, 2),
    ],
)
def test_a_bug_that_an_error_handler_calls_a_bad_request_is_not_run_again(
    framework, error, status, layer, runs
):
    ran = []

    def order():
        ran.append(1)
        raise error

    async def async_order():
        order()

    if framework == "flask":
        app = flask.Flask(__name__)
        app.wsgi_app = WSGIIdempotencyMiddleware(app.wsgi_app, **LAYER | layer)
        app.register_error_handler(error, lambda _: ({"detail": "bad"}, status))
    else:
        app = FastAPI(exception_handlers={error: lambda *_: JSONResponse({"detail": "bad"}, status)})
        if "middleware" in framework:
            app.middleware("http")(lambda request, call_next: call_next(request))
        app.add_middleware(IdempotencyMiddleware, **LAYER | layer)
    if "dependency" in framework:
        app.post("/orders", dependencies=[Depends(order)])(lambda: None)
    else:
        app.post("/orders")(async_order if "async" in framework else order)
    post = over_wsgi(app) if framework == "flask" else over_asgi(app)
    assert [(one.status_code, one.json()) for one in (post(), post())] == [(status, {"detail": "bad"})] * 2
    assert len(ran) == runs


@pytest.mark.parametrize("place", ["application", "mount", "router", "route"])
@pytest.mark.parametrize("answered_by", ["middleware", "handler"])
@pytest.mark.parametrize("is_class", [False, True])
def test_nor_is_it_behind_any_middleware_of_starlette(place, answered_by, is_class):
    ran = []

    def order(*_):
        ran.append(1)
        raise ValueError

    async def dispatch(request, call_next):
        try:
            return await call_next(request)
        except ValueError:
            return JSONResponse({}, 400)

    def at(here):
        return [Middleware(BaseHTTPMiddleware, dispatch=dispatch)] * (here == place)

    endpoint = type("Orders", (HTTPEndpoint,), {"post": order}) if is_class else order
    route = Route("/orders", endpoint, methods=["POST"], middleware=at("route"))
    app = Starlette(
        routes=[Mount("", Router([route], middleware=at("router")), middleware=at("mount"))],
        middleware=[Middleware(IdempotencyMiddleware, **LAYER), *at("application")],
        exception_handlers={ValueError: lambda *_: JSONResponse({}, 400)} if answered_by == "handler" else {},
    )
    post = over_asgi(app)
    assert ([post().status_code, post().status_code], len(ran)) == ([400, 400], 1)


def answered(status):
    return httpx2.HTTPStatusError("", request=None, response=httpx2.Response(status))


def because_of(cause, error):
    error.__cause__ = cause
    return error


@pytest.mark.parametrize(
    ("error", "runs"),
    [
        (ExceptionGroup("tasks", [OutOfStock(), ExceptionGroup("inner", [KeyError()])]), 1),
        (httpx2.ReadTimeout("The provider may have paid."), 1),
        (because_of(because_of(ConnectionResetError(), Exception()), OutOfStock()), 1),
        (because_of(ExceptionGroup("tasks", [OutOfStock(), httpx2.ReadTimeout("")]), OutOfStock()), 1),
        (because_of(type("ProviderError", (httpx2.HTTPError,), {})(""), OutOfStock()), 1),
        (because_of(TimeoutError(), HTTPException(400)), 1),
        (because_of(OSError(errno.EHOSTUNREACH, ""), OutOfStock()), 1),
        (because_of(answered(502), HTTPException(400)), 1),
        (because_of(answered(409), HTTPException(400)), 1),
        (answered(404), 1),
        (because_of(answered(404), HTTPException(400)), 2),
        (because_of(FileNotFoundError(), OutOfStock()), 2),
        (because_of(ValueError(), HTTPException(400)), 2),
        (ExceptionGroup("tasks", [OutOfStock()]), 2),
        (because_of(KeyError(), OutOfStock()), 2),
    ],
)
def test_nor_is_a_bug_in_a_group_or_a_call_that_failed(error, runs):
    ran, app = [], FastAPI(exception_handlers={type(error): lambda *_: JSONResponse({}, 400)})
    app.post("/orders")(lambda: ran.append(1) or fail(error))
    app.add_middleware(IdempotencyMiddleware, **LAYER)
    post = over_asgi(app)
    assert ([post().status_code, post().status_code], len(ran)) == ([400, 400], runs)


@pytest.mark.parametrize("status", [402, 503])
@pytest.mark.parametrize("client", [httpx2, requests])
@pytest.mark.parametrize(
    ("is_listening", "layer", "runs"), [(True, {}, 1), (False, {}, 2), (True, {"release_on": [402, 503]}, 2)]
)
def test_no_refusal_frees_a_key_whose_call_may_have_arrived(status, client, is_listening, layer, runs):
    ran, app = [], FastAPI()

    @app.post("/orders")
    def pay():
        ran.append(1)
        try:
            client.post(f"http://127.0.0.1:{provider.getsockname()[1]}", timeout=0.1 if is_listening else 10)
        except Exception:
            raise HTTPException(status) from None

    app.add_middleware(IdempotencyMiddleware, **LAYER | layer)
    post = over_asgi(app)
    with socket.socket() as provider:
        provider.bind(("127.0.0.1", 0))
        if is_listening:
            provider.listen()
        statuses = [post().status_code, post().status_code]
    assert (statuses, len(ran)) == ([status, status if runs == 2 else 409], runs)


def test_nor_is_a_function_whose_call_failed():
    ran = []

    @idempotent(store="memory://", key="order", name="pay")
    def pay(order):
        ran.append(order)
        raise HTTPException(400, "Not paid") from httpx2.ReadTimeout("")

    for error in (HTTPException, ReplayedFailureError):
        with pytest.raises(error, match="Not paid"):
            pay("7")
    assert ran == ["7"]


@pytest.mark.parametrize("serve", [in_fastapi, in_flask])
def test_an_error_that_was_being_handled_before_the_request_is_not_the_handlers(serve):
    ran, refusal = [], JSONResponse({}, 400) if serve is in_fastapi else ({}, 400)
    post = serve(lambda: ran.append(1) or refusal, lambda view: view, LAYER)
    try:
        asyncio.get_running_loop()
    except RuntimeError:
        assert ([post().status_code, post().status_code], len(ran)) == ([400, 400], 2)
    assert ran


def test_middleware_can_still_use_the_application_that_it_wraps():
    class Maintenance(BaseHTTPMiddleware):
        async def dispatch(self, request, call_next):
            return JSONResponse({}, 503) if self.app.state.is_down else await call_next(request)

    ran, inner, app = [], FastAPI(), FastAPI()
    inner.state.is_down = False
    inner.post("/orders")(read_only(lambda: ran.append(1)))
    app.mount("", Maintenance(inner))
    app.add_middleware(IdempotencyMiddleware, **LAYER)
    post = over_asgi(app)
    assert ([post().status_code, post().status_code], len(ran)) == ([200, 200], 2)


@pytest.mark.parametrize("layer", [{}, {"release_on": Exception}])
def test_a_commit_that_fails_after_the_response_is_not_replayed_as_a_success(layer):
    def session():
        yield
        raise OSError("The commit failed.")

    app = FastAPI(dependencies=[Depends(session)])
    app.post("/orders", status_code=201)(lambda: None)
    app.add_middleware(IdempotencyMiddleware, **LAYER | layer)
    post = over_asgi(app)
    with pytest.raises(OSError, match="commit failed"):
        post(raises=True)
    assert code(post()) == "outcome_unknown"


def test_quart_authenticates_before_a_replay():
    app, users = quart.Quart(__name__), {"a"}
    app.asgi_app = IdempotencyMiddleware(app.asgi_app, store="memory://", scope=lambda _: quart.g.user)

    @app.before_request
    async def authenticate():
        quart.g.user = quart.request.headers["x-user"] if users else quart.abort(401)

    app.post("/orders")(lambda: "private")
    post = over_asgi(app)
    assert [post().headers.get("idempotent-replayed") for _ in "12"] == [None, "true"]
    users.clear()
    assert post().status_code == 401


def test_current_on_a_thread_says_what_to_do():
    async def on_a_thread():
        assert (await asyncio.to_thread(current)).key == "k"
        await asyncio.get_running_loop().run_in_executor(None, current)

    app = FastAPI()
    app.post("/orders")(on_a_thread)
    with pytest.raises(LookupError, match=r"asyncio\.to_thread"):
        over_asgi(IdempotencyMiddleware(app, **LAYER))(raises=True)


class UnknownFramework:
    def __init__(self, handler):
        self.router = SimpleNamespace(table={"/orders": [SimpleNamespace(handler=handler)]})

    def __call__(self, environ, start_response):
        start_response("200 OK", [])
        return [b""]


def test_a_marker_that_cannot_be_honoured_is_refused_at_start_up():
    @read_only
    def search():
        return {}

    with pytest.raises(SetupError, match=r"marker on .*search cannot be honoured.*routes="):
        WSGIIdempotencyMiddleware(UnknownFramework(search), **LAYER)
    assert code(over_wsgi(WSGIIdempotencyMiddleware(UnknownFramework(dict), **LAYER))()) == ""

    def without_wraps(view):
        return lambda: view()

    with pytest.raises(SetupError, match="hidden by a decorator"):
        in_flask(dict, lambda view: without_wraps(read_only(view)), LAYER)(raises=True)

    inner, outer, told = quart.Quart(__name__), FastAPI(), []
    inner.post("/search")(search)
    outer.mount("/old", inner)
    outer.add_middleware(IdempotencyMiddleware, **LAYER)

    async def receive():
        return {"type": "lifespan.startup"}

    async def send(message):
        told.append(message["type"])

    with pytest.raises(SetupError, match="cannot be honoured"):
        asyncio.run(outer({"type": "lifespan"}, receive, send))
    assert told == ["lifespan.startup.failed"]
