"""The ASGI application: the API, the pages and the workers around one `Service`."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from functools import cache

import msgspec
from starlette.responses import Response
from starlette.routing import Match, Route, Router
from starlette.types import ASGIApp, Receive, Scope, Send

from askonce.protocol.errors import Code, Refusal
from askonce.server import inbox
from askonce.server.api import openapi
from askonce.server.api.endpoint import Endpoint, send_json, send_refusal
from askonce.server.api.table import ROUTES
from askonce.server.mcp import McpEndpoint
from askonce.server.service import Service
from askonce.server.workers import outbox, purge, timers
from askonce.server.workers.loop import keep_running

_WORKER_GRACE_SECONDS = 5


def create_app(service: Service) -> ASGIApp:
    """The application closes the service when it shuts down."""
    mcp = McpEndpoint(service)

    @asynccontextmanager
    async def lifespan(app: object) -> AsyncIterator[None]:
        service.signals.start()
        jobs = [
            keep_running(timers.catch_up, service),
            keep_running(purge.purge, service),
            outbox.run(service),
        ]
        workers = [asyncio.create_task(job) for job in jobs]
        mcp_task = asyncio.create_task(mcp.run())
        try:
            yield
        finally:
            mcp_task.cancel()
            service.signals.drain()
            _, unfinished = await asyncio.wait(workers, timeout=_WORKER_GRACE_SECONDS)
            for worker in unfinished:
                worker.cancel()
            await asyncio.gather(*workers, mcp_task, return_exceptions=True)
            service.close()

    routes = [
        *(Route(route.path, Endpoint(route, service), methods=[route.method]) for route in ROUTES),
        Route("/openapi.json", lambda request: Response(_openapi_json(), media_type="application/json")),
        Route("/mcp", mcp, methods=["POST"]),
        *inbox.routes(service),
    ]
    return _Router(routes, lifespan=lifespan)


class _Router(Router):
    """Forgives a stray slash without a redirect, which clients would not follow, and refuses in JSON."""

    async def app(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await super().app(scope, receive, send)
        scope["router"] = self
        scope["path"] = "/" + scope["path"].strip("/")
        allowed: set[str] = set()
        for route in self.routes:
            match, found = route.matches(scope)
            if match is Match.FULL:
                scope.update(found, route=route)
                return await route.handle(scope, receive, send)
            if match is Match.PARTIAL:
                allowed |= getattr(route, "methods", set())
        if not allowed:
            return await send_refusal(
                send, Refusal(Code.NOT_FOUND, "There is no such route; see /openapi.json.")
            )
        methods = ", ".join(sorted(allowed))
        refusal = Refusal(Code.METHOD_NOT_ALLOWED, f"This route takes {methods}.")
        return await send_json(send, 405, msgspec.json.encode(refusal.body()), [(b"allow", methods.encode())])


@cache
def _openapi_json() -> bytes:
    return msgspec.json.encode(openapi.document(ROUTES))
