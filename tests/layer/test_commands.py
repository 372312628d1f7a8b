"""`askonce keys` and `askonce proxy`."""

import json
import os
import subprocess
import sys
import threading
import uuid
from collections import Counter
from contextlib import closing
from datetime import timedelta
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import httpx2
import pytest
from click.testing import CliRunner
from fastapi import FastAPI, Response
from starlette.testclient import TestClient

from askonce.cli import main
from askonce.cli.proxy import worker_app
from askonce.idempotency import IdempotencyMiddleware, NotReplayableError, by_header, current, idempotent
from askonce.idempotency.stores import open_store
from tests.layer.rig import SHARED_STORES
from tests.support.programs import eventually, free_port, is_listening


def askonce(*arguments, **environment):
    return CliRunner().invoke(main, arguments, env=environment)


@pytest.mark.parametrize("store", SHARED_STORES)
def test_an_operator_settles_abandoned_keys(store, stores):
    def keys(*arguments):
        return askonce("keys", *arguments, ASKONCE_STORE=stores[store])

    @idempotent(store=stores[store], key="key", scope="user")
    def refund(key, user="a") -> str:
        if current().number == 1:
            raise KeyboardInterrupt
        return "private result"

    undone, happened, shared = (f"{name}-{uuid.uuid4()}" for name in ("undone", "happened", "shared"))
    for arguments in ((undone,), (happened,), (shared, "a"), (shared, "b")):
        with pytest.raises(KeyboardInterrupt):
            refund(*arguments)
    [listed] = json.loads(keys("list", "--state", "Abandoned", "--key", undone, "--json").stdout)
    assert listed["operation"].endswith(".refund")
    assert listed["id"] in keys("list", "--state", "abandoned").stdout
    assert "Several callers" in keys("release", shared).stderr

    assert keys("release", listed["id"].upper()).exit_code == 0
    assert refund(undone) == "private result"
    shown = keys("show", undone).stdout
    assert ("done" in shown.split(), "private" in shown) == (True, False)
    assert "not abandoned" in keys("release", undone).stderr
    assert keys("release", undone, "--force").exit_code == 0

    assert [keys("done", happened).exit_code for _ in "12"] == [0, 0]
    with pytest.raises(NotReplayableError):
        refund(happened)
    assert "No key 'other'" in keys("show", "other").stderr


@pytest.mark.parametrize("store", ["sqlite", "postgresql", "redis"])
def test_an_operator_finds_failures_by_route_type_and_age_and_settles_them_at_once(store, stores):
    def keys(*arguments, typed=None):
        return CliRunner().invoke(main, ["keys", *arguments, "--store", stores[store]], input=typed)

    def found(*filters):
        listed = keys("list", "--state", "abandoned", "--limit", "999", "--json", *filters)
        return [entry for entry in json.loads(listed.stdout) if shop in entry["operation"]]

    def post(path, key):
        return client.post(f"/{shop}{path}", headers={"x-user": shop, "idempotency-key": key}).status_code

    app, shop, broken = FastAPI(), uuid.uuid4().hex, [True]
    app.post("/{shop}/refunds/{order}")(lambda: broken and 1 / 0)
    app.post("/{shop}/orders")(lambda: broken and Response(status_code=502))
    app.add_middleware(IdempotencyMiddleware, store=stores[store], scope=by_header("x-user"))
    client = TestClient(app, raise_server_exceptions=False)
    assert {post(f"/refunds/{number}", f"{shop}-{number}") for number in range(140)} == {500}
    assert [post("/orders", f"{shop}-{name}") for name in "abc"] == [502] * 3

    refunds = f"post /{shop}/refunds/{{order}}/"
    assert {entry["failure"] for entry in found("--route", refunds)} == {"500 ZeroDivisionError"}
    assert all(entry["failed_at"] >= entry["started_at"] for entry in found())
    filters = [
        ("--failure", "502"),
        ("--failure", "zerodivisionerror"),
        ("--older-than", "1h"),
        ("--newer-than", "1h"),
    ]
    assert [len(found(*each)) for each in filters] == [3, 140, 0, 143]
    assert "ZeroDivisionError" in keys("list", "--route", refunds).stdout

    assert (keys("release").exit_code, keys("release", "--route", refunds, typed="n\n").exit_code) == (2, 1)
    assert (keys("done", f"{shop}-a", "misspelt").exit_code, len(found())) == (1, 143)
    assert keys("release", "--route", refunds, typed="y\n").stdout.count("is released") == 140
    assert keys("done", "-", typed=f"\ufeff{shop}-a\r\n{shop}-b\r\n\r\n").exit_code == 0
    broken.clear()
    assert [entry["key"] for entry in found()] == [f"{shop}-c"]
    assert [post("/refunds/8", f"{shop}-7"), post("/refunds/7", f"{shop}-7")] == [422, 200]
    assert post("/orders", f"{shop}-a") == 409


