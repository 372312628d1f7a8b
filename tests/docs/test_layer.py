"""The layer's examples run, and its reference leaves nothing out."""

import hmac
import subprocess
import uuid
from contextlib import contextmanager
from unittest.mock import Mock

import pytest
from celery import Celery
from fastapi import Depends, FastAPI, Request
from fastapi.responses import JSONResponse
from prometheus_client import CollectorRegistry, Counter
from sqlalchemy import create_engine, func, select
from sqlalchemy.orm import DeclarativeBase, Mapped, Session, mapped_column
from starlette.testclient import TestClient

from askonce import idempotency
from askonce.cli.proxy import proxy
from askonce.idempotency import IdempotencyMiddleware, KeyOutcome
from askonce.idempotency.http.markers import MARKERS
from askonce.idempotency.http.settings import Options
from tests.docs.shell import sh
from tests.support.examples import code_blocks, manual
from tests.support.programs import eventually, free_port, is_listening, require
from tests.support.receiver import Receiver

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


def test_the_proxy_replays_and_its_abandoned_key_is_settled():
    require("curl", "curl")
    (start, curl), port = code_blocks("proxy.md", "sh")[0].splitlines(), free_port()
    curl = curl.replace("localhost:8643", f"127.0.0.1:{port}")
    _, list_them, _, release, _ = code_blocks("layer-reference.md", "sh")[0].splitlines()
    with Receiver(500) as api, started(start.replace("http://127.0.0.1:3000", api.url), port):
        sh(curl)
        assert "idempotency_outcome_unknown" in sh(curl)
        assert "order-1" in sh(list_them)
        sh(release.replace("KEY…", "order-1"))
        assert ["idempotent-replayed" in sh(curl).lower() for _ in "12"] == [False, True]
        assert len(api.received) == 2


def test_everything_is_documented():
    text = manual("layer.md") + manual("layer-reference.md") + manual("proxy.md")
    names = [*Options.__annotations__, *MARKERS, *KeyOutcome, *(option.opts[0] for option in proxy.params)]
    assert [name for name in names if f"{name}`" not in text] == []
