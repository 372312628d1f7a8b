"""The layer's examples run, and its reference leaves nothing out."""

import hmac
import json
import re
import shlex
import sqlite3
import subprocess
import threading
import time
import uuid
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path
from unittest.mock import Mock

import pytest
from celery import Celery
from fastapi import Depends, FastAPI, Request
from fastapi.responses import JSONResponse
from prometheus_client import CollectorRegistry, Counter
from sqlalchemy import create_engine, func, select
from sqlalchemy.orm import DeclarativeBase, Mapped, Session, mapped_column
from starlette.middleware.cors import CORSMiddleware
from starlette.testclient import TestClient

from askonce import idempotency
from askonce.cli import main
from askonce.cli.proxy import proxy
from askonce.idempotency import IdempotencyMiddleware, KeyOutcome
from askonce.idempotency.http.markers import MARKERS
from askonce.idempotency.http.settings import Options
from tests.docs.shell import sh
from tests.layer.test_proxy_upstream import uvicorn_thread
from tests.support.cli import cli_runner
from tests.support.examples import code_blocks, manual
from tests.support.programs import eventually, free_port, is_listening, require
from tests.support.receiver import Receiver
from tests.support.server import http

EXAMPLES = code_blocks("layer.md", "python") + code_blocks("layer-reference.md", "python")
KEYED = {"Idempotency-Key": "order-1"}


def example(containing):
    (found,) = [block for block in EXAMPLES if containing in block]
    return found


def application(code, options=(), **names):
    """A client of an application in which this fragment has been written."""
    app = FastAPI()
    app.add_middleware(IdempotencyMiddleware, store="sqlite:///keys.db", scope=lambda _: 7, **dict(options))
    exec(code, vars(idempotency) | {"__name__": __name__, "app": app, "private": app} | names)
    return TestClient(app, raise_server_exceptions=False)


@pytest.mark.parametrize("mark", ["def place_order", "Flask(", "caller = by_header", "class Refund"])
def test_a_whole_example_protects_its_application(mark, tmp_path):
    exec(example(mark), names := {"__name__": __name__})
    if app := names.get("app"):
        if "place_order" not in names:
            app.post("/orders")(lambda: {"id": uuid.uuid4().hex})
        client = app.test_client() if "Flask" in names else TestClient(app)
        first, again = (client.post("/orders", json={}, headers=KEYED | {"x-api-key": "demo"}) for _ in "12")
        assert (first.status_code, again.text) == (200, first.text)
    assert (tmp_path / "keys.db").exists()


def test_a_browser_may_send_a_key_and_read_what_the_layer_adds():
    options = ", ".join(re.findall(r"`(\w+_headers=.*?)`", manual("layer.md")))
    code = f'app.add_middleware(CORSMiddleware, allow_origins=["*"], allow_methods=["*"], {options})'
    client = application(code + '\napp.post("/orders")(lambda: {})', CORSMiddleware=CORSMiddleware)
    client.headers["Origin"] = "https://shop.test"
    asking = {"Access-Control-Request-Method": "POST", "Access-Control-Request-Headers": "idempotency-key"}
    assert client.options("/orders", headers=asking).status_code == 200
    _, replay, refusal = (client.post("/orders", headers=headers) for headers in (KEYED, KEYED, {}))
    for answer, name in ((replay, "Idempotent-Replayed"), (refusal, "Idempotency-Error")):
        assert name in answer.headers
        assert name in answer.headers["Access-Control-Expose-Headers"]


def test_a_handler_says_how_far_it_got():
    payments = Mock(**{"charge.side_effect": [ConnectionRefusedError, None]})
    body = example("attempt.irreversible()").replace("\n", "\n    ")
    code = f'@app.post("/orders")\ndef order_one():\n    {body}'
    client = application(code, payments=payments, order=1, send_receipt=Mock(side_effect=OSError))
    replayed = [client.post("/orders", headers=KEYED).headers.get("idempotent-replayed") for _ in "123"]
    assert (replayed, payments.charge.call_count) == ([None, None, "true"], 2)


def test_a_read_only_route_needs_no_key():
    assert application(example("@read_only"), Filters=dict).post("/reports/query", json={}).status_code == 200


def test_a_webhook_runs_once_and_only_if_it_is_signed():
    builds, body = Mock(), b'{"after": "4f1c"}'
    client = application(
        example("github_sender"), builds=builds, hmac=hmac, Request=Request, GITHUB_SECRET=b"s"
    )

    def deliver(secret):
        signature = "sha256=" + hmac.new(secret, body, "sha256").hexdigest()
        headers = {
            "X-GitHub-Delivery": "1",
            "X-Hub-Signature-256": signature,
            "Content-Type": "application/json",
        }
        return client.post("/hooks/github", content=body, headers=headers).status_code

    assert ([deliver(b"other"), deliver(b"s"), deliver(b"s")], builds.start.call_count) == (
        [401, 200, 200],
        1,
    )


