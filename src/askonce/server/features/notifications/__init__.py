"""Telling people through Apprise, with reminders and digests; and the log of all deliveries."""

from pathlib import Path

from askonce.server.core.callers import ADMINS
from askonce.server.core.hooks import Dependents, Reaction
from askonce.server.feature import Feature
from askonce.server.features.actions.records import ACTIONS
from askonce.server.features.notifications import account_notices, hand_overs, queueing, sending
from askonce.server.features.notifications.operations import deliveries, destinations
from askonce.server.features.notifications.pages import delivery_log
from askonce.server.features.notifications.pages import destinations as destination_pages
from askonce.server.http.route import Route

_ANY = "/v1/admin/destinations/{destination_id}"
_OWN = "/v1/me/destinations/{destination_id}"

FEATURE = Feature(
    reactions=[Reaction(ACTIONS, queueing.enqueue)],
    after_notice=account_notices.enqueue,
    dependents=[Dependents("reminders", "action_id", "action_id")],
    channels=sending.CHANNELS,
    workers=[queueing.enqueue_reminders, hand_overs.tell_stand_ins],
    routes=[
        Route("GET", "/v1/admin/destinations", destinations.list_all),
        Route("POST", "/v1/admin/destinations", destinations.add, statuses=(201,)),
        Route("DELETE", _ANY, destinations.remove, only=ADMINS),
        Route("POST", f"{_ANY}/test", destinations.send_test, statuses=(202,), only=ADMINS),
        Route("GET", "/v1/admin/personal-services", destinations.get_personal_services, only=ADMINS),
        Route("PUT", "/v1/admin/personal-services", destinations.set_personal_services),
        Route("GET", "/v1/admin/deliveries", deliveries.list_all),
        Route("GET", "/v1/admin/deliveries/{delivery_id}", deliveries.get, only=ADMINS),
        Route("GET", "/v1/admin/deliveries/{delivery_id}/attempts", deliveries.list_attempts),
        Route("POST", "/v1/admin/deliveries/{delivery_id}/resend", deliveries.resend, statuses=(202,)),
        Route("GET", "/v1/me/destinations", destinations.list_own),
        Route("POST", "/v1/me/destinations", destinations.add_own, statuses=(201,)),
        Route("DELETE", _OWN, destinations.remove),
        Route("POST", f"{_OWN}/test", destinations.send_test, statuses=(202,)),
        Route("GET", "/v1/me/deliveries/{delivery_id}", deliveries.get),
    ],
    pages=[*destination_pages.PAGES, *delivery_log.PAGES],
    folder=Path(__file__).parent,
)
