"""The page on which an admin tries and saves a Source's rules, and the page of grants."""

from typing import Any

from starlette.responses import Response

from askonce.protocol.decoding import convert
from askonce.protocol.rules import Rules, RulesQuery, SetRules, TryRules
from askonce.server.core.callers import ADMINS, PEOPLE, REVIEWERS
from askonce.server.features.rulebooks import grants, operations
from askonce.server.http.pages.forms import refused_on
from askonce.server.http.pages.request import PageRequest
from askonce.server.http.pages.route import PageRoute, Tab

_RULES = "/admin/sources/{source_id}/rules"
_GRANTS = "/account/grants"


async def rules_page(request: PageRequest, source_id: str, **shown: Any) -> Response:
    query = convert({"version": request.query.get("version") or None}, RulesQuery, strict=False)
    rules = await operations.get(request.context, source_id, query)
    latest = rules.versions[0].version if rules.versions else 0
    values: dict[str, Any] = {
        "rules": rules,
        "latest": latest,
        "draft": rules.text,
        "based_on": latest,
        "trial": None,
    }
    return request.render(
        "rulebooks/rules.html", path=_RULES.format(source_id=rules.source_id), **values | shown
    )


@refused_on(rules_page)
async def try_or_save(request: PageRequest, source_id: str) -> Response:
    body = convert(
        {"text": request.form.get("text"), "based_on": request.form.text("based_on") or None},
        SetRules,
        strict=False,
    )
    if "try" in request.form:
        trial = await operations.try_out(request.context, source_id, TryRules(body.text))
        return await rules_page(request, source_id, draft=body.text, based_on=body.based_on or 0, trial=trial)
    saved = (await operations.put(request.context, source_id, body)).read(Rules)
    warnings = await operations.warnings(request.context, source_id)
    notice = " ".join([f"Version {saved.version} is in force, for open Actions too.", *warnings])
    return request.redirect(_RULES.format(source_id=saved.source_id), notice=notice)


async def grants_page(request: PageRequest) -> Response:
    return request.render("rulebooks/grants.html", grants=(await grants.list_visible(request.context)).data)


@refused_on(grants_page)
async def end_grant(request: PageRequest) -> Response:
    await grants.end(request.context, request.form.text("grant_id"))
    return request.redirect(_GRANTS, notice="The grant has ended.")


PAGES = [
    PageRoute("GET", _RULES, rules_page, ADMINS),
    PageRoute("POST", _RULES, try_or_save, ADMINS),
    PageRoute("GET", _GRANTS, grants_page, PEOPLE, tabs=[Tab("account", 40, "Grants")]),
    PageRoute("POST", _GRANTS, end_grant, REVIEWERS),
]
