"""Watches: noticing a job that has not run, has failed or does not end."""

from functools import partial
from pathlib import Path

from askonce.idempotency.rules import KeyPolicy
from askonce.protocol.watches import MAX_HEARTBEAT_BYTES
from askonce.server.core.callers import SOURCES
from askonce.server.core.hooks import Dependents, Gauge, Reaction
from askonce.server.feature import Feature
from askonce.server.features.actions.records import ACTIONS
from askonce.server.features.watches import pages
from askonce.server.features.watches.operations import heartbeats, watches
from askonce.server.features.watches.records import WATCHES, heed_answers
from askonce.server.http.route import Route

_ALL = "/v1/source/watches"
_ONE = f"{_ALL}/{{watch_id}}"
_own = partial(Route, only=SOURCES)
# Callers with no credential would share one scope of idempotency keys, and a repeated heartbeat does no harm.
_heartbeat = partial(
    Route,
    statuses=(204,),
    keys=KeyPolicy.IGNORED,
    decode=lambda raw, _: raw,
    max_body_bytes=MAX_HEARTBEAT_BYTES,
)

FEATURE = Feature(
    record_types=[WATCHES],
    reactions=[Reaction(ACTIONS, heed_answers)],
    dependents=[Dependents("watch_runs", "watch_id", "watch_id, slot")],
    routes=[
        _heartbeat("POST", "/hb/{token}", heartbeats.ping),
        _heartbeat("POST", "/hb/{token}/{signal}", heartbeats.send_signal),
        _heartbeat("GET", "/hb/{token}", heartbeats.ping_by_get),
        _heartbeat("GET", "/hb/{token}/{signal}", heartbeats.send_signal_by_get),
        _own("POST", "/v1/source/heartbeats", heartbeats.report, statuses=(200, 201)),
        _own("GET", _ALL, watches.list_own),
        _own("POST", _ALL, watches.create, statuses=(201,)),
        _own("GET", _ONE, watches.get),
        _own("PATCH", _ONE, watches.update),
        _own("DELETE", _ONE, watches.archive, statuses=(204,)),
        _own("GET", f"{_ONE}/history", watches.history),
        _own("POST", f"{_ONE}/pause", watches.pause),
        _own("POST", f"{_ONE}/resume", watches.resume),
        _own("POST", f"{_ONE}/skip", watches.skip),
        _own("POST", f"{_ONE}/token/rotate", watches.rotate_token),
    ],
    pages=pages.PAGES,
    folder=Path(__file__).parent,
    gauges=[
        Gauge(
            "watches_down",
            "Live Watches with an open incident.",
            "watches WHERE status <> 'healthy' AND status = 'down' AND scoped_name LIKE 'watch/live/_%'",
        )
    ],
)
