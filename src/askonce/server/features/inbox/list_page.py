"""The lists: what waits for me, what is open, whose outcome is unknown, and the history."""

from hashlib import sha256
from typing import Any
from urllib.parse import urlencode

import msgspec
from markupsafe import Markup
from msgspec.structs import replace
from starlette.responses import HTMLResponse, Response

from askonce.protocol.decoding import convert
from askonce.server.core.callers import PEOPLE
from askonce.server.features.inbox import operations
from askonce.server.features.inbox.live import NOTHING_NEW, require_running
from askonce.server.features.inbox.operations import ListQuery
from askonce.server.http.pages.request import PageRequest
from askonce.server.http.pages.route import PageRoute, Tab


async def show(request: PageRequest) -> Response:
    return request.render("inbox/list.html", **await _listing(request))


async def refresh(request: PageRequest) -> Response:
    """The parts of the page that change, unless they are still as `seen`."""
    require_running(request)
    values = await _listing(request)
    is_unchanged = values["seen"] == request.query.get("seen")
    return (
        Response(status_code=NOTHING_NEW)
        if is_unchanged
        else HTMLResponse(request.html("inbox/list.html", **values))
    )


async def _listing(request: PageRequest) -> dict[str, Any]:
    # Mail and chat programs add parameters of their own to links, so unknown ones are passed over.
    given = {name: text for name in ListQuery.__struct_fields__ if (text := request.query.text(name))}
    query = convert(given, ListQuery)
    listing = await operations.list_entries(request.context, query)

    def link(**changed: Any) -> str:
        """The first page of this list, or of one like it."""
        wanted = replace(query, **{"after": None, "after_priority": None, **changed})
        return f"/?{urlencode(msgspec.to_builtins(wanted))}".removesuffix("?")

    values = {"query": query, "listing": listing, "link": link, "many": operations.MANY}
    entries = request.html("inbox/list_entries.html", **values)
    seen = sha256(f"{entries}{listing.counts}".encode()).hexdigest()[:16]
    return {**values, "entries": Markup(entries), "seen": seen}


PAGES = [
    PageRoute("GET", "/", show, PEOPLE, tabs=[Tab("main", 10, "Inbox")]),
    PageRoute("GET", "/live", refresh, PEOPLE),
]