def test_a_run_that_takes_effect_after_its_key_was_released_is_reported(stores):
    events = []

    @idempotent(store=stores["sqlite"], key="key", name="refund", on_outcome=events.append)
    def refund(key) -> int:
        return askonce("keys", "release", key, "--force", "--store", stores["sqlite"]).exit_code

    assert (refund(str(uuid.uuid4())), [event.outcome for event in events]) == (0, ["lease_lost"])


def test_a_mistyped_store_is_reported_and_not_created(tmp_path):
    assert "There is no store" in askonce("keys", "list", "--store", f"sqlite:///{tmp_path}/typo.db").stderr
    assert list(tmp_path.iterdir()) == []
    down = askonce("keys", "list", "--store", f"redis://:secret@127.0.0.1:{free_port()}")
    assert (down.exit_code, "Cannot use the store" in down.stderr, "secret" in down.stderr) == (
        1,
        True,
        False,
    )


@pytest.mark.parametrize(
    ("arguments", "complaint"),
    [
        ([], "--scope-header"),
        (["--scope-header", "a", "--upstream", "localhost:3000"], "--upstream: expected http://"),
        (["--scope-header", "a", "--read-only", "reports"], "'reports' is not a route pattern"),
        (["--scope-header", "a", "--release-on", "200"], "300<=x<=599"),
        (["--scope-header", "a", "--ttl", "soon"], "not a duration"),
        (["--scope-header", "a", "--timeout", "0"], "--timeout is at least"),
        (["--scope-header", "a", "--workers", "2"], "cannot share memory://"),
    ],
)
def test_the_proxy_names_a_bad_setting(arguments, complaint):
    result = askonce("proxy", "--upstream", "http://127.0.0.1:1", "--store", "memory://", *arguments)
    assert (result.exit_code, complaint in result.stderr) == (2, True)


def test_looking_in_the_wrong_database_leaves_it_as_it_was(database_url):
    for _ in "12":
        assert "There is no store at" in askonce("keys", "list", "--store", database_url).stderr


class Upstream(BaseHTTPRequestHandler):
    def do_POST(self):
        body = self.rfile.read(int(self.headers.get("content-length", 0)))
        self.server.hits[self.path] += 1
        action = self.path.partition("?")[0].rpartition("/")[2]
        if action == "silent":
            self.server.finished.wait(60)
        if action in ("silent", "hangs-up"):
            return
        echo = json.dumps({"path": self.path, "headers": dict(self.headers), "body": body.decode()}).encode()
        self.send_response(int(action) if action.isdigit() else 201)
        self.send_header("Location", f"http://{self.headers['host']}/api/orders/7")
        self.send_header("Set-Cookie", "session=one")
        self.send_header("Content-Length", str(len(echo)))
        self.end_headers()
        self.wfile.write(echo)

    do_GET = do_POST

    def log_message(self, *_):
        pass


