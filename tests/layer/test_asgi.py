"""Markers, scopes and endings under Starlette and FastAPI."""

import sqlite3
from contextlib import closing
from inspect import signature
from typing import Annotated

import fastapi
import psycopg
import pytest
from fastapi import APIRouter, Depends, FastAPI, Header, HTTPException, Request, Response, WebSocket
from fastapi.exceptions import ResponseValidationError
from fastapi.responses import JSONResponse, RedirectResponse
from starlette.applications import Starlette
from starlette.background import BackgroundTask
from starlette.endpoints import HTTPEndpoint
from starlette.responses import PlainTextResponse
from starlette.routing import Host, Mount, Route, Router
from starlette.testclient import TestClient

from askonce.idempotency import (
    IdempotencyMiddleware,
    TransactionError,
    by_header,
    current,
    data_write,
    from_dependency,
    key_optional,
    read_only,
    transactional,
)
from askonce.idempotency.fastapi import document_keys, scoped_by
from askonce.idempotency.stores import open_store
from tests.support.programs import eventually

LAYER = {"store": "memory://", "scope": by_header("x-user")}
KEYED = {"x-user": "a", "idempotency-key": "k"}


def protected(app=None, **options):
    app = app or FastAPI()
    app.add_middleware(IdempotencyMiddleware, **LAYER | options)
    return app, TestClient(app)


def handler(*markers):
    def handle(request: Request):
        return PlainTextResponse(str(request.url.path))

    for marker in markers:
        marker(handle)
    return handle


def marked_app():
    class Things(HTTPEndpoint):
        @read_only
        def post(self, request):
            return PlainTextResponse("searched")

        def delete(self, request):
            return PlainTextResponse("deleted")

    app, outer, inner, mounted = FastAPI(), APIRouter(prefix="/v1"), APIRouter(prefix="/{shop}"), FastAPI()
    for router in (app, inner, mounted):
        router.post("/write")(handler())
        router.post("/query")(handler(read_only))
        router.post("/hook")(handler(key_optional))
        router.post("/by-pattern")(handler())
        router.get("/confirm")(handler(data_write))
        router.get("/read")(handler())
    app.post("/first/{anything}")(handler())
    app.post("/first/shadowed")(handler(read_only))
    outer.include_router(inner)
    app.include_router(outer)
    app.mount("/mounted", mounted)
    app.mount("/plain", Router([Mount("/deep", routes=[Route("/things", Things)])]))
    app.routes.append(Host("api.example.com", Router([Route("/ask", handler(read_only), methods=["POST"])])))
    return app


@pytest.mark.parametrize("root_path", ["", "/behind"])
@pytest.mark.parametrize("wrapped", [False, True])
def test_markers_work_under_routers_mounts_and_classes(wrapped, root_path):
    routes = {"*/by-pattern": read_only}
    app = (
        IdempotencyMiddleware(marked_app(), routes=routes, **LAYER)
        if wrapped
        else protected(marked_app(), routes=routes)[0]
    )
    client = TestClient(app, base_url=f"http://testserver{root_path}", root_path=root_path)
    expected = {"POST /first/shadowed": 400, "POST /plain/deep/things": 200, "DELETE /plain/deep/things": 400}
    for prefix in ("", "/v1/acme", "/mounted"):
        expected |= {f"POST {prefix}/{name}": 200 for name in ("query", "query/", "hook", "by-pattern")}
        expected |= {f"POST {prefix}/write": 400, f"GET {prefix}/confirm": 400, f"GET {prefix}/read": 200}
        expected |= {f"POST {prefix}/read": 405, f"POST {prefix}/nowhere": 404}
    assert {line: client.request(*line.split()).status_code for line in expected} == expected
    assert client.post("/ask", headers={"host": "api.example.com"}).status_code == 200
    assert [client.post("/hook", headers=KEYED).headers.get("idempotent-replayed") for _ in "12"] == [
        None,
        "true",
    ]


