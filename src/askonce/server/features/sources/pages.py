"""The admin pages for Sources. A new secret is shown in the answer to its form, and never in a URL."""

from typing import Any

from starlette.responses import Response

from askonce.protocol.admin import (
    ActivityQuery,
    AddSource,
    NewSecret,
    NewSource,
    Rotate,
    RotateKey,
    UpdateSource,
)
from askonce.protocol.decoding import convert
from askonce.protocol.errors import invalid
from askonce.server.core.callers import ADMINS
from askonce.server.features.accounts.operations import people
from askonce.server.features.sources import operations
from askonce.server.features.sources.charts import charts
from askonce.server.features.sources.welcome import first_curl
from askonce.server.http.pages.forms import edited, refused_on
from askonce.server.http.pages.request import PageRequest
from askonce.server.http.pages.route import PageRoute, Tab

_LIST = "/admin/sources"
_ONE = "/admin/sources/{source_id}"
_SWITCHES = ("requester_may_approve", "allow_self_resolve", "require_idempotency_key")


async def admin_page(request: PageRequest) -> Response:
    return request.redirect(_LIST)


async def sources_page(request: PageRequest, **shown: Any) -> Response:
    return request.render(
        "sources/sources.html", sources=(await operations.list_all(request.context)).data, **shown
    )


@refused_on(sources_page)
async def add_source(request: PageRequest) -> Response:
    body = convert({"name": request.form.text("name")}, AddSource)
    added = (await operations.add(request.context, body)).read(NewSource)
    secrets = {
        "Live key": added.live_key,
        "Test key": added.test_key,
        "Webhook secret": added.webhook_secret,
        "Ask a first question": first_curl(request.service.settings.public_url, added.live_key),
    }
    return await source_page(request, added.id, secrets)


async def source_page(
    request: PageRequest, source_id: str, secrets: dict[str, str] | None = None, **shown: Any
) -> Response:
    source = await operations.get(request.context, source_id)
    activity = await operations.activity(request.context, source.id, ActivityQuery())
    return request.render(
        "sources/source.html",
        source=source,
        path=f"{_LIST}/{source.id}",
        people=(await people.list_all(request.context)).data,
        days=activity.days,
        charts=charts(activity),
        secrets=secrets,
        **shown,
    )


@refused_on(source_page)
async def update_source(request: PageRequest, source_id: str) -> Response:
    form = request.form
    reviewers = form.all("reviewer_user_ids")
    if ("everyone" in form) == bool(reviewers):
        raise invalid("reviewers", "tick either Everyone, or the people who may decide.")
    policy = {
        "reviewer_user_ids": reviewers,
        "required_approvals": form.text("required_approvals"),
        **{name: name in form for name in _SWITCHES},
    }
    change = edited(form, {"name": form.text("name")}) | {"policy": edited(form, policy)}
    await operations.update(request.context, source_id, convert(change, UpdateSource, strict=False))
    return request.redirect(f"{_LIST}/{source_id}", notice="Saved. The policy holds for open Actions too.")


@refused_on(source_page)
async def rotate(request: PageRequest, source_id: str) -> Response:
    which, overlap = request.form.text("secret"), {"overlap_seconds": request.form.text("overlap_seconds")}
    if which == "webhook":
        label = "New webhook secret"
        body = convert(overlap, Rotate, strict=False)
        reply = await operations.rotate_webhook_secret(request.context, source_id, body)
    else:
        label = f"New {which} key"
        body = convert({"environment": which, **overlap}, RotateKey, strict=False)
        reply = await operations.rotate_key(request.context, source_id, body)
    return await source_page(request, source_id, {label: reply.read(NewSecret).secret})


async def revoke_key(request: PageRequest, source_id: str) -> Response:
    await operations.revoke_key(request.context, source_id, request.form.text("key_id"))
    return request.redirect(f"{_LIST}/{source_id}", notice="The key is revoked.")


PAGES = [
    PageRoute("GET", "/admin", admin_page, ADMINS, tabs=[Tab("main", 80, "Admin")]),
    PageRoute("GET", _LIST, sources_page, ADMINS, tabs=[Tab("admin", 10, "Sources")]),
    PageRoute("POST", _LIST, add_source, ADMINS),
    PageRoute("GET", _ONE, source_page, ADMINS),
    PageRoute("POST", _ONE, update_source, ADMINS),
    PageRoute("GET", f"{_ONE}/rotate", source_page, ADMINS),  # The form's answer leaves the browser here.
    PageRoute("POST", f"{_ONE}/rotate", rotate, ADMINS),
    PageRoute("POST", f"{_ONE}/revoke", revoke_key, ADMINS),
]
