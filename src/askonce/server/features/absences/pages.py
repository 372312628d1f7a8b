"""The page on which a person, or an admin for them, names a stand-in."""

from datetime import date, datetime, time, timedelta
from zoneinfo import ZoneInfo

from starlette.responses import Response

from askonce.protocol.errors import invalid
from askonce.protocol.groups import NameStandIn
from askonce.server.core.callers import ADMINS, REVIEWERS
from askonce.server.core.zones import zone_named
from askonce.server.features.absences import operations
from askonce.server.features.accounts.operations import people
from askonce.server.http.pages.forms import refused_on
from askonce.server.http.pages.problems import Problems
from askonce.server.http.pages.request import PageRequest
from askonce.server.http.pages.route import PageRoute, Tab

_OWN = "/account/away"
_OTHERS = "/admin/people/{user_id}/away"


async def away_page(request: PageRequest, user_id: str | None = None) -> Response:
    context = request.context
    user = await (people.get(context, user_id) if user_id else people.get_own(context))
    absences = (await operations.list_visible(context)).data
    return request.render(
        "absences/away.html",
        user=user,
        is_own=user_id is None,
        path=_OTHERS.format(user_id=user.id) if user_id else _OWN,
        absence=next((one for one in absences if one.person.user_id == user.id), None),
        covered=[one for one in absences if one.stand_in.user_id == user.id],
    )


@refused_on(away_page)
async def name_or_end(request: PageRequest, user_id: str | None = None) -> Response:
    context, path = request.context, _OTHERS.format(user_id=user_id) if user_id else _OWN
    if "end" in request.form:
        await (operations.end_for(context, user_id) if user_id else operations.end_own(context))
        return request.redirect(path, notice="Ended. What the stand-in has decided stands.")
    body = _read(request)
    await (operations.name_for(context, user_id, body) if user_id else operations.name_own(context, body))
    return request.redirect(path, notice="Saved.")


def _read(request: PageRequest) -> NameStandIn:
    """Whole days, as they fall in the person's time zone."""
    form, days = request.form, {}
    with Problems() as problems:
        if not form.text("stand_in"):
            problems.add(invalid("stand_in", "is required."))
        with problems.noted():
            zone = ZoneInfo(zone_named(form.text("timezone") or "UTC"))
        for field, later in (("starts_at", 0), ("ends_at", 1)):
            try:
                if form.text(field) or later:
                    days[field] = date.fromisoformat(form.text(field)) + timedelta(later)
            except (ValueError, OverflowError):
                problems.add(invalid(field, "must be a date, such as 2027-01-31."))
    moments = {field: datetime.combine(day, time(), zone) for field, day in days.items()}
    return NameStandIn(form.text("stand_in")[:255], **moments)


PAGES = [
    PageRoute("GET", _OWN, away_page, REVIEWERS, tabs=[Tab("account", 25, "Away")]),
    PageRoute("POST", _OWN, name_or_end, REVIEWERS),
    PageRoute("GET", _OTHERS, away_page, ADMINS),
    PageRoute("POST", _OTHERS, name_or_end, ADMINS),
]