@pytest.mark.parametrize("started", [False, True])
def test_the_docs_show_the_header_on_exactly_the_routes_that_need_it(started):
    def required(schema):
        return {
            path: parameter["required"]
            for path, operations in schema["paths"].items()
            for operation in operations.values()
            for parameter in operation.get("parameters", ())
            if parameter["name"] == "Idempotency-Key" and "first" not in path
        }

    app, client = protected(marked_app(), routes={"*/by-pattern": read_only})
    own = {"/write": True, "/confirm": True, "/hook": False}
    if not started:
        document_keys(app)
    schema = client.get("/openapi.json").json() if started else app.openapi()
    assert required(schema) == own | {f"/v1/{{shop}}{path}": needed for path, needed in own.items()}
    assert required(client.get("/mounted/openapi.json").json()) == own
    assert len(app.openapi()["paths"]["/write"]["post"]["parameters"]) == 1


def test_routes_that_the_layer_could_not_foresee_are_protected():
    app, client = protected()
    app.include_router(router := APIRouter())
    assert client.post("/late").status_code == 404
    router.post("/late")(handler())
    assert client.post("/late").status_code in (400, 404)  # Earlier FastAPI never sees the route.

    def rewriting(app):
        return lambda scope, receive, send: app(scope | {"path": "/write"}, receive, send)

    app = marked_app()
    app.add_middleware(rewriting)
    assert protected(app)[1].post("/old-name").status_code == 400


def test_a_redirect_to_the_slash_frees_the_key_and_a_handlers_redirect_does_not():
    async def opaque(scope, receive, send):
        await app(scope, receive, send)

    app = FastAPI()
    app.post("/write")(handler())
    app.post("/moves")(lambda: RedirectResponse("/elsewhere"))
    client = TestClient(IdempotencyMiddleware(opaque, **LAYER))
    assert [client.post("/write/", headers=KEYED).status_code] == [200]
    moved = [client.post("/moves", headers=KEYED | {"x-user": "b"}, follow_redirects=False) for _ in "12"]
    assert (moved[1].status_code, moved[1].headers["idempotent-replayed"]) == (307, "true")


def test_a_write_without_a_scope_is_refused():
    app, client = protected()
    app.post("/write")(handler())
    refusal = client.post("/write", headers={"idempotency-key": "k"})
    assert (refusal.status_code, refusal.json()["code"]) == (401, "idempotency_scope_required")
    assert "x-user" in refusal.json()["detail"]

    app, client = protected(scope=from_dependency)
    app.post("/write")(handler())
    with pytest.raises(RuntimeError, match="POST /write has no idempotency scope"):
        client.post("/write", headers=KEYED)

    forgot = FastAPI(dependencies=[scoped_by(lambda: "a")])
    forgot.post("/write")(handler())
    with pytest.raises(RuntimeError, match="needs IdempotencyMiddleware"):
        TestClient(forgot).post("/write", headers=KEYED)


def test_every_dependency_of_a_route_runs_before_a_replay():
    admins = {"a"}

    def user(x_user: Annotated[str, Header()]):
        return {"id": x_user}

    def admin(who: Annotated[dict, Depends(user)]):
        if who["id"] not in admins:
            raise HTTPException(403)

    app, client = protected(
        FastAPI(dependencies=[scoped_by(user, lambda who: who["id"])]), scope=from_dependency
    )
    router = APIRouter()
    router.post("/write", dependencies=[Depends(admin)])(handler())
    app.include_router(router)

    @app.websocket("/socket")
    async def socket(websocket: WebSocket):
        await websocket.accept()
        await websocket.send_text("hello")

    assert [client.post("/write", headers=KEYED).status_code for _ in "12"] == [200, 200]
    admins.clear()
    assert client.post("/write", headers=KEYED).status_code == 403
    with client.websocket_connect("/socket", headers=KEYED) as connection:
        assert connection.receive_text() == "hello"


@pytest.mark.parametrize("kind", ["sync", "async", "overridden", "changed router"])
def test_a_check_that_is_skipped_for_want_of_its_header_allows_no_replay(kind):
    def tenant(x_user: Annotated[str, Header()]):
        return x_user

    def verify(x_token: Annotated[str, Header()]):
        if x_token != "secret":
            raise HTTPException(401)

    async def write():
        return "private"

    app, _ = protected(FastAPI(dependencies=[scoped_by(tenant)]), scope=from_dependency)
    router, client = APIRouter(), TestClient(app, raise_server_exceptions=False)
    router.post("/write", dependencies=[Depends(verify)])(write if kind == "async" else lambda: "private")
    app.include_router(router)
    if kind == "overridden":
        app.dependency_overrides[handler] = handler
    assert client.post("/write", headers=KEYED | {"x-token": "secret"}).json() == "private"
    if kind == "changed router":
        router.get("/late")(handler())
        assert "private" not in client.post("/write", headers=KEYED | {"x-token": "wrong"}).text
    assert client.post("/write", headers=KEYED).status_code == 422
    assert client.post("/write", headers=KEYED | {"x-token": "wrong"}).status_code == 401
    assert client.post("/write", headers=KEYED | {"x-token": "secret"}).headers["idempotent-replayed"]


