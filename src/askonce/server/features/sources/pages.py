"""The admin pages for Sources. A new secret is shown in the answer to its form, and never in a URL."""

from functools import partial
from typing import Annotated

from msgspec import Meta, Struct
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
from askonce.protocol.errors import invalid
from askonce.protocol.sources import MEGABYTE, SourcePolicy
from askonce.server.core import admin_log, directory
from askonce.server.core.callers import ADMINS, AUDITORS
from askonce.server.features.accounts.operations import people, tokens
from askonce.server.features.accounts.rules.people import clean_name
from askonce.server.features.sources import operations
from askonce.server.features.sources.charts import charts
from askonce.server.features.sources.welcome import first_curl
from askonce.server.http.pages import forms
from askonce.server.http.pages.forms import Secret, ask_first, edited, parse, refused_on, require_current
from askonce.server.http.pages.problems import Problems
from askonce.server.http.pages.request import PageRequest
from askonce.server.http.pages.route import PageRoute, Tab

_LIST = "/admin/sources"
_ONE = "/admin/sources/{source_id}"
_SWITCHES = (
    "is_private",
    "require_passkey",
    "requester_may_approve",
    "allow_self_resolve",
    "require_idempotency_key",
)


class _Storage(Struct):
    max_stored_mb: Annotated[int, Meta(ge=1, le=1_000_000_000)]


async def admin_page(request: PageRequest) -> Response:
    return request.redirect(request.tabs("admin")[0][0])


async def sources_page(request: PageRequest) -> Response:
    return request.render(
        "sources/sources.html",
        sources=(await operations.list_all(request.context)).data,
        expiring=(await tokens.list_expiring(request.context)).data,
        is_held=await request.context.read(lambda db, _: admin_log.is_held(db)),
    )


@refused_on(sources_page)
async def add_source(request: PageRequest) -> Response:
    body = parse(request, AddSource, {name: request.form.text(name) for name in ("name", "keys_expire_in")})
    added = (await operations.add(request.context, body)).read(NewSource)
    secrets = {
        "Live key": await forms.secret(request, added.live_key),
        "Test key": await forms.secret(request, added.test_key),
        "Webhook secret": await _webhook_secret(request, added.id, added.webhook_secret),
    }
    if secrets["Live key"].works:
        curl = first_curl(request.service.settings.public_url, added.live_key)
        secrets["Ask a first question"] = Secret(curl, works=True)
    return await source_page(request, added.id, secrets)


async def source_page(
    request: PageRequest, source_id: str, secrets: dict[str, Secret] | None = None
) -> Response:
    source = await operations.get(request.context, source_id)
    activity = await operations.activity(request.context, source.id, ActivityQuery())
    return request.render(
        "sources/source.html",
        source=source,
        path=f"{_LIST}/{source.id}",
        people=(await people.list_all(request.context)).data,
        groups=await request.context.read(lambda db, _: directory.groups(db)),
        days=activity.days,
        charts=charts(activity),
        secrets=secrets,
        max_stored_mb=_max_stored_mb(source.policy),
        stored_mb={name: f"{one.stored_bytes / MEGABYTE:,.1f}" for name, one in source.usage.items()},
    )


@refused_on(source_page)
async def update_source(request: PageRequest, source_id: str) -> Response:
    form, now = request.form, await operations.get(request.context, source_id)
    reviewers = form.all("reviewer_user_ids")
    policy = {
        "reviewer_user_ids": reviewers,
        **{name: form.text(name) for name in ("required_approvals", "max_open_actions") if name in form},
        **{name: name in form for name in _SWITCHES},
    }
    change = edited(form, {"name": form.text("name")}) | {"policy": edited(form, policy)}
    with Problems() as problems:
        if ("everyone" in form) == bool(reviewers):
            problems.add(invalid("reviewers", "Tick either Everyone, or the people who may decide."))
        with problems.noted():
            if "max_stored_mb" in form and form.is_edited("max_stored_mb"):
                change["policy"]["max_stored_bytes"] = parse(request, _Storage).max_stored_mb * MEGABYTE
        with problems.noted():
            body = parse(request, UpdateSource, change, name=partial(clean_name, "name"))
    require_current(
        form,
        name=now.name,
        reviewer_user_ids=now.policy.reviewer_user_ids,
        required_approvals=now.policy.required_approvals,
        max_open_actions=now.policy.max_open_actions,
        max_stored_mb=_max_stored_mb(now.policy),
    )
    warnings = await operations.warnings_for(request.context, source_id, body)
    if asking := ask_first(request, f"Change the policy of {now.name}?", warnings, "Change the policy"):
        return asking
    await operations.update(request.context, source_id, body)
    return request.redirect(f"{_LIST}/{source_id}", notice="Saved. The policy holds for open Actions too.")


@refused_on(source_page)
async def rotate(request: PageRequest, source_id: str) -> Response:
    which, overlap = request.form.text("secret"), {"overlap_seconds": request.form.text("overlap_seconds")}
    if which == "webhook":
        reply = await operations.rotate_webhook_secret(
            request.context, source_id, parse(request, Rotate, overlap)
        )
        shown = {
            "New webhook secret": await _webhook_secret(request, source_id, reply.read(NewSecret).secret)
        }
    else:
        lifetime = request.form.text("expires_in")
        given = {"expires_in": None if lifetime == "never" else lifetime} if lifetime else {}
        body = parse(request, RotateKey, {"environment": which, **overlap, **given})
        reply = await operations.rotate_key(request.context, source_id, body)
        shown = {f"New {which} key": await forms.secret(request, reply.read(NewSecret).secret)}
    return await source_page(request, source_id, shown)


@refused_on(source_page)
async def revoke_key(request: PageRequest, source_id: str) -> Response:
    await operations.revoke_key(request.context, source_id, request.form.text("key_id"))
    return request.redirect(f"{_LIST}/{source_id}", notice="The key is revoked.")


async def _webhook_secret(request: PageRequest, source_id: str, text: str) -> Secret:
    return Secret(text, await operations.signs_webhooks(request.context, source_id, text))


def _max_stored_mb(policy: SourcePolicy) -> int:
    return -(-policy.max_stored_bytes // MEGABYTE)


PAGES = [
    PageRoute("GET", "/admin", admin_page, AUDITORS, tabs=[Tab("main", 80, "Admin")]),
    PageRoute("GET", _LIST, sources_page, ADMINS, tabs=[Tab("admin", 10, "Sources")]),
    PageRoute("POST", _LIST, add_source, ADMINS),
    PageRoute("GET", _ONE, source_page, ADMINS),
    PageRoute("POST", _ONE, update_source, ADMINS),
    PageRoute("GET", f"{_ONE}/rotate", source_page, ADMINS),  # The form's answer leaves the browser here.
    PageRoute("POST", f"{_ONE}/rotate", rotate, ADMINS),
    PageRoute("POST", f"{_ONE}/revoke", revoke_key, ADMINS),
]
