import asyncio
import gzip
import io
import json
import threading
import time
from email.utils import formatdate
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from uuid import UUID

import httpx2
import pytest
from hypothesis import given
from hypothesis import strategies as st

from askonce.client.flow import run
from askonce.client.retry import retrying
from askonce.client.transport import AsyncRetryTransport, Retry, RetryTransport
from tests.support.lossy_proxy import Fault, LossyProxy

QUICK = Retry(attempts=4, first_pause=0.001)
PROBLEM = {"Content-Type": "application/problem+json"}


def problem(status, code):
    return status, PROBLEM, json.dumps({"code": code}).encode()


class Scripted(BaseHTTPRequestHandler):
    def answer(self):
        self.rfile.read(int(self.headers["Content-Length"] or 0))
        status, headers, body = self.server.script.pop(0) if self.server.script else (201, {}, b"created")
        self.send_response_only(status)
        for name, value in headers.items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(body)

    do_GET = do_POST = do_PUT = do_PATCH = do_DELETE = answer


@pytest.fixture
def api():
    """A proxy in front of a server that gives the answers in `api.script`, and 201 after those."""
    with ThreadingHTTPServer(("127.0.0.1", 0), Scripted) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        with LossyProxy(f"http://127.0.0.1:{server.server_port}") as proxy:
            proxy.script = server.script = []
            yield proxy
        server.shutdown()


@pytest.fixture(params=["sync", "async"])
def send(request, api):
    def send_sync(method, chunks=None, **options):
        with httpx2.Client(transport=RetryTransport(retry=QUICK)) as client:
            return client.request(method, api.url, content=chunks and iter(chunks), **options)

    async def stream(chunks):
        for chunk in chunks:
            yield chunk

    async def send_async(method, chunks=None, **options):
        async with httpx2.AsyncClient(transport=AsyncRetryTransport(retry=QUICK)) as client:
            return await client.request(method, api.url, content=chunks and stream(chunks), **options)

    return send_sync if request.param == "sync" else lambda *a, **k: asyncio.run(send_async(*a, **k))


def keys(api):
    return [request.headers["Idempotency-Key"] for request in api.seen]


@pytest.mark.parametrize("fault", Fault)
def test_a_lost_answer_is_retried_under_the_same_key(api, send, fault):
    api.inject(fault, times=2)
    response = send("POST", json={"cents": 100})
    assert (response.status_code, response.text) == (201, "created")
    assert keys(api) == [response.request.headers["Idempotency-Key"]] * 3
    assert response.elapsed.total_seconds() > 0


def test_each_write_gets_its_own_uuid_and_a_read_gets_none(api, send):
    for method in ["GET", "POST", "POST", "PUT", "PATCH", "DELETE"]:
        send(method)
    read, *writes = keys(api)
    assert read is None
    assert len({UUID(key) for key in writes}) == 5


def test_the_callers_key_is_kept(api, send):
    api.script += [(503, {}, b""), (429, {}, b"")]
    assert send("POST", headers={"idempotency-key": "order-7"}).status_code == 201
    assert keys(api) == ["order-7"] * 3


def test_in_progress_is_waited_out_without_using_up_attempts(api, send):
    status, headers, body = problem(409, "idempotency_in_progress")
    api.script += [(status, headers, body)] * 4
    api.script += [(status, headers | {"Content-Encoding": "gzip"}, gzip.compress(body))]
    assert send("POST").status_code == 201
    assert keys(api) == keys(api)[:1] * 6


@pytest.mark.parametrize(
    "answer",
    [
        problem(409, "idempotency_outcome_unknown"),
        problem(504, "idempotency_outcome_unknown"),
        problem(422, "idempotency_key_reused"),
        (500, {"Idempotent-Replayed": "true"}, b"charged, then failed"),
        (409, PROBLEM, b"[not json"),
        (409, PROBLEM, b"[]"),
        (400, {}, b"no"),
        (429, {"Retry-After": "3600"}, b"later than the caller will wait"),
    ],
)
def test_a_final_answer_is_returned_at_once(api, send, answer):
    api.script.append(answer)
    response = send("POST")
    assert (response.status_code, response.content, len(api.seen)) == (answer[0], answer[2], 1)


