"""The admin page for open Actions."""

from urllib.parse import urlencode

from starlette.responses import Response

from askonce.protocol.backlog import Cancellation, CancelMany, Selection
from askonce.protocol.decoding import convert
from askonce.protocol.fields import from_ms
from askonce.server.core.callers import ADMINS
from askonce.server.features.inbox.backlog import operations
from askonce.server.features.sources import operations as sources
from askonce.server.http.pages import forms
from askonce.server.http.pages.fields import Fields
from askonce.server.http.pages.forms import refused_on
from askonce.server.http.pages.request import PageRequest
from askonce.server.http.pages.route import PageRoute, Tab

_PATH = "/admin/open"
_FILTERS = ("environment", "source_id", "search", "stranded")


async def backlog_page(request: PageRequest) -> Response:
    filters = _filters(request.form if request.refused else request.query)
    if not filters.keys() - {"environment"}:
        filters["stranded"] = "true"
    selection = convert(filters, Selection, strict=False)
    found = await operations.survey(request.context, selection)
    return request.render(
        "inbox/backlog.html",
        selection=selection,
        found=found,
        sources={source.id: source for source in (await sources.list_all(request.context)).data},
        # The form cancels what this page has counted, and nothing that is asked while it is open.
        hidden=filters | {"asked_before": from_ms(found.asked_before_ms).isoformat()},
    )


@refused_on(backlog_page)
async def cancel(request: PageRequest) -> Response:
    body = forms.parse(request, CancelMany)
    warning = "Whatever waits for them is told that they were cancelled. This cannot be undone."
    if total := (await operations.survey(request.context, body)).total:
        heading = f"Cancel {_actions(total)}?"
        if asking := forms.ask_first(request, heading, [warning], heading.removesuffix("?")):
            return asking
    count = (await operations.cancel_many(request.context, body)).read(Cancellation).count
    return request.redirect(
        f"{_PATH}?{urlencode(_filters(request.form))}", notice=f"Cancelled {_actions(count)}."
    )


def _filters(fields: Fields) -> dict[str, str]:
    return {name: text for name in _FILTERS if (text := fields.text(name))}


def _actions(count: int) -> str:
    return "1 Action" if count == 1 else f"{count:,} Actions"


PAGES = [
    PageRoute("GET", _PATH, backlog_page, ADMINS, tabs=[Tab("admin", 25, "Open Actions")]),
    PageRoute("POST", _PATH, cancel, ADMINS),
]
