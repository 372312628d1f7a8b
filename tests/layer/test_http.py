"""What every HTTP interface does on every store, through real servers."""

import gzip
import hashlib
import threading
from http.client import HTTPException

import httpx2
import pytest

from askonce.client.transport import RetryTransport
from tests.layer.rig import INTERFACES, SHARED_STORES, Operation, answer_of
from tests.layer.work import BINARY
from tests.support.programs import eventually

WITH_OTHER_MIDDLEWARE = ["fastapi-inner-middleware", "fastapi-outer-middleware"]
SETUPS = [(interface, store) for interface in INTERFACES for store in SHARED_STORES]
SETUPS += [(interface, "memory") for interface in WITH_OTHER_MIDDLEWARE]


def on(wanted):
    return pytest.mark.parametrize("new", [s for s in SETUPS if wanted(*s)], indirect=True, ids="-".join)


# The store plays no part in these.
on_each_interface = on(lambda _, store: store in ("sqlite", "memory"))


@pytest.fixture(params=SETUPS, ids="-".join)
def new(request, servers, stores):
    interface, store = request.param
    return lambda path="/work/plain", **query: Operation(servers, interface, stores[store], query, path)


def assert_replays(operation, first, **how):
    again = operation.send(**how)
    assert (first.replayed, again.replayed) == (False, True)
    assert (again.status, again.body, operation.runs) == (first.status, first.body, 1)
    return again


@on_each_interface
def test_every_write_needs_a_key(new):
    for method in ("POST", "PUT", "PATCH", "DELETE"):
        operation = new()
        for key, code in ((None, "key_required"), ('""', "key_required"), ("k" * 256, "key_invalid")):
            answer = operation.send(method=method, idempotency_key=key)
            assert (answer.status, answer.code, operation.runs) == (400, code, 0)
        assert_replays(operation, operation.send(method=method), method=method)


def test_a_key_belongs_to_one_request(new):
    operation = new()
    first = operation.send()
    others = [operation.target(extra="1"), operation.target("/work/other")]
    for change in ({"body": b"other"}, {"method": "PUT"}, *({"target": target} for target in others)):
        answer = operation.send(**change)
        assert (answer.status, answer.code) == (422, "key_reused")
    assert_replays(operation, first, idempotency_key=f'"{operation.name}"')


def test_callers_who_send_one_key_never_meet(new):
    operation = new()
    identities = [("a", "t"), ("b", "t"), ("a", "u"), ("a:b", "c"), ("a", "b:c")]
    callers = [{"authorization": f"Bearer {user}", "x_tenant": tenant} for user, tenant in identities]
    bodies = [operation.send(**caller).body for caller in callers]
    assert len(set(bodies)) == operation.runs == len(callers)
    assert [operation.send(**caller).body for caller in callers] == bodies


def test_a_refreshed_token_replays_and_a_revoked_one_does_not(new, servers):
    operation = new()
    token = f"a.{operation.name}"
    first = operation.send(authorization=f"Bearer {token}")
    (servers.folder / f"{token}.revoked").touch()
    refused = operation.send(authorization=f"Bearer {token}")
    assert (refused.status, refused.headers["www-authenticate"], refused.replayed) == (401, "Bearer", False)
    assert_replays(operation, first, authorization="Bearer a.refreshed")


def test_a_failure_frees_the_key_only_if_it_is_a_refusal(new):
    for failure, status in (("raise", 500), ("401", 401), ("429", 429), ("500", 500), ("503", 503)):
        operation = new(fail=failure)
        assert operation.send().status == status
        retry = operation.send()
        if status == 500 or (status, operation.interface) == (503, "proxy"):
            assert (retry.code, operation.runs) == ("outcome_unknown", 1)
            assert f"failed with status {status}".encode() in retry.body or failure == "raise"
        else:
            assert (retry.status, retry.replayed, operation.runs) == (201, False, 2)


@on(lambda interface, _: interface != "proxy")
def test_a_key_that_a_failure_freed_still_belongs_to_its_request(new):
    for path, failure in (("/work/harmless", "raise"), ("/work/rerun", "500"), ("/work/plain", "503")):
        operation = new(path, fail=failure)
        operation.send()
        assert (operation.send(body=b"another amount").code, operation.runs) == ("key_reused", 1)
        assert (operation.send().status, operation.runs) == (201, 2)


@on_each_interface
def test_a_refused_request_may_be_mended_under_its_key(new):
    operation = new(fail="422")
    assert [operation.send(body=body).status for body in (b"misspelt", b"mended")] == [422, 201]


@on(lambda interface, _: interface != "proxy")
def test_a_failure_after_an_irreversible_step_is_replayed(new):
    for failure, status in (("raise", 500), ("402", 402)):
        operation = new(fail=failure, irreversible="")
        first, again = operation.send(), operation.send()
        assert (first.status, again.status, again.replayed, operation.runs) == (status, status, True, 1)


def test_awkward_responses_replay_faithfully(new):
    def lasting(answer):
        framing = ("date", "content-length", "transfer-encoding", "connection", "idempotent-replayed")
        return sorted((k.lower(), v) for k, v in answer.headers.items() if k.lower() not in framing)

    statuses = {"empty": 204, "redirect": 303, "binary": 200, "gzip": 200, "stream": 200, "cookie": 201}
    for shape, status in statuses.items():
        operation = new(shape=shape)
        first = operation.send()
        again = assert_replays(operation, first)
        assert first.status == status
        assert lasting(again) == [header for header in lasting(first) if header[0] != "set-cookie"]
        assert bool(first.headers["set-cookie"]) == (shape == "cookie")


