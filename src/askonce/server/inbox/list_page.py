"""The lists: what waits for me, what is open, whose outcome is unknown, and the history."""

from hashlib import sha256
from typing import Any
from urllib.parse import urlencode

import msgspec
from markupsafe import Markup
from msgspec.structs import replace
from starlette.responses import HTMLResponse, Response

from askonce.protocol.decoding import convert
from askonce.server.inbox.live import NOTHING_NEW, require_running
from askonce.server.inbox.page import PageRoute
from askonce.server.inbox.visit import Visit
from askonce.server.operations import inbox
from askonce.server.operations.inbox import ListQuery
from askonce.server.rules.callers import PEOPLE


async def show(visit: Visit) -> Response:
    return visit.render("list.html", **await _listing(visit))


async def refresh(visit: Visit) -> Response:
    """The parts of the page that change, unless they are still as `seen`."""
    require_running(visit)
    values = await _listing(visit)
    is_unchanged = values["seen"] == visit.query.get("seen")
    return (
        Response(status_code=NOTHING_NEW) if is_unchanged else HTMLResponse(visit.html("list.html", **values))
    )


async def _listing(visit: Visit) -> dict[str, Any]:
    # Mail and chat programs add parameters of their own to links, so unknown ones are passed over.
    given = {name: text for name in ListQuery.__struct_fields__ if (text := visit.query.text(name))}
    query = convert(given, ListQuery)
    listing = await inbox.list_entries(visit.context, query)

    def link(**changed: Any) -> str:
        """The first page of this list, or of one like it."""
        wanted = replace(query, **{"after": None, "after_priority": None, **changed})
        return f"/?{urlencode(msgspec.to_builtins(wanted))}".removesuffix("?")

    values = {"query": query, "listing": listing, "link": link, "many": inbox.MANY}
    entries = visit.html("list_entries.html", **values)
    seen = sha256(f"{entries}{listing.counts}".encode()).hexdigest()[:16]
    return {**values, "entries": Markup(entries), "seen": seen}


PAGES = [
    PageRoute("GET", "/", show, PEOPLE),
    PageRoute("GET", "/live", refresh, PEOPLE),
]
