"""What every request passes through: it gets an id, is turned away if too many are in flight, is counted,
and is logged.

Only a route's pattern is ever recorded. A path may be a one-time link, and a query may hold a key.
"""

import os
import re
from collections.abc import Awaitable
from datetime import UTC, datetime
from functools import partial
from itertools import count
from pathlib import Path
from time import perf_counter

from starlette.types import ASGIApp, Message, Receive, Scope, Send

from askonce.server.core import shares
from askonce.server.core.service import Service
from askonce.server.http.connections import BUSY
from askonce.server.http.endpoint import as_refusal, send_refusal
from askonce.server.http.monitoring import logs
from askonce.server.http.monitoring.metrics import Metrics

_METHODS = frozenset({"GET", "HEAD", "POST", "PUT", "PATCH", "DELETE", "OPTIONS"})
_SHARE_METRICS_SECONDS = 1.0
_HUNG_UP = 499  # As nginx logs it. It is never sent.
_PROBES = frozenset({"/health", "/ready", "/metrics"})
_is_request_id = re.compile(rb"(?!ask_|whsec_|hb_)[\w.-]{1,64}").fullmatch
_is_action_id = re.compile(r"act_[0-9a-f]{30}").fullmatch


class Traffic:
    """A request reads the database once at a time, so bounding requests bounds the readers' queue too."""

    def __init__(self, service: Service, output: logs.Log | None, metrics_folder: Path | None) -> None:
        self.metrics = Metrics(self._readings, metrics_folder)
        self._service = service
        self._output = output
        self._max_requests = service.settings.max_connections
        # Waiters must leave room for the decisions that they wait for.
        self._shares = shares.Shares(max_polls=self._max_requests * 3 // 4)
        self._requests = 0
        self._id_form = os.urandom(6).hex().encode() + b"-%x"
        self._numbers = count(1)

    async def serve(self, app: ASGIApp, scope: Scope, receive: Receive, send: Send) -> None:
        started = perf_counter()
        own_id = self._id_of(scope)
        logs.request_id.set(id_text := own_id.decode())
        status = 0

        def send_with_id(message: Message) -> Awaitable[None]:
            nonlocal status
            if not status:
                status = message["status"]
                message["headers"] = [*message.get("headers", ()), (b"x-request-id", own_id)]
            return send(message)

        shares.current.set(share := shares.Share(self._shares, partial(_hang_up, receive)))
        self._requests += 1
        try:
            if self._requests > self._max_requests:
                await send_refusal(send_with_id, BUSY)
            else:
                await app(scope, receive, send_with_id)
        except Exception as error:
            if status:
                raise  # Too late for an answer: the connection is cut, so that it cannot pass for whole.
            await send_refusal(send_with_id, as_refusal(error))
        finally:
            self._requests -= 1
            share.give_back()
            status = _HUNG_UP if share.is_abandoned and status != 200 else status or 500
            self._record(scope, id_text, status, share.has_waited, perf_counter() - started)

    async def share_metrics(self, service: Service) -> float:
        self.metrics.share()
        return _SHARE_METRICS_SECONDS

    def _id_of(self, scope: Scope) -> bytes:
        """A proxy's id for the request is kept, so that the two logs can be joined."""
        for name, value in scope["headers"]:
            if name == b"x-request-id" and _is_request_id(value):
                return bytes(value)
        return self._id_form % next(self._numbers)

    def _record(self, scope: Scope, own_id: str, status: int, is_poll: bool, seconds: float) -> None:
        method = scope["method"] if scope["method"] in _METHODS else "OTHER"
        route = getattr(scope.get("route"), "path", "unmatched")
        self.metrics.count((method, route, status, is_poll), seconds)
        output = self._output
        if not (output and output.shows_requests) or (status == 200 and route in _PROBES):
            return
        client = scope["client"] and scope["client"][0][:45]
        ms = int(seconds * 100_000) / 100
        entry = logs.LogLine(datetime.now(UTC), "info", "request", own_id, method, route, status, ms, client)
        if (named := scope.get("path_params")) and _is_action_id(action_id := named.get("action_id", "")):
            entry.action_id = action_id
        output.add(entry)

    def _readings(self) -> dict[str, float]:
        return {
            "requests_in_flight": self._requests,
            "long_polls": self._shares.polls.used,
            "writes_queued": self._service.writer.queued,
            "log_lines_dropped_total": self._output.dropped if self._output else 0,
        }


async def _hang_up(receive: Receive) -> None:
    while (await receive())["type"] != "http.disconnect":
        pass