def test_the_failure_that_left_the_outcome_unknown_is_handed_back(api, send):
    unknown = 409, {"Idempotency-Error": "idempotency_outcome_unknown"}, b"in the API's own shape"
    in_progress = problem(409, "idempotency_in_progress")
    api.script += [(503, {}, b"busy"), (500, {}, b"what went wrong"), in_progress, unknown]
    assert send("POST").text == "what went wrong"
    api.script += [problem(503, "idempotency_store_unavailable"), unknown]
    assert send("POST").status_code == 409


@pytest.mark.parametrize(("error", "status"), [(httpx2.ConnectError, 500), (httpx2.ReadError, 409)])
def test_a_try_that_sent_nothing_does_not_hide_the_failure(error, status):
    unknown = httpx2.Response(409, headers={"Idempotency-Error": "idempotency_outcome_unknown"})
    answers = iter([httpx2.Response(500), None, unknown])

    def answer(request):
        if (response := next(answers)) is None:
            raise error("lost")
        return response

    with httpx2.Client(transport=RetryTransport(httpx2.MockTransport(answer), retry=QUICK)) as client:
        assert client.post("http://127.0.0.1/").status_code == status


def test_the_last_answer_or_error_reaches_the_caller(api, send):
    api.script += [(500, {}, b"%d" % n) for n in range(4)]
    assert send("POST").text == "3"
    api.inject(Fault.DROP_RESPONSE, times=4)
    with pytest.raises(httpx2.TransportError):
        send("POST")
    assert len(api.seen) == 8


def test_a_body_that_can_be_read_once_is_sent_whole_each_time(api, send):
    chunks = [b"a" * 5_000_000, b"b" * 5_000_000]
    api.inject(Fault.DROP_RESPONSE)
    send("POST", chunks)
    assert [request.body == b"".join(chunks) for request in api.seen] == [True, True]
    api.inject(Fault.DROP_RESPONSE)
    send("POST", files={"report": io.BytesIO(b"x,y\n1,2\n")})
    assert b"x,y\n1,2\n" in api.seen[2].body == api.seen[3].body


def test_a_refreshed_token_keeps_the_key_and_a_redirect_gets_a_new_one(api, send):
    class Refreshing(httpx2.Auth):
        def auth_flow(self, request):
            if (yield request).status_code == 401:
                yield request

    api.script += [(401, {}, b""), (307, {"Location": "/moved"}, b"")]
    send("POST", auth=Refreshing(), follow_redirects=True)
    first, refreshed, redirected = keys(api)
    assert first == refreshed != redirected


def test_a_stream_is_handed_over_before_it_ends():
    produced = []

    def events():
        for event in [b"one", b"two"]:
            produced.append(event)
            yield event

    transport = RetryTransport(httpx2.MockTransport(lambda request: httpx2.Response(200, content=events())))
    with httpx2.Client(transport=transport).stream("POST", "http://127.0.0.1/") as response:
        assert (next(response.iter_raw()), produced) == (b"one", [b"one"])


def pauses_after(retry_after):
    pauses = []
    answers = iter([httpx2.Response(503, headers={"Retry-After": retry_after}), httpx2.Response(200)])
    run(retrying(httpx2.Request("GET", "http://127.0.0.1/"), QUICK), lambda _: next(answers), pauses.append)
    return pauses


def test_retry_after_is_read_as_seconds_or_as_a_date(monkeypatch):
    monkeypatch.setattr(time, "time", lambda: 1_800_000_000)
    for value, seconds in [("7", 7), (formatdate(1_800_000_020, usegmt=True), 20), ("soon", 0), ("-1", 0)]:
        assert pauses_after(value) == [pytest.approx(seconds, abs=0.002)]


@given(st.integers(0, 10_000))
def test_pauses_double_with_jitter_up_to_their_cap(count):
    longest = min(5, 0.25 * 2 ** min(count, 10))
    assert longest / 2 <= Retry().pause(count) <= longest
