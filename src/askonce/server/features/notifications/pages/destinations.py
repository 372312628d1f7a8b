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
from askonce.server.core.callers import ADMINS, PEOPLE
from askonce.server.features.accounts.operations import people
from askonce.server.features.notifications.operations import deliveries, destinations
from askonce.server.features.sources import operations as sources
from askonce.server.http.pages.forms import refused_on
from askonce.server.http.pages.request import PageRequest
from askonce.server.http.pages.route import PageRoute, Tab

_ALL = "/admin/destinations"
_OWN = "/account/notifications"
_ADDED = "Added. Send a test to see that it works."
_TEST_WAIT = DeliveryWait(wait_seconds=10)


async def all_page(request: PageRequest, **shown: Any) -> Response:
    context = request.context
    audiences = [
        ("", "Every Source"),
        *((f"source_id {one.id}", f"Source: {one.name}") for one in (await sources.list_all(context)).data),
        *((f"user_id {one.id}", one.email) for one in (await people.list_all(context)).data if one.is_active),
    ]
    return request.render(
        "notifications/destinations.html",
        destinations=(await destinations.list_all(context)).data,
        allowed=(await destinations.get_personal_services(context)).allowed,
        audiences=audiences,
        **shown,
    )


async def own_page(request: PageRequest, **shown: Any) -> Response:
    return request.render(
        "notifications/notifications.html",
        destinations=(await destinations.list_own(request.context)).data,
        allowed=(await destinations.get_personal_services(request.context)).allowed,
        **shown,
    )


@refused_on(all_page)
async def add(request: PageRequest) -> Response:
    field, _, owner_id = request.form.text("audience").partition(" ")
    body = convert(({field: owner_id} if field else {}) | _typed(request), AddDestination)
    await destinations.add(request.context, body)
    return request.redirect(_ALL, notice=_ADDED)


@refused_on(own_page)
async def add_own(request: PageRequest) -> Response:
    await destinations.add_own(request.context, convert(_typed(request), AddOwnDestination))
    return request.redirect(_OWN, notice=_ADDED)


@refused_on(all_page)
async def allow(request: PageRequest) -> Response:
    entries = request.form.text("allowed").replace(",", " ").split()
    await destinations.set_personal_services(
        request.context, convert({"allowed": entries}, SetPersonalServices)
    )
    return request.redirect(_ALL, notice="Saved.")


async def send_test(request: PageRequest) -> Response:
    queued = (await destinations.send_test(request.context, request.form.text("destination_id"))).read(
        Delivery
    )
    test = await deliveries.get(request.context, queued.id, _TEST_WAIT)
    path, page = _whence(request)
    if test.status == "pending":
        return request.redirect(path, notice="The service has not answered yet. Reload to see the result.")
    if test.status == "sent":
        return request.redirect(path, notice=f"{test.recipient} took the test message.")
    return await page(request, error=f"The test to {test.recipient} failed. {test.detail}")


async def remove(request: PageRequest) -> Response:
    removed = (await destinations.remove(request.context, request.form.text("destination_id"))).read(
        Destination
    )
    return request.redirect(_whence(request)[0], notice=f"Removed {removed.name}.")


def _whence(request: PageRequest) -> tuple[str, Callable[..., Awaitable[Response]]]:
    return (_ALL, all_page) if request.http.scope["path"].startswith(_ALL) else (_OWN, own_page)


def _typed(request: PageRequest) -> dict[str, str]:
    return {name: request.form.text(name) for name in ("url", "name")}


PAGES = [
    PageRoute("GET", _ALL, all_page, ADMINS, tabs=[Tab("admin", 30, "Destinations")]),
    PageRoute("POST", _ALL, add, ADMINS),
    PageRoute("POST", f"{_ALL}/allow", allow, ADMINS),
    PageRoute("POST", f"{_ALL}/test", refused_on(all_page)(send_test), ADMINS),
    PageRoute("POST", f"{_ALL}/remove", remove, ADMINS),
    PageRoute("GET", _OWN, own_page, PEOPLE, tabs=[Tab("account", 20, "Notifications")]),
    PageRoute("POST", _OWN, add_own, PEOPLE),
    PageRoute("POST", f"{_OWN}/test", refused_on(own_page)(send_test), PEOPLE),
    PageRoute("POST", f"{_OWN}/remove", remove, PEOPLE),
]