def test_a_response_is_committed_with_its_work(tmp_path):
    class Base(DeclarativeBase):
        pass

    class Post(Base):
        __tablename__ = "posts"
        id: Mapped[int] = mapped_column(primary_key=True)
        text: Mapped[str]

    def get_db():
        with Session(engine) as session:
            yield session

    Base.metadata.create_all(engine := create_engine(f"sqlite:///{tmp_path}/keys.db"))
    names = {
        "Post": Post,
        "Session": Session,
        "Depends": Depends,
        "get_db": get_db,
        "JSONResponse": JSONResponse,
    }
    client = application(example("@transactional"), **names)
    assert [client.post("/posts?text=hi", headers=KEYED).json() for _ in "12"] == [{"id": 1}] * 2
    with Session(engine) as session:
        assert session.scalar(select(func.count(Post.id))) == 1


def test_a_celery_task_charges_once():
    names = {"__name__": __name__, "app": Celery(set_as_current=False), "payments": Mock()}
    names["payments"].charge.side_effect = lambda *_, **__: uuid.uuid4().hex
    exec(example("@app.task").replace("postgresql://app@db/shop", "sqlite:///keys.db"), names)
    assert len({names["charge"].apply(("A-1", 500)).get() for _ in "12"}) == 1


def test_refusals_are_shaped_and_outcomes_counted():
    registry, names = CollectorRegistry(), {"app": Mock()}
    names["Counter"] = lambda *arguments: Counter(*arguments, registry=registry)
    exec(example("shape_refusal") + example("on_outcome"), names)
    options = names["app"].add_middleware.call_args.kwargs | {"shape_refusal": names["shape_refusal"]}
    client = application('app.post("/orders")(lambda: {})', options)
    assert client.post("/orders").json()["error"]["type"] == "idempotency_error"
    assert registry.get_sample_value("idempotency_outcomes_total", {"outcome": "key_required"}) == 1


@contextmanager
def started(line, port):
    with subprocess.Popen([*line.split(), "--port", str(port)]) as process:
        try:
            eventually(lambda: is_listening(port))
            yield
        finally:
            process.terminate()


def test_the_first_example_answers_its_curl_line_alike_twice():
    require("curl", "curl")
    Path("main.py").write_text(example("def place_order"))
    [curl], port = code_blocks("layer.md", "sh"), free_port()
    with started("uvicorn main:app", port):
        first, again = (sh(curl.replace("localhost:8000", f"127.0.0.1:{port}")).splitlines() for _ in "12")
    assert (json.loads(first[-1])["item"], again[-1]) == ("book", first[-1])


@pytest.fixture
def refund_in_progress(monkeypatch):
    """The recipes, pointed at an API whose first try is still running, and a way to end that try."""
    monkeypatch.setenv("no_proxy", "*")
    running, may_end = threading.Event(), threading.Event()
    code = 'app.post("/v1/refunds")(lambda: running.set() or may_end.wait(60) and "refunded")'
    app = application(code, running=running, may_end=may_end).app
    headers = {"Idempotency-Key": "refund-1841"}
    with uvicorn_thread(app) as port, ThreadPoolExecutor() as pool:
        url = f"http://127.0.0.1:{port}"
        first = pool.submit(http().post, f"{url}/v1/refunds", headers=headers, content='{"order": 1841}')
        assert running.wait(60)
        yield (
            lambda language: code_blocks("retries.md", language)[-1].replace("http://127.0.0.1:8000", url),
            lambda *_: may_end.set() or first.result(),
        )
        may_end.set()


def test_requests_waits_out_a_try_in_progress(refund_in_progress, monkeypatch):
    recipe, end = refund_in_progress
    monkeypatch.setattr("urllib3.util.retry.time", Mock(wraps=time, sleep=end))
    exec(recipe("python"), names := {})
    with names["api"]:
        answer = names["refund"](1841)
    assert (answer.json(), answer.raw.retries.history[0].status) == ("refunded", 409)
    assert not names["retry"].is_retry("POST", 409, has_retry_after=False)


def test_curl_does_not_stop_at_a_try_in_progress(refund_in_progress):
    """Its shortest pause is a second, so a second curl stands in for the retry that the first announces."""
    require("curl", "curl")
    recipe, end = refund_in_progress
    with subprocess.Popen(["bash", "-c", "exec " + recipe("sh")], stderr=subprocess.PIPE, text=True) as curl:
        will_retry = any("retry" in line.lower() for line in curl.stderr)
        curl.terminate()
    end()
    sh(recipe("sh"))
    assert (will_retry, Path("refund.json").read_text()) == (True, '"refunded"')