@pytest.fixture
def start_proxy(monkeypatch):
    """Runs the command up to where it would listen, and gives a client of it and its warnings."""

    def start(*arguments):
        result = askonce("proxy", "--upstream", url, "--store", "memory://", *arguments)
        assert result.exit_code == 0
        return TestClient(apps.pop()), result.stderr

    apps = []
    monkeypatch.setattr("uvicorn.run", lambda *_, **__: apps.append(worker_app()))
    monkeypatch.setattr("logging.basicConfig", lambda **_: None)
    # The collector is the test run's.
    monkeypatch.setattr(
        "askonce.cli.proxy.IdempotencyMiddleware",
        lambda app, **options: IdempotencyMiddleware(app, **options | {"tune_gc": False}),
    )
    with ThreadingHTTPServer(("127.0.0.1", 0), Upstream) as upstream:
        upstream.hits = start.hits = Counter()
        url = start.url = f"http://127.0.0.1:{upstream.server_port}"
        threading.Thread(target=upstream.serve_forever, args=[0.01]).start()
        yield start
        upstream.shutdown()


def test_the_proxy_can_refuse_as_stripe_would(start_proxy):
    client, _ = start_proxy("--scope-header", "x-user", "--stripe-errors")
    first, other = (
        client.post(path, headers={"x-user": "a", "idempotency-key": "k"}) for path in ("/a", "/b")
    )
    error = other.json()["error"]
    assert (first.status_code, other.status_code) == (201, 422)
    assert (error["type"], error["code"]) == ("idempotency_error", "idempotency_key_reused")
    assert "key" in error["message"]


def test_a_duration_is_written_with_its_unit_or_is_a_timedelta(start_proxy, tmp_path):
    url, minute = f"sqlite:///{tmp_path}/keys.db", timedelta(minutes=1)
    client, _ = start_proxy("--scope-header=a", "--ttl=7d", "--lease=1m", "--timeout=2m", "--store", url)
    client.post("/orders", headers={"a": "a", "idempotency-key": "k"})
    protect = idempotent(store=url, key="key", name="job", ttl=timedelta(days=2), lease=minute, wait=minute)
    protect(lambda key: 1)("k")
    with closing(open_store(url)) as store:
        kept = [timedelta(milliseconds=record.expires_at_ms - now_ms) for record, now_ms in store.scan()]
    assert sorted((time + minute).days for time in kept) == [2, 7]


def test_the_proxy_ignores_only_the_named_parts_of_a_webhooks_query(start_proxy):
    client, _ = start_proxy("--scope-header", "a", "--key-from", "/hook=body:id", "--ignore-query", "sig,at")
    for query in ("shop=a&sig=1&at=1", "at=2&sig=2&shop=a", "shop=b&sig=1&at=1"):
        assert client.post(f"/hook?{query}", json={"id": "event"}).status_code == 201
    assert start_proxy.hits == {"/hook?shop=a&sig=1&at=1": 1, "/hook?shop=b&sig=1&at=1": 1}


@pytest.mark.parametrize(
    ("arguments", "warns"),
    [(["Authorization"], True), (["a,cookie"], True), (["a"], False), (["cookie", "--auth-url"], False)],
)
def test_the_proxy_warns_of_a_scope_that_may_change_between_tries(start_proxy, arguments, warns):
    _, said = start_proxy("--scope-header", *arguments, *[start_proxy.url for _ in arguments[1:]])
    assert ("refreshed token" in said) == warns


def test_an_authentication_service_that_names_nobody_is_blamed(start_proxy, caplog):
    client, _ = start_proxy("--scope-header", "x-user", "--auth-url", f"{start_proxy.url}/whoami")
    answer = client.post("/orders", headers={"x-user": "a", "idempotency-key": "k"})
    assert (answer.status_code, start_proxy.hits) == (401, {"/whoami": 1})
    assert "service did not name the caller" in answer.text
    assert "Check --scope-header against the headers that it sent: server, date, location" in caplog.text
    assert "session=one" not in caplog.text


