"""The pages for destinations: everyone's for an admin, and a person's own."""

from collections.abc import Awaitable, Callable
from typing import Any

from starlette.responses import Response

from askonce.protocol.decoding import convert
from askonce.protocol.notifications import (
    AddDestination,
    AddOwnDestination,
    Delivery,
    DeliveryWait,
    Destination,
    SetPersonalServices,
)
from askonce.server.inbox.account.forms import refused_on
from askonce.server.inbox.page import PageRoute
from askonce.server.inbox.visit import Visit
from askonce.server.operations import deliveries, destinations, people, sources
from askonce.server.rules.callers import ADMINS, PEOPLE

_ALL = "/admin/destinations"
_OWN = "/account/notifications"
_ADDED = "Added. Send a test to see that it works."
_TEST_WAIT = DeliveryWait(wait_seconds=10)


async def all_page(visit: Visit, **shown: Any) -> Response:
    context = visit.context
    audiences = [
        ("", "Every Source"),
        *((f"source_id {one.id}", f"Source: {one.name}") for one in (await sources.list_all(context)).data),
        *((f"user_id {one.id}", one.email) for one in (await people.list_all(context)).data if one.is_active),
    ]
    return visit.render(
        "delivery/destinations.html",
        destinations=(await destinations.list_all(context)).data,
        allowed=(await destinations.get_personal_services(context)).allowed,
        audiences=audiences,
        **shown,
    )


async def own_page(visit: Visit, **shown: Any) -> Response:
    return visit.render(
        "delivery/notifications.html",
        destinations=(await destinations.list_own(visit.context)).data,
        allowed=(await destinations.get_personal_services(visit.context)).allowed,
        **shown,
    )


@refused_on(all_page)
async def add(visit: Visit) -> Response:
    field, _, owner_id = visit.form.text("audience").partition(" ")
    body = convert(({field: owner_id} if field else {}) | _typed(visit), AddDestination)
    await destinations.add(visit.context, body)
    return visit.redirect(_ALL, notice=_ADDED)


@refused_on(own_page)
async def add_own(visit: Visit) -> Response:
    await destinations.add_own(visit.context, convert(_typed(visit), AddOwnDestination))
    return visit.redirect(_OWN, notice=_ADDED)


@refused_on(all_page)
async def allow(visit: Visit) -> Response:
    entries = visit.form.text("allowed").replace(",", " ").split()
    await destinations.set_personal_services(
        visit.context, convert({"allowed": entries}, SetPersonalServices)
    )
    return visit.redirect(_ALL, notice="Saved.")


async def send_test(visit: Visit) -> Response:
    queued = (await destinations.send_test(visit.context, visit.form.text("destination_id"))).read(Delivery)
    test = await deliveries.get(visit.context, queued.id, _TEST_WAIT)
    path, page = _whence(visit)
    if test.status == "pending":
        return visit.redirect(path, notice="The service has not answered yet. Reload to see the result.")
    if test.status == "sent":
        return visit.redirect(path, notice=f"{test.recipient} took the test message.")
    return await page(visit, error=f"The test to {test.recipient} failed. {test.detail}")


async def remove(visit: Visit) -> Response:
    removed = (await destinations.remove(visit.context, visit.form.text("destination_id"))).read(Destination)
    return visit.redirect(_whence(visit)[0], notice=f"Removed {removed.name}.")


def _whence(visit: Visit) -> tuple[str, Callable[..., Awaitable[Response]]]:
    return (_ALL, all_page) if visit.request.scope["path"].startswith(_ALL) else (_OWN, own_page)


def _typed(visit: Visit) -> dict[str, str]:
    return {name: visit.form.text(name) for name in ("url", "name")}


PAGES = [
    PageRoute("GET", _ALL, all_page, ADMINS),
    PageRoute("POST", _ALL, add, ADMINS),
    PageRoute("POST", f"{_ALL}/allow", allow, ADMINS),
    PageRoute("POST", f"{_ALL}/test", refused_on(all_page)(send_test), ADMINS),
    PageRoute("POST", f"{_ALL}/remove", remove, ADMINS),
    PageRoute("GET", _OWN, own_page, PEOPLE),
    PageRoute("POST", _OWN, add_own, PEOPLE),
    PageRoute("POST", f"{_OWN}/test", refused_on(own_page)(send_test), PEOPLE),
    PageRoute("POST", f"{_OWN}/remove", remove, PEOPLE),
]
