"""Alertmanager's alert groups as Actions."""

from pathlib import Path

from askonce.protocol.alertmanager import MAX_GROUP_BYTES, decode_leniently
from askonce.server.feature import Feature
from askonce.server.features.alerts import operations
from askonce.server.http.route import Route

_RECEIVE = Route(
    "POST",
    "/v1/integrations/alertmanager",
    operations.receive,
    statuses=(201, 200),
    decode=decode_leniently,
    max_body_bytes=MAX_GROUP_BYTES,
)

FEATURE = Feature(routes=[_RECEIVE], folder=Path(__file__).parent)
