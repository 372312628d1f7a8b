"""Markers and scopes under Flask, and the corners of WSGI itself."""

import gc
import io
from contextlib import nullcontext

import pytest
from flask import Blueprint, Flask, abort, g, request
from flask.views import MethodView
from werkzeug.middleware.dispatcher import DispatcherMiddleware
from werkzeug.middleware.proxy_fix import ProxyFix
from werkzeug.test import Client, create_environ
from werkzeug.wsgi import ClosingIterator

from askonce.idempotency import WSGIIdempotencyMiddleware, by_header, current, data_write, read_only
from tests.support.programs import eventually

LAYER = {"store": "memory://", "scope": by_header("X-User")}
KEYED = {"x-user": "a", "idempotency-key": "k"}


def marked_app():
    class Things(MethodView):
        @read_only
        def post(self):
            return "searched"

        def delete(self):
            return "deleted"

    app, shop = Flask(__name__), Blueprint("shop", __name__, url_prefix="/<int:shop>")
    shop.post("/write", endpoint="write")(lambda shop: "written")
    shop.post("/query", endpoint="query")(read_only(lambda shop: "found"))
    shop.get("/confirm", endpoint="confirm")(data_write(lambda shop: "confirmed"))
    app.register_blueprint(shop)
    app.add_url_rule("/things", view_func=Things.as_view("things"))
    return app


@pytest.mark.parametrize("prefix", ["", "/mounted"])
def test_markers_work_under_blueprints_classes_and_mounts(prefix):
    stack = ProxyFix(DispatcherMiddleware(marked_app(), {"/mounted": marked_app()}))
    client = Client(WSGIIdempotencyMiddleware(stack, **LAYER))
    expected = {"POST /7/write": 400, "POST /7/query": 200, "GET /7/confirm": 400, "HEAD /7/confirm": 400}
    expected |= {"OPTIONS /7/confirm": 200, "POST /things": 200, "DELETE /things": 400, "POST /nowhere": 404}
    statuses = {
        line: client.open(prefix + line.split()[1], method=line.split()[0]).status_code for line in expected
    }
    assert statuses == expected
    answers = [client.post(f"{prefix}/7/write", headers=KEYED) for _ in "12"]
    assert [answer.headers.get("idempotent-replayed") for answer in answers] == [None, "true"]


def test_middleware_that_could_send_a_write_past_flask_is_refused_at_start_up():
    class ByHost:
        def __init__(self, app):
            self.app = app

    with pytest.raises(TypeError, match="ByHost stands between the layer and Flask"):
        WSGIIdempotencyMiddleware(ByHost(marked_app()), **LAYER)


def test_a_blueprints_authentication_comes_before_a_replay():
    app, api, users = Flask(__name__), Blueprint("api", __name__), {"a"}

    @api.before_request
    def authenticate():
        g.user = request.headers["x-user"] if request.headers["x-user"] in users else abort(401)
        request.get_data()  # As a check of a signature would.

    @api.post("/upload")
    def upload():
        return {"size": len(request.files["file"].read()), "attempt": current().number}

    app.wsgi_app = WSGIIdempotencyMiddleware(app.wsgi_app, store="memory://", scope=lambda _: g.user)
    app.register_blueprint(api)

    def send():
        return app.test_client().post(
            "/upload", headers=KEYED, data={"file": (io.BytesIO(bytes(2_000_000)), "a")}
        )

    assert send().json == {"size": 2_000_000, "attempt": 1}
    assert send().headers["idempotent-replayed"] == "true"
    users.clear()
    assert send().status_code == 401


def test_a_view_whose_result_cannot_be_serialized_does_not_run_again():
    app = Flask(__name__)
    app.wsgi_app = WSGIIdempotencyMiddleware(app.wsgi_app, **LAYER)
    app.post("/write")(lambda: {"charged": object()})
    first, again = (app.test_client().post("/write", headers=KEYED, buffered=True) for _ in "12")
    assert (first.status_code, again.json["code"]) == (500, "idempotency_outcome_unknown")


