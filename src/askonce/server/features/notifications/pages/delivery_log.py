"""The delivery log."""

from urllib.parse import urlencode

from starlette.responses import Response

from askonce.protocol.decoding import decode_query
from askonce.protocol.notifications import DeliveryQuery, Resend
from askonce.server.core.callers import ADMINS
from askonce.server.features.notifications.operations import deliveries
from askonce.server.http.pages.request import PageRequest
from askonce.server.http.pages.route import PageRoute, Tab

_LOG = "/admin/deliveries"


async def log_page(request: PageRequest) -> Response:
    given = {name: text for name in DeliveryQuery.__struct_fields__ if (text := request.query.text(name))}
    query = decode_query(given.items(), DeliveryQuery)

    def link(**changed: str | None) -> str:
        kept = {name: value for name, value in (given | changed).items() if value}
        return f"{_LOG}?{urlencode(kept)}" if kept else _LOG

    page = await deliveries.list_all(request.context, query)
    return request.render("notifications/deliveries.html", page=page, query=query, link=link)


async def resend(request: PageRequest) -> Response:
    await deliveries.resend(request.context, request.form.text("delivery_id"), Resend())
    return request.redirect(
        request.form.text("next") or _LOG, notice="Queued to go now. Reload to see the result."
    )


PAGES = [
    PageRoute("GET", _LOG, log_page, ADMINS, tabs=[Tab("admin", 40, "Deliveries")]),
    PageRoute("POST", f"{_LOG}/resend", resend, ADMINS),
]
