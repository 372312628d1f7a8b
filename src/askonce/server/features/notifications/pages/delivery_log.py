"""The delivery log."""

from urllib.parse import urlencode

from starlette.responses import Response

from askonce.protocol.decoding import decode_query
from askonce.protocol.errors import Code, Refusal
from askonce.protocol.notifications import Delivery, DeliveryQuery, DeliveryWait, Resend
from askonce.server.core.callers import ADMINS
from askonce.server.features.notifications.operations import deliveries
from askonce.server.http.pages.forms import ask_first, refused_on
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
    is_held = await deliveries.are_held(request.context)
    return request.render("notifications/deliveries.html", page=page, query=query, link=link, is_held=is_held)


async def delivery_page(request: PageRequest, delivery_id: str) -> Response:
    context = request.context
    return request.render(
        "notifications/delivery.html",
        delivery=await deliveries.get(context, delivery_id, DeliveryWait()),
        attempts=(await deliveries.list_attempts(context, delivery_id)).data,
        is_held=await deliveries.are_held(context),
    )


@refused_on(log_page)
async def resend(request: PageRequest) -> Response:
    delivery_id = request.form.text("delivery_id")
    asking = ask_first(request, "Send a second copy?", ["This has already arrived."], "Send it again")
    try:
        queued = await deliveries.resend(request.context, delivery_id, Resend(unless_sent=asking is not None))
    except Refusal as refusal:
        if asking and refusal.code is Code.INVALID_STATE:
            return asking
        raise
    notice = deliveries.after_resend(queued.read(Delivery))
    return request.redirect(request.form.text("next") or _LOG, notice=notice)


PAGES = [
    PageRoute("GET", _LOG, log_page, ADMINS, tabs=[Tab("admin", 40, "Deliveries")]),
    PageRoute("GET", f"{_LOG}/{{delivery_id}}", delivery_page, ADMINS),
    PageRoute("POST", f"{_LOG}/resend", resend, ADMINS),
]