def test_every_answer_has_the_headers_of_after_request_once():
    app = Flask(__name__)
    app.wsgi_app = WSGIIdempotencyMiddleware(app.wsgi_app, **LAYER)
    app.post("/write")(lambda: "written")
    app.after_request(lambda response: response.headers.add("x-cors", "1") or response)
    requests = [(KEYED, "a"), (KEYED, "a"), (KEYED, "b"), ({"idempotency-key": "k"}, "a"), ({}, "a")]
    answers = [app.test_client().post("/write", headers=headers, data=data) for headers, data in requests]
    assert [answer.status_code for answer in answers] == [200, 200, 422, 401, 400]
    assert [answer.headers.getlist("x-cors") for answer in answers] == [["1"]] * 5


def test_a_plain_application_may_start_late_and_use_write():
    closed = []

    def app(environ, start_response):
        try:
            start_response("201 Created", [("X-A", "1"), ("X-A", "2")])(b"written ")
            yield environ["wsgi.input"].read()
            yield current().key.encode()
        finally:
            closed.append(True)

    client = Client(WSGIIdempotencyMiddleware(app, **LAYER))
    answers = [client.post("/é", headers=KEYED, data=b"body ", buffered=True) for _ in "12"]
    assert [(a.status_code, a.data, a.headers.getlist("x-a")) for a in answers] == [
        (201, b"written body k", ["1", "2"])
    ] * 2
    assert closed == [True]
    assert client.post("/", headers={"idempotency-key": "k"}).json["code"] == "idempotency_scope_required"


@pytest.mark.parametrize("fails", [False, True])
@pytest.mark.parametrize("where", ["close", "after the last chunk", "inside Flask", "Flask's stream"])
def test_a_success_is_not_replayed_before_a_late_commit_is_over(where, fails):
    meanwhile = []

    def commit():
        if meanwhile:  # Middleware inside the layer sees the retries too.
            return
        meanwhile.append("committing")
        meanwhile.append(client.post("/", headers=KEYED).status_code)
        if fails:
            raise ConnectionError

    def chunks():
        yield b"made"
        commit()

    def plain(environ, start_response):
        start_response("201 Created", [("Content-Length", "4")])
        return ClosingIterator([b"made"], commit) if where == "close" else chunks()

    app = Flask(__name__)
    app.post("/")(lambda: (chunks() if "stream" in where else "made", 201, {"Content-Length": "4"}))
    if where == "inside Flask":
        inner = app.wsgi_app
        app.wsgi_app = lambda *arguments: ClosingIterator(inner(*arguments), commit)
    client = Client(WSGIIdempotencyMiddleware(app if "Flask" in where else plain, **LAYER))
    with pytest.raises(ConnectionError) if fails else nullcontext():
        assert client.post("/", headers=KEYED, buffered=True).data == b"made"
    retry = client.post("/", headers=KEYED)
    assert (meanwhile[1], retry.status_code) == (409, 409 if fails else 201)
    assert not fails or retry.json["code"] == "idempotency_outcome_unknown"


def test_flasks_call_on_close_follows_the_response_and_cannot_undo_it():
    app = Flask(__name__)
    app.wsgi_app = WSGIIdempotencyMiddleware(app.wsgi_app, **LAYER)

    @app.post("/")
    def write():
        response = app.make_response("made")
        response.call_on_close(lambda: 1 / 0)
        return response

    first = app.test_client().post("/", headers=KEYED)
    assert first.data == b"made"
    with pytest.raises(ZeroDivisionError):
        first.close()
    assert app.test_client().post("/", headers=KEYED).data == b"made"


def streaming(environ, start_response):
    start_response("200 OK", [])
    return [b"a", b"b"]


def test_a_body_that_ends_early_runs_nothing():
    client = Client(WSGIIdempotencyMiddleware(streaming, **LAYER))
    cut = client.post("/", headers=KEYED, data=b"ab", environ_overrides={"CONTENT_LENGTH": "5"})
    assert (cut.status_code, cut.json["code"]) == (400, "idempotency_request_incomplete")
    assert client.post("/", headers=KEYED, data=b"abcde").data == b"ab"


def test_a_response_that_is_dropped_unclosed_does_not_hold_its_key_for_ever():
    app = WSGIIdempotencyMiddleware(streaming, lease=0.4, **LAYER)
    app(create_environ(method="POST", headers=KEYED), lambda *_: None)
    gc.collect()
    eventually(lambda: Client(app).post("/", headers=KEYED).json["code"] == "idempotency_not_replayable")
