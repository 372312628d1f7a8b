"""A signed webhook to each callback URL of an Action that closes."""

from askonce.server.core.hooks import Reaction
from askonce.server.feature import Feature
from askonce.server.features.actions.records import ACTIONS
from askonce.server.features.webhooks import sending

FEATURE = Feature(reactions=[Reaction(ACTIONS, sending.enqueue)], channels=[sending.CHANNEL])