@pytest.mark.parametrize(("model", "result"), [(int, "not a number"), (None, object()), (None, float("nan"))])
def test_a_handler_whose_result_cannot_be_serialized_does_not_run_again(model, result):
    app, client = protected()
    app.post("/write", response_model=model)(lambda: result)
    with pytest.raises((ResponseValidationError, ValueError)):
        client.post("/write", headers=KEYED)
    assert client.post("/write", headers=KEYED).json()["code"] == "idempotency_outcome_unknown"


def test_a_scope_may_read_the_body_and_use_the_applications_error_pages():
    async def signed(request):
        if await request.body() != b"signed":
            raise HTTPException(403)
        return "partner"

    app, client = protected(scope=signed)
    app.add_exception_handler(403, lambda request, error: PlainTextResponse("our page", 403))

    @app.post("/hook")
    async def hook(request: Request):
        return PlainTextResponse(await request.body())

    assert client.post("/hook", headers=KEYED, content=b"forged").text == "our page"
    assert client.post("/hook", headers=KEYED, content=b"signed").text == "signed"


def test_current_and_the_hook():
    events, seen = [], []
    app, client = protected(on_outcome=lambda event: events.append(event) or 1 / 0)

    @app.post("/pay")
    @key_optional
    def pay():
        attempt = current()
        seen.append((attempt.key, attempt.number, attempt.downstream_key, attempt.derive_key("email")))
        return JSONResponse({}, 503 if len(seen) == 1 else 201)

    for headers in (KEYED, KEYED, KEYED, KEYED | {"x-user": "b"}, {}, {}):
        client.post("/pay?token=secret", headers=headers)
    client.post("/pay", headers=KEYED)
    assert [entry[:2] for entry in seen] == [("k", 1), ("k", 2), ("k", 1), (None, 1), (None, 1)]
    assert seen[0][2:] == seen[1][2:]
    assert len({key for entry in seen for key in entry[2:]}) == 8
    outcomes = [("released", 1), ("executed", 2), ("replayed", 0), ("executed", 1), ("key_reused", 0)]
    assert [(event.outcome, event.attempt) for event in events] == outcomes
    assert {event.operation for event in events} == {"POST /pay"}
    with pytest.raises(LookupError):
        current()


def test_a_key_in_utf_8_is_counted_and_shown_in_characters():
    events = []
    app = IdempotencyMiddleware(PlainTextResponse(""), on_outcome=events.append, **LAYER)
    headers = [(b"x-user", b"a"), (b"idempotency-key", "é".encode() * 255)]

    async def server(scope, receive, send):
        await app(scope | {"headers": headers}, receive, send)

    TestClient(server).post("/")
    assert [(event.outcome, event.key) for event in events] == [("executed", "é" * 255)]


def test_a_repeated_scope_header_counts_whole():
    client = TestClient(IdempotencyMiddleware(PlainTextResponse(""), **LAYER))
    client.post("/", headers=KEYED)
    assert "idempotent-replayed" not in client.post("/", headers=[*KEYED.items(), ("x-user", "b")]).headers


def test_a_stranger_leaves_nothing_in_the_store():
    store = open_store("memory://")
    client = TestClient(IdempotencyMiddleware(PlainTextResponse("", 401), **LAYER | {"store": store}))
    assert client.post("/", headers=KEYED).status_code == 401
    eventually(lambda: not store.purge() and not list(store.scan()))


def test_two_layers_on_one_route_are_an_error():
    inner = protected(Starlette(routes=[Route("/write", handler(), methods=["POST"])]))[0]
    with pytest.raises(RuntimeError, match="Two idempotency layers"):
        TestClient(IdempotencyMiddleware(inner, **LAYER)).post("/write", headers=KEYED)


