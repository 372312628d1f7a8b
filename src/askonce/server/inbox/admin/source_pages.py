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
from askonce.server.inbox.account.forms import edited, refused_on
from askonce.server.inbox.admin.charts import charts
from askonce.server.inbox.page import PageRoute
from askonce.server.inbox.visit import Visit
from askonce.server.operations import people, sources
from askonce.server.rules.callers import ADMINS
from askonce.server.welcome import first_curl

_LIST = "/admin/sources"
_ONE = "/admin/sources/{source_id}"
_SWITCHES = ("requester_may_approve", "allow_self_resolve", "require_idempotency_key")


async def admin_page(visit: Visit) -> Response:
    return visit.redirect(_LIST)


async def sources_page(visit: Visit, **shown: Any) -> Response:
    return visit.render("admin/sources.html", sources=(await sources.list_all(visit.context)).data, **shown)


@refused_on(sources_page)
async def add_source(visit: Visit) -> Response:
    body = convert({"name": visit.form.text("name")}, AddSource)
    added = (await sources.add(visit.context, body)).read(NewSource)
    secrets = {
        "Live key": added.live_key,
        "Test key": added.test_key,
        "Webhook secret": added.webhook_secret,
        "Ask a first question": first_curl(visit.service.settings.public_url, added.live_key),
    }
    return await source_page(visit, added.id, secrets)


async def source_page(
    visit: Visit, source_id: str, secrets: dict[str, str] | None = None, **shown: Any
) -> Response:
    source = await sources.get(visit.context, source_id)
    activity = await sources.activity(visit.context, source.id, ActivityQuery())
    return visit.render(
        "admin/source.html",
        source=source,
        path=f"{_LIST}/{source.id}",
        people=(await people.list_all(visit.context)).data,
        days=activity.days,
        charts=charts(activity),
        secrets=secrets,
        **shown,
    )


@refused_on(source_page)
async def update_source(visit: Visit, source_id: str) -> Response:
    form = visit.form
    reviewers = form.all("reviewer_user_ids")
    if ("everyone" in form) == bool(reviewers):
        raise invalid("reviewers", "tick either Everyone, or the people who may decide.")
    policy = {
        "reviewer_user_ids": reviewers,
        "required_approvals": form.text("required_approvals"),
        **{name: name in form for name in _SWITCHES},
    }
    change = edited(form, {"name": form.text("name")}) | {"policy": edited(form, policy)}
    await sources.update(visit.context, source_id, convert(change, UpdateSource, strict=False))
    return visit.redirect(f"{_LIST}/{source_id}", notice="Saved. The policy holds for open Actions too.")


@refused_on(source_page)
async def rotate(visit: Visit, source_id: str) -> Response:
    which, overlap = visit.form.text("secret"), {"overlap_seconds": visit.form.text("overlap_seconds")}
    if which == "webhook":
        label = "New webhook secret"
        body = convert(overlap, Rotate, strict=False)
        reply = await sources.rotate_webhook_secret(visit.context, source_id, body)
    else:
        label = f"New {which} key"
        body = convert({"environment": which, **overlap}, RotateKey, strict=False)
        reply = await sources.rotate_key(visit.context, source_id, body)
    return await source_page(visit, source_id, {label: reply.read(NewSecret).secret})


async def revoke_key(visit: Visit, source_id: str) -> Response:
    await sources.revoke_key(visit.context, source_id, visit.form.text("key_id"))
    return visit.redirect(f"{_LIST}/{source_id}", notice="The key is revoked.")


PAGES = [
    PageRoute("GET", "/admin", admin_page, ADMINS),
    PageRoute("GET", _LIST, sources_page, ADMINS),
    PageRoute("POST", _LIST, add_source, ADMINS),
    PageRoute("GET", _ONE, source_page, ADMINS),
    PageRoute("POST", _ONE, update_source, ADMINS),
    PageRoute("GET", f"{_ONE}/rotate", source_page, ADMINS),  # The form's answer leaves the browser here.
    PageRoute("POST", f"{_ONE}/rotate", rotate, ADMINS),
    PageRoute("POST", f"{_ONE}/revoke", revoke_key, ADMINS),
]
