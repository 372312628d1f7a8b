"""Webhooks to a local receiver while another one hangs, beside the bare HTTP client.

Each round closes Actions while no server runs, first those whose receiver hangs, and then starts a server to
send the backlog. The bare client posts one of the same bodies to the same receiver, as many at a time.
"""

import asyncio
import multiprocessing
import os
import socket
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Awaitable, Callable, Iterator
from contextlib import closing, contextmanager

import httpcore2
import httpx2
import uvicorn
import uvloop

from askonce.protocol.admin import AddSource, NewSource
from askonce.protocol.requests import CreateAction, Resolve
from askonce.protocol.responses import Action
from askonce.server.app import open_service
from askonce.server.core.callers import OPERATOR, SOURCES
from askonce.server.core.context import Context
from askonce.server.core.settings import Settings
from askonce.server.features.actions.operations import actions
from askonce.server.features.sources import operations as sources
from bench.server.rig import Rig

AT_ONCE = 16


class Tally:
    """An ASGI receiver. A POST is counted; a GET reports the count, the time taken and the last body."""

    def __init__(self) -> None:
        self.ids: set[bytes] = set()
        self.first_at = self.last_at = 0.0
        self.body = b""

    async def __call__(self, scope, receive, send) -> None:
        answer = b""
        if scope["method"] == "POST":
            self.body = (await receive())["body"]
            self.last_at = time.perf_counter()
            self.first_at = self.first_at if self.ids else self.last_at
            self.ids.add(dict(scope["headers"])[b"webhook-id"])
        elif scope["method"] == "DELETE":
            self.ids.clear()
        else:
            answer = b"%d %f %b" % (len(self.ids), self.last_at - self.first_at, self.body)
        headers = [(b"content-length", b"%d" % len(answer))]
        await send({"type": "http.response.start", "status": 200, "headers": headers})
        await send({"type": "http.response.body", "body": answer})


def main(options):
    for engine in options.engines:
        with Rig() as rig:
            print(f"\n{engine}, webhooks")
            _compare(rig.database_url(engine), count=3000, rounds=options.rounds)


def _compare(database_url: str, *, count: int, rounds: int) -> None:
    rates: dict[str, list[float]] = {"askonce": [], "httpx2": [], "httpcore2": []}
    with (
        tempfile.TemporaryDirectory() as folder,
        _receiver() as url,
        socket.create_server(("127.0.0.1", 0), backlog=1024) as hanging,
        httpx2.Client(trust_env=False) as control,
    ):
        environ = {name: value for name, value in os.environ.items() if not name.startswith("ASKONCE_")}
        environ |= {"ASKONCE_DATA": folder, "ASKONCE_CALLBACK_ALLOW": "127.0.0.1"}
        environ["ASKONCE_DATABASE_URL"] = database_url

        def measure(name: str) -> bytes:
            give_up_at = time.monotonic() + 60
            while int((tally := control.get(url).content.split(b" ", 2))[0]) < count:
                if time.monotonic() > give_up_at:
                    raise SystemExit(f"Only {int(tally[0])} of {count} webhooks arrived from {name}.")
                time.sleep(0.1)
            control.delete(url)
            rates[name].append(count / float(tally[1]))
            return tally[2]

        uvloop.run(_queue(environ, f"http://127.0.0.1:{hanging.getsockname()[1]}", count))
        for _ in range(rounds):
            uvloop.run(_queue(environ, url, count))
            with _server(environ):
                body = measure("askonce")
            uvloop.run(_post_bare(httpx2.AsyncClient(trust_env=False), url, body, count))
            measure("httpx2")
            uvloop.run(_post_bare(httpcore2.AsyncConnectionPool(max_connections=AT_ONCE), url, body, count))
            measure("httpcore2")

    medians = {name: statistics.median(found) for name, found in rates.items()}
    print(f"  with {count:,} more queued for a receiver that hangs: {medians['askonce']:,.0f}/s")
    for name in ("httpx2", "httpcore2"):
        print(f"  {medians['askonce'] / medians[name]:.0%} of bare {name}, {medians[name]:,.0f}/s")


async def _queue(environ: dict[str, str], url: str, count: int) -> None:
    with closing(open_service(Settings.load(environ))) as service:
        added = await sources.add(Context(service, OPERATOR), AddSource(f"bench-{os.urandom(6).hex()}"))
        context = Context(service, await service.authenticate(added.read(NewSource).live_key, SOURCES))

        async def close_one(number: int) -> None:
            asked = await actions.create(context, CreateAction("Ship it?", callback_url=f"{url}/{number}"))
            await actions.resolve(context, asked.read(Action).id, Resolve())

        await _each(close_one, count, at_once=128)


async def _post_bare(client, url: str, body: bytes, count: int) -> None:
    def post(number: int) -> Awaitable[object]:
        return client.request("POST", f"{url}/{number}", headers={"Webhook-Id": str(number)}, content=body)

    async with client:
        await _each(post, count, at_once=AT_ONCE)


async def _each(do: Callable[[int], Awaitable[object]], count: int, *, at_once: int) -> None:
    numbers = iter(range(count))

    async def work() -> None:
        for number in numbers:
            await do(number)

    await asyncio.gather(*(work() for _ in range(at_once)))


@contextmanager
def _receiver() -> Iterator[str]:
    with socket.create_server(("127.0.0.1", 0)) as listener:
        process = multiprocessing.get_context("spawn").Process(target=_receive, args=[listener])
        process.start()
        try:
            yield f"http://127.0.0.1:{listener.getsockname()[1]}"
        finally:
            process.kill()
            process.join()


def _receive(listener: socket.socket) -> None:
    uvicorn.Server(uvicorn.Config(Tally(), lifespan="off", log_level="error")).run([listener])


@contextmanager
def _server(environ: dict[str, str]) -> Iterator[None]:
    with socket.create_server(("127.0.0.1", 0)) as probe:
        command = [sys.executable, "-m", "askonce", "serve", "--port", str(probe.getsockname()[1])]
    with subprocess.Popen(
        command, env=environ, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL
    ) as server:
        try:
            yield
        finally:
            server.terminate()
