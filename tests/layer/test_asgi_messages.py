"""The ASGI middleware message by message: cancellation, ordering, streams and large bodies."""

import asyncio
import gc
import threading
import tracemalloc

import pytest
from fastapi import Request
from fastapi.responses import FileResponse, StreamingResponse
from starlette.background import BackgroundTask
from starlette.responses import PlainTextResponse
from starlette.routing import Route, Router

from askonce.idempotency import (
    IdempotencyMiddleware,
    by_header,
    current,
)
from askonce.idempotency.asgi.relay import respond
from askonce.idempotency.http.responses import Response
from askonce.idempotency.stores import open_store
from tests.support.programs import eventually

LAYER = {"store": "memory://", "scope": by_header("x-user")}
KEYED = {"x-user": "a", "idempotency-key": "k"}


async def call(app, *, chunks=(b"",), send=None, after=None, **scope):
    """Drive an application as a server would, and return the messages that it sent."""
    sent, chunks = [], iter(chunks)
    pending = next(chunks)

    async def receive():
        nonlocal pending
        if pending is None:
            return after or await asyncio.Future()
        body, pending = pending, next(chunks, None)
        return {"type": "http.request", "body": body, "more_body": pending is not None}

    async def keep(message):
        sent.append(message)

    headers = [(name.encode(), value.encode()) for name, value in KEYED.items()]
    scope = {"type": "http", "method": "POST", "path": "/", "query_string": b"", "headers": headers} | scope
    await app(scope, receive, send or keep)
    return sent


def test_cancellation_never_releases():
    async def main():
        started = asyncio.Event()

        async def slow(scope, receive, send):
            started.set()
            await asyncio.Future()

        task = asyncio.create_task(call(app := IdempotencyMiddleware(slow, **LAYER)))
        await started.wait()
        task.cancel()
        await asyncio.wait([task])
        return app

    app = asyncio.run(main())
    eventually(lambda: b"idempotency_outcome_unknown" in asyncio.run(call(app))[1]["body"])


@pytest.mark.parametrize("store", ["sqlite", "redis"])
def test_a_request_cancelled_before_its_handler_leaves_the_key_free(store, stores):
    opened, runs = open_store(stores[store]), []
    apply, reserved, cancelled = opened.apply, threading.Event(), threading.Event()
    opened.apply = lambda commands: (apply(commands), reserved.set(), cancelled.wait(60))[0]

    async def handler(scope, receive, send):
        runs.append(current().number)
        await PlainTextResponse("ran")(scope, receive, send)

    async def main():
        task = asyncio.create_task(call(app))
        await asyncio.to_thread(reserved.wait, 60)
        task.cancel()
        await asyncio.wait([task])
        cancelled.set()

    app = IdempotencyMiddleware(handler, **LAYER | {"store": opened, "namespace": "cancel"})
    asyncio.run(main())
    assert runs == []
    eventually(lambda: asyncio.run(call(app))[1]["body"] == b"ran")
    assert runs == [2]


@pytest.mark.parametrize("headers", [[], [(b"content-length", b"4")]])
def test_a_response_is_stored_before_its_client_has_all_of_it(headers):
    async def chunked(scope, receive, send):
        await send({"type": "http.response.start", "status": 200, "headers": headers})
        for chunk, more in ((b"ab", True), (b"cd", True), (b"", False)):
            await send({"type": "http.response.body", "body": chunk, "more_body": more})

    app, statuses = IdempotencyMiddleware(chunked, **LAYER), []

    async def retry_at_once(message):
        statuses.append((await call(app))[0]["status"])

    asyncio.run(call(app, send=retry_at_once))
    assert statuses == [409, 409, 200 if headers else 409, 200]


def test_an_endless_stream_stops_one_lease_after_its_client_has_gone():
    async def events():
        while True:
            yield b"tick"
            await asyncio.sleep(0.01)

    app = IdempotencyMiddleware(StreamingResponse(events()), lease=0.2, **LAYER)
    asyncio.run(call(app, after={"type": "http.disconnect"}))
    assert b"idempotency_not_replayable" in asyncio.run(call(app))[1]["body"]


