"""Alertmanager's alert groups as Actions."""

from askonce.protocol.alertmanager import MAX_GROUP_BYTES, decode_leniently
from askonce.server.core.callers import ADMINS as ADMINS
from askonce.server.core.callers import PEOPLE as PEOPLE
from askonce.server.core.callers import SOURCES as SOURCES
from askonce.server.core.hooks import Dependents as Dependents
from askonce.server.core.hooks import Gauge as Gauge
from askonce.server.core.hooks import Reaction as Reaction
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

FEATURE = Feature(routes=[_RECEIVE])
