"""Questions as messages in Slack, and a linked person's click as their decision."""

from pathlib import Path

from askonce.server.core.hooks import Dependents, Reaction
from askonce.server.core.service import Service
from askonce.server.feature import Feature
from askonce.server.features.actions.records import ACTIONS
from askonce.server.features.slack import api, listening, pages, queueing, sending, store
from askonce.server.features.slack.operations import checking, links, setup
from askonce.server.http.route import Route

_CHANNEL = "/v1/admin/sources/{source_id}/slack-channel"


def _check(service: Service) -> None:
    api.address(service.settings)
    if service.database.read(store.workspace):
        api.require_sdk()


FEATURE = Feature(
    check=_check,
    reactions=[Reaction(ACTIONS, queueing.enqueue)],
    dependents=[Dependents("slack_messages", "action_id", "action_id, channel")],
    channels=[sending.CHANNEL],
    workers=[listening.run],
    routes=[
        Route("GET", "/v1/admin/slack", setup.get),
        Route("PUT", "/v1/admin/slack", setup.connect),
        Route("DELETE", "/v1/admin/slack", setup.disconnect),
        Route("GET", "/v1/admin/slack/check", checking.check),
        Route("PUT", _CHANNEL, setup.set_channel),
        Route("DELETE", _CHANNEL, setup.remove_channel),
        Route("DELETE", "/v1/admin/users/{user_id}/slack-link", links.unlink),
    ],
    pages=pages.PAGES,
    folder=Path(__file__).parent,
)