def test_a_file_is_stored_even_where_the_server_could_send_it_itself(tmp_path):
    (tmp_path / "report").write_bytes(b"report")
    app = IdempotencyMiddleware(FileResponse(tmp_path / "report"), **LAYER)
    asyncio.run(call(app, extensions={"http.response.pathsend": {}}))
    assert asyncio.run(call(app))[1]["body"] == b"report"


def test_a_buffer_that_the_application_reuses_is_stored_as_it_was_sent():
    def chunks():
        buffer = bytearray(b"ab")
        yield memoryview(buffer)
        buffer[:] = b"cd"
        yield memoryview(buffer)

    app = IdempotencyMiddleware(StreamingResponse(chunks()), **LAYER)
    asyncio.run(call(app))
    assert asyncio.run(call(app))[1]["body"] == b"abcd"


def test_a_large_upload_is_not_held_in_memory():
    async def count(scope, receive, send):
        size = sum([len(chunk) async for chunk in Request(scope, receive).stream()])
        await respond(Response(200, [], b"%d" % size), send)

    app = IdempotencyMiddleware(count, max_request_bytes=40_000_000, **LAYER)
    tracemalloc.start()
    try:
        sent = asyncio.run(call(app, chunks=(bytes(100_000) for _ in range(400))))
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert (sent[1]["body"], peak < 5_000_000) == (b"40000000", True)
    assert asyncio.run(call(app, chunks=(bytes(100_000) for _ in range(401))))[0]["status"] == 413


@pytest.mark.parametrize(
    ("before", "options", "after"),
    [(700, {}, 700), (700, {"tune_gc": True}, 10_000), (900, {"tune_gc": True}, 900)],
)
def test_the_collector_is_tuned_only_if_asked_and_from_its_default(before, options, after):
    async def many_at_once(app):
        await asyncio.gather(*[call(app, path=f"/{number}") for number in range(100)])

    original = gc.get_threshold()
    gc.set_threshold(before)
    try:
        asyncio.run(many_at_once(IdempotencyMiddleware(PlainTextResponse(""), **LAYER, **options)))
        assert gc.get_threshold()[0] == after
    finally:
        gc.set_threshold(*original)


@pytest.mark.parametrize("may_commit_late", [False, True])
def test_a_response_does_not_wait_for_a_background_task(may_commit_late):
    async def main():
        sent, finish = asyncio.Queue(), asyncio.Event()
        response = PlainTextResponse("made", background=BackgroundTask(finish.wait))
        routed = Router([Route("/", lambda request: response, methods=["POST"])])
        app = IdempotencyMiddleware(response if may_commit_late else routed, **LAYER)
        request = asyncio.create_task(call(app, send=sent.put))
        first = [(await sent.get())["status"], (await sent.get())["body"]]
        early = await call(app)
        finish.set()
        await request
        return first, early[0]["status"], (await call(app))[1]["body"], sent.empty()

    assert asyncio.run(main()) == ([200, b"made"], 409 if may_commit_late else 200, b"made", True)


@pytest.mark.parametrize("ending", ["commits", "fails", "is cancelled"])
def test_a_success_is_not_replayed_before_a_late_commit(ending):
    async def main():
        committing, commit = asyncio.Event(), asyncio.Future()

        async def in_a_session(scope, receive, send):
            await PlainTextResponse("made", 201)(scope, receive, send)
            committing.set()
            await commit

        app = IdempotencyMiddleware(in_a_session, release_on=Exception, **LAYER)
        request = asyncio.create_task(call(app))
        await committing.wait()
        assert b"in_progress" in (await call(app))[1]["body"]
        if ending == "is cancelled":
            request.cancel()
        else:
            commit.set_result(None) if ending == "commits" else commit.set_exception(OSError())
        await asyncio.gather(request, return_exceptions=True)
        return app

    app, expected = asyncio.run(main()), b"made" if ending == "commits" else b"outcome_unknown"
    eventually(lambda: expected in asyncio.run(call(app))[1]["body"])
