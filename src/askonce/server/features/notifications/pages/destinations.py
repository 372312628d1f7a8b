"""The pages for destinations: everyone's for an admin, and a person's own."""

from collections.abc import Callable
from typing import Annotated

from msgspec import Meta, Struct
from starlette.responses import Response

from askonce.protocol.errors import Code, Refusal, invalid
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
from askonce.server.features.notifications.rules import urls
from askonce.server.features.sources import operations as sources
from askonce.server.http.pages.forms import ask_first, parse, refused_on
from askonce.server.http.pages.problems import Problems
from askonce.server.http.pages.request import PageRequest
from askonce.server.http.pages.route import PageRoute, Tab

_ALL = "/admin/destinations"
_OWN = "/account/notifications"
_ADDED = "Added. Send a test to see that it works."
_TEST_WAIT = DeliveryWait(wait_seconds=10)


class _MailServer(Struct):
    host: str
    security: urls.Security
    port: Annotated[int, Meta(ge=1, le=65535)] | None = None


async def all_page(request: PageRequest) -> Response:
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
        kind=_kind(request),
        is_held=await deliveries.are_held(context),
    )


async def own_page(request: PageRequest) -> Response:
    return request.render(
        "notifications/notifications.html",
        destinations=(await destinations.list_own(request.context)).data,
        allowed=(await destinations.get_personal_services(request.context)).allowed,
    )


@refused_on(all_page)
async def add(request: PageRequest) -> Response:
    form = request.form
    field, _, owner_id = form.text("audience").partition(" ")
    values = {
        "url": _URL_FROM[_kind(request)](request),
        "name": form.text("name"),
        "test_first": "test" in form,
    }
    body = parse(request, AddDestination, values | ({field: owner_id} if field else {}))
    added = (await destinations.add(request.context, body)).read(Destination)
    notice = f"Added {added.name}, which took the test message." if body.test_first else _ADDED
    return request.redirect(_ALL, notice=notice)


@refused_on(own_page)
async def add_own(request: PageRequest) -> Response:
    await destinations.add_own(request.context, parse(request, AddOwnDestination))
    return request.redirect(_OWN, notice=_ADDED)


@refused_on(all_page)
async def allow(request: PageRequest) -> Response:
    typed, was = request.form.text("allowed"), " ".join(request.form.was("allowed"))
    body = parse(
        request, SetPersonalServices, {"allowed": typed.replace(",", " ").split(), "was": was.split()}
    )
    stopped = await destinations.stopped_by(request.context, body)
    warnings = [f"{one.audience} will no longer be told through “{one.name}”." for one in stopped]
    if asking := ask_first(request, "Stop these destinations?", warnings, "Save, and stop them"):
        return asking
    await destinations.set_personal_services(request.context, body)
    return request.redirect(_ALL, notice="Saved.")


async def send_test(request: PageRequest) -> Response:
    queued = await destinations.send_test(request.context, request.form.text("destination_id"))
    test = await deliveries.get(request.context, queued.read(Delivery).id, _TEST_WAIT)
    if test.status == "pending":
        notice = "The service has not answered yet. Reload to see the result."
        return request.redirect(_whence(request), notice=notice)
    if test.status != "sent":
        raise Refusal(Code.INVALID_STATE, f"The test to {test.recipient} failed. {test.detail}")
    return request.redirect(_whence(request), notice=f"{test.recipient} took the test message.")


async def remove(request: PageRequest) -> Response:
    removed = await destinations.remove(request.context, request.form.text("destination_id"))
    return request.redirect(_whence(request), notice=f"Removed {removed.read(Destination).name}.")


def _whence(request: PageRequest) -> str:
    return _ALL if request.http.scope["path"].startswith(_ALL) else _OWN


def _kind(request: PageRequest) -> str:
    """Which of the forms for adding."""
    kind = request.form.get("kind") or request.query.get("kind")
    return kind if kind in _URL_FROM else "service"


def _mail_url(request: PageRequest) -> str:
    form = request.form
    with Problems() as problems:
        with problems.noted():
            server = parse(request, _MailServer, host=urls.split_host)
        with problems.noted():
            sender, *others = urls.addresses("sender", form.text("sender"))
            if others:
                raise invalid("sender", "must be one address.")
        with problems.noted():
            recipients = urls.addresses("recipients", form.text("recipients"))
        if form.text("user") and not form.get("password"):
            problems.add(invalid("password", "is required with a user name."))
        if form.get("password") and not form.text("user"):
            problems.add(invalid("user", "is required with a password."))
    login = (form.text("user"), form.get("password"))
    return urls.mail_url(server.host, server.port, server.security, login, sender, recipients)


def _endpoint_url(request: PageRequest) -> str:
    """Without a header the operation reads the address itself, and so knows a chat service's."""
    url, authorization = request.form.text("url"), request.form.text("authorization")
    if not (authorization.isascii() and authorization.isprintable()):
        raise invalid("authorization", "must be plain ASCII, such as Bearer abc123.")
    return url if urls.is_web_url(url) and not authorization else urls.endpoint_url(url, authorization)


_URL_FROM: dict[str, Callable[[PageRequest], str]] = {
    "service": lambda request: request.form.text("url"),
    "mail": _mail_url,
    "http": _endpoint_url,
}

PAGES = [
    PageRoute("GET", _ALL, all_page, ADMINS, tabs=[Tab("admin", 30, "Destinations")]),
    PageRoute("POST", _ALL, add, ADMINS),
    PageRoute("POST", f"{_ALL}/allow", allow, ADMINS),
    PageRoute("POST", f"{_ALL}/test", refused_on(all_page)(send_test), ADMINS),
    PageRoute("POST", f"{_ALL}/remove", refused_on(all_page)(remove), ADMINS),
    PageRoute("GET", _OWN, own_page, PEOPLE, tabs=[Tab("account", 20, "Notifications")]),
    PageRoute("POST", _OWN, add_own, PEOPLE),
    PageRoute("POST", f"{_OWN}/test", refused_on(own_page)(send_test), PEOPLE),
    PageRoute("POST", f"{_OWN}/remove", refused_on(own_page)(remove), PEOPLE),
]
