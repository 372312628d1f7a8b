"""The routes for destinations, deliveries and other systems' webhooks."""

from askonce.protocol.alertmanager import MAX_GROUP_BYTES, decode_leniently
from askonce.server.core.callers import ADMINS
from askonce.server.features.alerts import operations as alerts
from askonce.server.features.notifications.operations import deliveries, destinations
from askonce.server.http.route import Route

ROUTES = [
    Route(
        "POST",
        "/v1/integrations/alertmanager",
        alerts.receive,
        statuses=(201, 200),
        decode=decode_leniently,
        max_body_bytes=MAX_GROUP_BYTES,
    ),
    Route("GET", "/v1/admin/destinations", destinations.list_all),
    Route("POST", "/v1/admin/destinations", destinations.add, statuses=(201,)),
    Route("DELETE", "/v1/admin/destinations/{destination_id}", destinations.remove, only=ADMINS),
    Route(
        "POST",
        "/v1/admin/destinations/{destination_id}/test",
        destinations.send_test,
        statuses=(202,),
        only=ADMINS,
    ),
    Route("GET", "/v1/admin/personal-services", destinations.get_personal_services, only=ADMINS),
    Route("PUT", "/v1/admin/personal-services", destinations.set_personal_services),
    Route("GET", "/v1/admin/deliveries", deliveries.list_all),
    Route("GET", "/v1/admin/deliveries/{delivery_id}", deliveries.get, only=ADMINS),
    Route("POST", "/v1/admin/deliveries/{delivery_id}/resend", deliveries.resend, statuses=(202,)),
    Route("GET", "/v1/me/destinations", destinations.list_own),
    Route("POST", "/v1/me/destinations", destinations.add_own, statuses=(201,)),
    Route("DELETE", "/v1/me/destinations/{destination_id}", destinations.remove),
    Route("POST", "/v1/me/destinations/{destination_id}/test", destinations.send_test, statuses=(202,)),
    Route("GET", "/v1/me/deliveries/{delivery_id}", deliveries.get),
]