DJANGO_SITE = """
import django, uuid
from django import conf, http, test, urls
MIDDLEWARE = []
{example}
conf.settings.configure(
    MIDDLEWARE=MIDDLEWARE, ASKONCE_IDEMPOTENCY=ASKONCE_IDEMPOTENCY, ROOT_URLCONF="__main__",
    SECRET_KEY="s" * 50, ALLOWED_HOSTS=["*"],
    DATABASES=dict(default=dict(ENGINE="django.db.backends.sqlite3", NAME="site.db")),
)
def signed_in(respond):
    user = type("User", (), dict(pk=7, is_authenticated=True))()
    return lambda request: setattr(request, "user", user) or respond(request)
MIDDLEWARE.insert(0, "__main__.signed_in")
django.setup()
urlpatterns = [urls.re_path("", lambda request: http.HttpResponse(uuid.uuid4().hex))]
post = test.Client().post
print(post("/orders").status_code, post("/accounts/login/").status_code)
print(len(set(post("/orders", headers={{"Idempotency-Key": "order-1"}}).content for _ in "12")))
"""


def test_the_django_settings_protect_all_but_the_routes_that_they_name():
    Path("manage.py").write_text(DJANGO_SITE.format(example=example("MIDDLEWARE +=")))
    assert sh("python manage.py").split() == ["400", "200", "1"]


def test_a_store_of_ones_own_gets_the_contract():
    start = "import pytest\nfrom askonce.idempotency.stores.memory import MemoryStore as MyStore\n"
    Path("test_store.py").write_text(start + example("StoreContract"))
    assert " passed" in sh("python -m pytest --disable-plugin-autoload")


def keys(line, **options):
    """In this process, since each start of another costs half a second."""
    result = cli_runner().invoke(main, shlex.split(line, comments=True)[1:], **options)
    assert result.exit_code == 0, result.output
    return result.stdout


def test_the_proxy_replays_and_its_abandoned_keys_are_settled():
    require("curl", "curl")
    (start, curl), port = code_blocks("proxy.md", "sh")[0].splitlines(), free_port()
    curl = curl.replace("localhost:8643", f"127.0.0.1:{port}")
    _, list_them, show, release, done = code_blocks("layer-reference.md", "sh")[0].splitlines()
    with Receiver(500, 500) as api, started(start.replace("http://127.0.0.1:3000", api.url), port):
        sh(curl + "\n" + (other := curl.replace("order-1", "order-2")))
        assert "idempotency_outcome_unknown" in sh(curl)
        assert "order-1" in keys(list_them)
        assert "abandoned" in keys(show.replace("KEY", "order-1"))
        keys(release.replace("KEY…", "order-1"))
        keys(done.replace("KEY…", "order-2"))
        assert ["idempotent-replayed" in sh(curl).lower() for _ in "12"] == [False, True]
        assert "idempotency_not_replayable" in sh(other)
        assert len(api.received) == 3


def test_the_keys_of_an_incident_are_released_together():
    settling, release = code_blocks("layer-reference.md", "sh")
    variable = re.match(r"export (\w+)=", settling)[1]
    refund = Mock(side_effect=[sqlite3.OperationalError, OSError, "refunded"])
    client = application('app.post("/v1/refunds/{n}")(lambda n: refund())', refund=refund)

    def statuses():
        return [client.post(f"/v1/refunds/{n}", headers={"Idempotency-Key": n}).status_code for n in "12"]

    assert statuses() == [500, 500]
    keys(release, input="y", env={variable: "sqlite:///keys.db"})
    assert statuses() == [200, 409]


def test_the_proxy_asks_who_the_caller_is():
    start, port, answer = code_blocks("proxy.md", "sh")[1], free_port(), (200, {"x-user-id": "7"})
    with Receiver(answer, 201, answer) as api, started(start.replace("http://127.0.0.1:3000", api.url), port):
        for token in ("old", "refreshed"):
            sent = http().post(f"http://127.0.0.1:{port}/orders", headers=KEYED | {"Authorization": token})
            assert sent.status_code == 201
        assert [one.path for one in api.received] == ["/whoami", "/orders", "/whoami"]


def test_everything_is_documented():
    text = manual("layer.md") + manual("layer-reference.md") + manual("proxy.md")
    names = [*Options.__annotations__, *MARKERS, *KeyOutcome, *(option.opts[0] for option in proxy.params)]
    assert [name for name in names if f"{name}`" not in text] == []
