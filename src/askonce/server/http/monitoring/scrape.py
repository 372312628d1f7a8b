"""`GET /metrics`, for an admin's token or for a token that can do nothing else."""

import asyncio
from hmac import compare_digest

from starlette.responses import Response
from starlette.types import Receive, Scope, Send

from askonce.db import Connection, UnavailableError
from askonce.protocol.errors import Code, Refusal
from askonce.server.core.callers import ADMINS
from askonce.server.core.context import Context
from askonce.server.core.service import Service
from askonce.server.http.endpoint import authenticate
from askonce.server.http.monitoring.metrics import Metrics

# Well inside Prometheus's 10 s, since the other figures matter most when the database hangs.
_DATABASE_SECONDS = 3


class ScrapeEndpoint:
    def __init__(self, service: Service, metrics: Metrics) -> None:
        self._service = service
        self._metrics = metrics
        self._token = service.settings.metrics_token
        self._gauges = [gauge for hooks in service.hooks for gauge in hooks.gauges]

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        await self._authenticate(dict(scope["headers"]).get(b"authorization", b""))
        try:
            async with asyncio.timeout(_DATABASE_SECONDS):
                of_database = {"database_up": 1, **await self._service.read(self._count)}
        except (UnavailableError, TimeoutError):
            of_database = {"database_up": 0}
        text = self._metrics.exposition(of_database, self._gauges)
        response = Response(text, 200, {"cache-control": "no-store"}, "text/plain; version=0.0.4")
        await response(scope, receive, send)

    def _count(self, db: Connection) -> dict[str, int]:
        [counts] = db.execute(
            "SELECT " + ", ".join(f"(SELECT count(*) FROM {one.rows})" for one in self._gauges)
        )
        return {gauge.name: count for gauge, count in zip(self._gauges, counts, strict=True)}

    async def _authenticate(self, authorization: bytes) -> None:
        secret = authorization.strip().partition(b" ")[2].strip()
        if self._token and compare_digest(secret, self._token.encode()):
            return
        if not secret.startswith(b"ask_"):
            raise Refusal(
                Code.UNAUTHORIZED,
                "Send the value of ASKONCE_METRICS_TOKEN, or an admin's token, as `Authorization: Bearer …`.",
            )
        caller = await authenticate(self._service, authorization, ADMINS)
        await Context(self._service, caller, roles=ADMINS).read(lambda *_: None)  # It may have been revoked.
