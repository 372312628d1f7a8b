"""A signed webhook to each callback URL of an Action that closes."""

from askonce.server.core.callers import ADMINS as ADMINS
from askonce.server.core.callers import PEOPLE as PEOPLE
from askonce.server.core.callers import SOURCES as SOURCES
from askonce.server.core.hooks import Dependents as Dependents
from askonce.server.core.hooks import Gauge as Gauge
from askonce.server.core.hooks import Reaction
from askonce.server.feature import Feature
from askonce.server.features.actions.records import ACTIONS
from askonce.server.features.webhooks import sending
from askonce.server.http.route import Route as Route

FEATURE = Feature(reactions=[Reaction(ACTIONS, sending.enqueue)], channels=[sending.CHANNEL])
