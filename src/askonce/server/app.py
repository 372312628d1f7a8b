"""The ASGI application: the API, the pages and the workers around one `Service`."""

import asyncio
from collections.abc import AsyncIterator, Awaitable
from contextlib import asynccontextmanager
from functools import cache, partial
from pathlib import Path

import msgspec
from starlette.responses import Response
from starlette.routing import Match, Route, Router
from starlette.types import ASGIApp, Receive, Scope, Send

from askonce.protocol.errors import Code, Refusal
from askonce.server.core import purging as purge
from askonce.server.core import timers
from askonce.server.core.runtime import Runtime
from askonce.server.core.service import Service
from askonce.server.core.workers import keep_running
from askonce.server.features.mcp.endpoint import McpEndpoint
from askonce.server.http import openapi
from askonce.server.http.endpoint import Endpoint, send_json, send_refusal
from askonce.server.http.monitoring.logs import Log
from askonce.server.http.monitoring.scrape import ScrapeEndpoint
from askonce.server.http.monitoring.traffic import Traffic
from askonce.server.http.pages import mounts
from askonce.server.http.table import ROUTES
from askonce.server.outbox import courier as outbox

_WORKER_GRACE_SECONDS = 5
_SHARE_METRICS_SECONDS = 1.0


def create_app(service: Service, log: Log | None = None, metrics_folder: Path | None = None) -> ASGIApp:
    """The application closes the service when it shuts down. Workers on one port share a `metrics_folder`."""
    runtime = Runtime.parse(service.settings.variables)
    traffic = Traffic(service, runtime.max_connections, log, metrics_folder)
    mcp = McpEndpoint(service)

    async def share_metrics(service: Service) -> float:
        traffic.metrics.share()
        return _SHARE_METRICS_SECONDS

    @asynccontextmanager
    async def lifespan(app: object) -> AsyncIterator[None]:
        service.signals.start()
        jobs = [
            keep_running(timers.catch_up, service),
            keep_running(timers.wake_the_forgotten, service),
            keep_running(purge.purge, service),
            outbox.run(service),
        ]
        if runtime.retention_days:
            jobs.append(keep_running(partial(purge.apply_retention, days=runtime.retention_days), service))
        if metrics_folder:
            jobs.append(keep_running(share_metrics, service))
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
            traffic.metrics.share()
            if log:
                log.close()

    routes = [
        *(Route(route.path, Endpoint(route, service), methods=[route.method]) for route in ROUTES),
        Route("/openapi.json", lambda request: Response(_openapi_json(), media_type="application/json")),
        Route("/mcp", mcp, methods=["POST"]),
        Route("/metrics", ScrapeEndpoint(service, traffic.metrics, runtime.metrics_token), methods=["GET"]),
        *mounts.routes(service),
    ]
    router = Router(routes, lifespan=lifespan)
    fixed = {
        (method, route.path): route
        for route in reversed(routes)
        if isinstance(route, Route) and not route.param_convertors
        for method in route.methods or ()
    }

    def dispatch(scope: Scope, receive: Receive, send: Send) -> Awaitable[None]:
        scope["router"] = router
        scope["path"] = "/" + scope["path"].strip("/")  # Not a redirect, which clients would not follow.
        if route := fixed.get((scope["method"], scope["path"])):
            scope.update(path_params={}, route=route)
            return route.app(scope, receive, send)
        return _search(router, scope, receive, send)

    async def app(scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] == "http":
            await traffic.serve(dispatch, scope, receive, send)
        else:
            await router(scope, receive, send)

    return app


def _search(router: Router, scope: Scope, receive: Receive, send: Send) -> Awaitable[None]:
    """Serve the first route whose pattern matches, or refuse in JSON."""
    allowed: set[str] = set()
    for route in router.routes:
        match, found = route.matches(scope)
        if match is Match.FULL:
            scope.update(found, route=route)
            return route.handle(scope, receive, send)
        if match is Match.PARTIAL:
            allowed |= getattr(route, "methods", set())
    if not allowed:
        return send_refusal(send, Refusal(Code.NOT_FOUND, "There is no such route; see /openapi.json."))
    methods = ", ".join(sorted(allowed))
    refusal = Refusal(Code.METHOD_NOT_ALLOWED, f"This route takes {methods}.")
    return send_json(send, 405, msgspec.json.encode(refusal.body()), [(b"allow", methods.encode())])


@cache
def _openapi_json() -> bytes:
    return msgspec.json.encode(openapi.document(ROUTES))