class TestProxy:
    @pytest.fixture(scope="class")
    @staticmethod
    def proxy(tmp_path_factory):
        port, upstream_port, folder = free_port(), free_port(), tmp_path_factory.mktemp("proxy")
        command = [
            sys.executable,
            "-m",
            "askonce",
            "proxy",
            "--port",
            str(port),
            "--release-on",
            "302,503,529",
        ]
        environment = {
            "ASKONCE_PROXY_UPSTREAM": f"http://127.0.0.1:{upstream_port}/api/\n",
            "ASKONCE_PROXY_SCOPE_HEADER": "X-API-Key, x-tenant",
            "ASKONCE_PROXY_READ_ONLY": "POST /search, /reports/*",
            "ASKONCE_PROXY_TIMEOUT": "3",
            "ASKONCE_PROXY_KEY_FROM": "/hooks/*=body:event.id",
            "ASKONCE_PROXY_OPTIONAL_SCOPE_HEADER": "x-account",
            "ASKONCE_PROXY_VARY": "api-version",
            "ASKONCE_PROXY_SECRET": "new, old",
        }
        process = subprocess.Popen(command, cwd=folder, env=os.environ | environment)
        try:
            eventually(lambda: is_listening(port))

            def post(path, key=None, **more):
                headers = {"x-api-key": "a", "x-tenant": "t", "idempotency-key": key or path}
                url = f"http://127.0.0.1:{port}{path}"
                return httpx2.post(url, **{"headers": headers, "timeout": 60, "verify": False} | more)

            post.unreachable = post("/early")
            with ThreadingHTTPServer(("127.0.0.1", upstream_port), Upstream) as upstream:
                upstream.hits, upstream.finished = Counter(), threading.Event()
                post.hits = upstream.hits
                threading.Thread(target=upstream.serve_forever).start()
                yield post
                upstream.finished.set()
                upstream.shutdown()
        finally:
            process.terminate()
            process.wait()

    def test_a_request_arrives_as_it_was_sent(self, proxy):
        proxy("/sets-a-cookie")
        first, again = (proxy("/a%2Fb/orders?q=%C3%A9+x", content=b"order") for _ in "12")
        seen = first.json()
        assert (seen["path"], seen["body"]) == ("/api/a%2Fb/orders?q=%C3%A9+x", "order")
        assert (seen["headers"]["x-forwarded-for"], "cookie" in seen["headers"]) == ("127.0.0.1", False)
        assert (first.headers["location"], len(first.headers.get_list("date"))) == ("/orders/7", 1)
        assert (again.content, proxy.hits[seen["path"]]) == (first.content, 1)

    def test_patterns_and_scope(self, proxy):
        statuses = [proxy(path, headers={}).status_code for path in ("/search", "/reports/a", "/orders")]
        assert statuses == [201, 201, 400]
        assert proxy("/orders", headers={"x-api-key": "a", "idempotency-key": "k"}).status_code == 401
        assert proxy("/%2e%2e/admin").json()["code"] == "invalid_path"

    def test_webhooks_accounts_and_versions(self, proxy):
        for attempt in (1, 2):
            assert (
                proxy("/hooks/a", headers={}, json={"event": {"id": "e"}, "try": attempt}).status_code == 201
            )
        headers = {"x-api-key": "a", "x-tenant": "t", "idempotency-key": "accounts"}
        others = [{}, {"x-account": "1"}, {"x-account": "1"}, {"api-version": "2"}]
        assert [proxy("/accounts", headers=headers | more).status_code for more in others] == [201] * 3 + [
            422
        ]
        assert (proxy.hits["/api/hooks/a"], proxy.hits["/api/accounts"]) == (1, 2)

    def test_a_request_that_was_never_sent_may_be_retried(self, proxy):
        assert (proxy.unreachable.json()["code"], proxy("/early").status_code) == (
            "upstream_unreachable",
            201,
        )

    @pytest.mark.parametrize(
        ("path", "first", "second"),
        [
            ("/404", 404, 404),
            ("/503", 503, 503),
            ("/500", 500, 409),
            ("/hangs-up", 502, 409),
            ("/silent", 504, 409),
        ],
    )
    def test_a_key_is_released_only_when_nothing_was_done(self, proxy, path, first, second):
        assert proxy(path).status_code == first
        retry = proxy(path)
        assert (retry.status_code, proxy.hits[f"/api{path}"]) == (second, 1 if second == 409 else 2)
        assert second != 409 or retry.json()["code"] == "idempotency_outcome_unknown"
