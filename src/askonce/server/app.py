"""The features, and the ASGI application that they make together."""

import asyncio
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager
from functools import partial
from pathlib import Path

from starlette import routing
from starlette.types import ASGIApp, Receive, Scope, Send

from askonce.server.core import moved, retention, timers, uptime
from askonce.server.core.service import Service
from askonce.server.core.settings import Settings, SetupError
from askonce.server.core.workers import Step, keep_running
from askonce.server.feature import Feature
from askonce.server.features import (
    absences,
    accounts,
    actions,
    alerts,
    attachments,
    audit,
    conversation,
    groups,
    inbox,
    mcp,
    notifications,
    passkeys,
    receipts,
    restores,
    rulebooks,
    runs,
    slack,
    sources,
    watches,
    webhooks,
)
from askonce.server.http import openapi, status
from askonce.server.http.endpoint import Endpoint
from askonce.server.http.monitoring.logs import Log
from askonce.server.http.monitoring.scrape import ScrapeEndpoint
from askonce.server.http.monitoring.traffic import Traffic
from askonce.server.http.pages import templating
from askonce.server.http.pages.endpoint import LOST, PageEndpoint
from askonce.server.http.pages.request import Site
from askonce.server.http.route import Route
from askonce.server.http.router import Mount, Router
from askonce.server.outbox import courier
from askonce.server.outbox import upkeep as outbox

#: Each may use, and react to, those before it.
FEATURES = (
    passkeys.FEATURE,
    accounts.FEATURE,
    receipts.FEATURE,
    actions.FEATURE,
    sources.FEATURE,
    groups.FEATURE,
    absences.FEATURE,
    rulebooks.FEATURE,
    inbox.FEATURE,
    attachments.FEATURE,
    webhooks.FEATURE,
    notifications.FEATURE,
    conversation.FEATURE,
    audit.FEATURE,
    alerts.FEATURE,
    watches.FEATURE,
    runs.FEATURE,
    mcp.FEATURE,
    slack.FEATURE,
    restores.FEATURE,
)

_WORKER_GRACE_SECONDS = 5


def open_service(settings: Settings, features: Sequence[Feature] = FEATURES) -> Service:
    return Service(settings, [outbox.HOOKS, *features])


def require_fit_to_serve(service: Service) -> None:
    for feature in service.hooks:
        if isinstance(feature, Feature) and feature.check:
            feature.check(service)
    if service.database.read(moved.is_sealed):
        raise SetupError(moved.NOTICE)


def routes_of(features: Sequence[Feature]) -> list[Route]:
    return [*(route for feature in features for route in feature.routes), *status.ROUTES]


def create_app(
    service: Service, features: Sequence[Feature], log: Log | None = None, metrics_folder: Path | None = None
) -> ASGIApp:
    """The application closes the service when it shuts down. Workers on one port share a `metrics_folder`."""
    traffic = Traffic(service, log, metrics_folder)
    router = _router(service, features, traffic)
    steps: list[Step] = [
        timers.catch_up,
        retention.purge,
        uptime.keep_marking,
        *(step for one in features for step in one.workers),
    ]
    if days := service.settings.retention_days:
        steps.append(partial(retention.apply_retention, days=days))
    if metrics_folder:
        steps.append(traffic.share_metrics)

    @asynccontextmanager
    async def lifespan(app: object) -> AsyncIterator[None]:
        service.signals.start()
        sending = courier.run(service, [channel for one in features for channel in one.channels])
        jobs = [sending, *(keep_running(step, service) for step in steps)]
        workers = [asyncio.create_task(job) for job in jobs]
        try:
            yield
        finally:
            service.signals.drain()
            _, unfinished = await asyncio.wait(workers, timeout=_WORKER_GRACE_SECONDS)
            for worker in unfinished:
                worker.cancel()
            await asyncio.gather(*workers, return_exceptions=True)
            service.close()
            traffic.metrics.share()
            if log:
                log.close()

    async def app(scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] == "http":
            await traffic.serve(router, scope, receive, send)
        else:
            await routing.Router(lifespan=lifespan)(scope, receive, send)

    return app


def _router(service: Service, features: Sequence[Feature], traffic: Traffic) -> Router:
    routes = routes_of(features)
    templates, static = templating.load(tuple(feature.folder for feature in features if feature.folder))
    panels = [panel for feature in features for panel in feature.panels]
    site = Site([page for feature in features for page in feature.pages], templates, panels)
    mounts = [
        *(Mount(route.method, route.path, Endpoint(route, service)) for route in routes),
        *(Mount(*at, partial(serve, service)) for one in features for at, serve in one.endpoints.items()),
        *(Mount(page.method, page.path, PageEndpoint(page, service, site)) for page in site.pages),
        Mount("GET", "/openapi.json", openapi.endpoint(routes)),
        Mount("GET", "/metrics", ScrapeEndpoint(service, traffic.metrics)),
        Mount("GET", "/static/{name}", routing.request_response(static.serve)),
    ]
    return Router(mounts, lost=Mount(LOST.method, LOST.path, PageEndpoint(LOST, service, site)))
