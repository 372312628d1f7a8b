"""The delivery log."""

from urllib.parse import urlencode

from starlette.responses import Response

from askonce.protocol.decoding import decode_query
from askonce.protocol.notifications import DeliveryQuery
from askonce.server.inbox.page import PageRoute
from askonce.server.inbox.visit import Visit
from askonce.server.operations import deliveries
from askonce.server.rules.callers import ADMINS

_LOG = "/admin/deliveries"


async def log_page(visit: Visit) -> Response:
    given = {name: text for name in DeliveryQuery.__struct_fields__ if (text := visit.query.text(name))}
    query = decode_query(given.items(), DeliveryQuery)

    def link(**changed: str | None) -> str:
        kept = {name: value for name, value in (given | changed).items() if value}
        return f"{_LOG}?{urlencode(kept)}" if kept else _LOG

    page = await deliveries.list_all(visit.context, query)
    return visit.render("delivery/deliveries.html", page=page, query=query, link=link)


async def resend(visit: Visit) -> Response:
    await deliveries.resend(visit.context, visit.form.text("delivery_id"))
    return visit.redirect(
        visit.form.text("next") or _LOG, notice="Queued to go now. Reload to see the result."
    )


PAGES = [PageRoute("GET", _LOG, log_page, ADMINS), PageRoute("POST", f"{_LOG}/resend", resend, ADMINS)]