def test_two_megabytes_either_way(new):
    operation, upload = new(shape="large"), BINARY * 8192
    first = operation.send(body=upload)
    assert first.body.endswith(hashlib.sha256(upload).hexdigest().encode() + upload)
    assert_replays(operation, first, body=upload)


@on(lambda interface, store: store == "sqlite" and interface != "django")  # Django on WSGI reads none.
def test_a_chunked_upload_is_the_same_request(new):
    operation = new()
    assert_replays(operation, operation.send(body=iter([b"or", b"der"])), body=b"order")


@on_each_interface
def test_limits(new):
    operation = new(shape="huge")
    # The declared length is enough, except that Django on ASGI reads a body before any middleware runs.
    body = bytes(3_000_001 if operation.interface == "django-asgi" else 0)
    refused = operation.send(body=body, content_length="3000001")
    assert (refused.status, refused.code, operation.runs) == (413, "request_too_large", 0)
    assert operation.send().body == BINARY * 12_000
    again = operation.send()
    assert (again.status, again.code, operation.runs) == (409, "not_replayable", 1)


@on_each_interface
def test_an_upload_with_a_new_boundary_replays(new):
    def upload(boundary, content):
        part = 'Content-Disposition: form-data; name="file"; filename="a.txt"'
        body = f"--{boundary}\r\n{part}\r\n\r\n{content}\r\n--{boundary}--\r\n"
        return {"body": body.encode(), "content_type": f"multipart/form-data; boundary={boundary}"}

    operation = new()
    assert_replays(operation, operation.send(**upload("one", "one two")), **upload("another", "one two"))
    assert operation.send(**upload("one", "changed")).code == "key_reused"


def test_a_client_that_hangs_up_mid_handler_gets_the_response_on_retry(new):
    operation = new(hold="1")
    connection = operation.start()
    operation.wait_until_held()
    connection.close()
    operation.let_go()
    again = operation.settled()
    assert (again.status, again.replayed, operation.runs) == (201, True, 1)


def test_a_client_that_hangs_up_mid_stream_is_never_replayed_a_part(new):
    operation = new(shape="held-stream")
    connection = operation.start()
    assert connection.getresponse().read(5) == b"first"
    connection.close()
    operation.let_go()
    again = operation.settled()
    if operation.interface == "django-asgi" and again.code:
        assert again.code == "not_replayable"
    else:
        assert again.body == new(shape="stream").send().body
    assert operation.runs == 1


def test_a_stream_that_breaks_is_neither_replayed_nor_run_again(new):
    operation = new(shape="broken-stream")
    try:
        operation.send()
    except (HTTPException, ConnectionError):
        assert not operation.send().replayed
    eventually(lambda: operation.send().code == "outcome_unknown")
    assert operation.runs == 1


@on(lambda interface, _: interface.startswith("fastapi") and "inner" not in interface)
def test_a_background_task_that_raises_does_not_undo_a_success(new):
    for shape in ("plain", "stream"):
        operation = new("/work/background", shape=shape)
        first = operation.send()
        for _ in range(3):
            assert_replays(operation, first)


@on(lambda interface, _: interface in WITH_OTHER_MIDDLEWARE)
def test_a_retry_gets_compression_only_if_it_accepts_it(new):
    operation = new()
    first = operation.send(accept_encoding="gzip")
    text = gzip.decompress(first.body)
    assert gzip.decompress(operation.send(accept_encoding="br, gzip").body) == text
    plain = operation.send(accept_encoding="identity")
    assert (plain.body, plain.headers["content-encoding"], operation.runs) == (text, None, 1)


@on_each_interface
def test_a_get_streams_through_untouched(new):
    operation = new(shape="held-stream")
    response = operation.start(method="GET", body=None).getresponse()
    assert response.read(5) == b"first"  # While the handler is still held.
    operation.let_go()
    operation.let_go(2)
    assert response.read().endswith(b"last")
    assert (operation.send(method="GET", body=None).replayed, operation.runs) == (False, 2)


def test_150_requests_at_once_do_not_wait_for_another_key(new):
    slow = new(hold="1")
    waiting = slow.start()
    slow.wait_until_held()
    connections = [new().start() for _ in range(150)]
    assert [answer_of(connection).status for connection in connections] == [201] * 150
    duplicate = slow.send()
    assert (duplicate.status, duplicate.code, duplicate.headers["retry-after"]) == (409, "in_progress", "1")
    slow.let_go()
    assert answer_of(waiting).status == 201


@on(lambda interface, store: store == "sqlite" and interface in ("fastapi", "flask", "proxy"))
def test_the_retrying_client_waits_out_in_progress(new):
    operation, seen = new(hold="1"), []

    class Watching(httpx2.HTTPTransport):
        def handle_request(self, request):
            response = super().handle_request(request)
            seen.append((request.headers["idempotency-key"], response.status_code))
            threading.Thread(target=operation.let_go).start()
            return response

    waiting = operation.start()
    operation.wait_until_held()
    with httpx2.Client(transport=RetryTransport(Watching())) as client:
        url = f"http://127.0.0.1:{operation.port()}{operation.target()}"
        response = client.post(url, headers=operation.headers(), content=b"order")
    assert (seen[0], seen[-1]) == ((operation.name, 409), (operation.name, 201))
    assert (response.content, operation.runs) == (answer_of(waiting).body, 1)


@on(lambda interface, store: store == "sqlite" and interface in ("fastapi", "flask", "django", "proxy"))
def test_the_retrying_client_hands_back_the_first_failure(new):
    operation = new(fail="raise")
    with httpx2.Client(transport=RetryTransport()) as client:
        url = f"http://127.0.0.1:{operation.port()}{operation.target()}"
        response = client.post(url, headers=operation.headers(), content=b"order")
    assert (response.status_code, operation.runs) == (500, 1)