def test_a_commit_in_a_dependency_is_never_answered_for_before_it_happens(postgres):
    """FastAPI from 0.106 to 0.117 leaves a dependency before it responds; other versions do so afterwards."""
    url, seen = postgres.new_database(), []
    app, client = protected(store=url)

    def transaction():
        try:
            with psycopg.connect(url) as connection:
                yield connection
        except TransactionError as error:
            seen.append(error)
            raise

    @app.post("/write")
    @transactional
    def write(connection: Annotated[psycopg.Connection, Depends(transaction)]):
        connection.execute("CREATE TABLE made_once ()")
        current().record(connection, response := JSONResponse(current().number))
        return response

    if commits_first := tuple(map(int, fastapi.__version__.split(".")[:2])) < (0, 118):
        assert client.post("/write", headers=KEYED).json() == 1
    else:
        with pytest.raises(TransactionError, match="without committing"):
            client.post("/write", headers=KEYED)
    # For all that the layer knows, the handler committed its work first and only the record was late.
    expected = "1" if commits_first else "idempotency_outcome_unknown"
    eventually(lambda: expected in client.post("/write", headers=KEYED).text)
    assert len(seen) == (not commits_first)


@pytest.mark.parametrize("mistake", ["commits first", "records a dict", "does not await", "another database"])
def test_work_that_a_misused_record_left_committed_is_not_done_again(mistake, tmp_path):
    app, runs = protected(store=f"sqlite:///{tmp_path}/app.db")[0], []

    @app.post("/write")
    @transactional
    def write():
        runs.append(1)
        name = "other.db" if mistake == "another database" else "app.db"
        with closing(sqlite3.connect(tmp_path / name)) as connection:
            if mistake != "does not await":
                return current().record(connection, {} if mistake == "records a dict" else JSONResponse({}))
            (coroutine := current().arecord(connection, JSONResponse({}))).close()
            return coroutine

    client = TestClient(app, raise_server_exceptions=False)
    assert client.post("/write", headers=KEYED).status_code == 500
    eventually(lambda: "outcome_unknown" in client.post("/write", headers=KEYED).text)
    assert runs == [1]


def test_a_status_set_beside_a_result_is_still_a_refusal():
    app, client = protected()

    @app.post("/write")
    def write(response: Response):
        response.status_code = 402
        return current().number

    assert [client.post("/write", headers=KEYED).json() for _ in "12"] == [1, 2]


@pytest.mark.skipif("scope" not in signature(Depends).parameters, reason="From FastAPI 0.121.")
def test_a_background_task_cannot_undo_a_success_whose_session_ended_before_it():
    def session():
        yield

    app = protected(FastAPI(dependencies=[Depends(session, scope="function")]))[0]
    app.post("/write")(lambda: JSONResponse("made", background=BackgroundTask(lambda: 1 / 0)))
    client = TestClient(app, raise_server_exceptions=False)
    assert [client.post("/write", headers=KEYED).json() for _ in "12"] == ["made", "made"]


def test_a_failure_after_the_response_is_not_called_a_500_and_the_log_gives_the_way_out(caplog):
    def session():
        yield

    app = protected(FastAPI(dependencies=[Depends(session)]))[0]
    app.post("/write")(lambda: JSONResponse("made", background=BackgroundTask(lambda: 1 / 0)))
    client = TestClient(app, raise_server_exceptions=False)
    assert client.post("/write", headers=KEYED).json() == "made"
    assert "failed with ZeroDivisionError." in client.post("/write", headers=KEYED).text
    assert 'scope="function"' in caplog.text


def test_a_mended_request_has_a_downstream_key_of_its_own():
    (app, client), sent = protected(), []

    @app.post("/pay")
    def pay(card: str):
        sent.append(current().downstream_key)
        return Response(status_code=402 if card == "bad" else 503)

    for card in ("bad", "bad", "worse", "worse", "worse"):
        client.post(f"/pay?card={card}", headers=KEYED)
    assert [sent.index(key) for key in sent] == [0, 0, 2, 2, 2]


def test_an_optional_dependency_may_find_nobody():
    app = FastAPI(dependencies=[scoped_by(lambda: None, lambda user: user["id"])])
    app.post("/login")(handler(key_optional))
    assert protected(app, scope=from_dependency)[1].post("/login", headers=KEYED).status_code == 200
