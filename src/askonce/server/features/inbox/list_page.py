"""The lists: what waits for me, what is open, whose outcome is unknown, and the history."""

from contextlib import suppress
from hashlib import sha256
from typing import Any
from urllib.parse import urlencode

import msgspec
from markupsafe import Markup
from msgspec import Struct
from msgspec.structs import replace
from starlette.responses import HTMLResponse, Response

from askonce.protocol.decoding import convert
from askonce.protocol.errors import Refusal
from askonce.server.core.callers import PEOPLE
from askonce.server.features.actions.rules.state import ActionRecord
from askonce.server.features.actions.rules.wording import answer_in_words
from askonce.server.features.inbox import lists
from askonce.server.features.inbox.lists import ListQuery
from askonce.server.features.inbox.live import NOTHING_NEW, require_running
from askonce.server.http.pages.fields import Fields
from askonce.server.http.pages.request import PageRequest
from askonce.server.http.pages.route import PageRoute, Tab

_VIEWS = {"mine": "Waiting for me", "open": "All open", "unknown": "Outcome unknown", "history": "History"}


class Place(Struct, frozen=True):
    """For an Action's page: the list that its reader came from, and where to go on to."""

    name: str
    count: str
    list_url: str
    carried: str
    next: ActionRecord | None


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


async def place(request: PageRequest, action: ActionRecord) -> Place:
    query = _came_from(request) or ListQuery(environment=action.environment)
    found = await lists.place_in(request.context, query, action)
    searched = query.search and f"“{query.search}”"
    filters = (
        found.source.name if found.source else None,
        query.priority,
        query.result and query.result.replace("_", " "),
        searched,
    )
    return Place(
        name=", ".join(filter(None, [_VIEWS[query.view], *filters])),
        count=_count(found.count),
        list_url=_address(query) + (f"#{found.next.id}" if found.next else ""),
        carried=carried(request),
        next=found.next,
    )


def carried(request: PageRequest) -> str:
    """The end of an address on an Action's page, which keeps the list that its reader came from."""
    return _carrying(_came_from(request) or ListQuery())


async def _listing(request: PageRequest) -> dict[str, Any]:
    query = _parse(request.query)
    listing = await lists.list_entries(request.context, query)
    values = {
        "query": query,
        "listing": listing,
        "views": _VIEWS,
        "in_words": answer_in_words,
        "figure": _count,
        "address": _address,
        "carried": _carrying(query),
        # The first page of this list, or of one like it.
        "link": lambda **changed: _address(replace(query.from_the_top(), **changed)),
    }
    entries = request.html("inbox/list_entries.html", **values)
    seen = sha256(f"{entries}{listing.counts}".encode()).hexdigest()[:16]
    return {**values, "entries": Markup(entries), "seen": seen}


def _came_from(request: PageRequest) -> ListQuery | None:
    with suppress(Refusal):  # A damaged link must still open its Action.
        if text := request.query.get("list"):
            return _parse(Fields.parse(text.encode()))
    return None


def _parse(fields: Fields) -> ListQuery:
    # Mail and chat programs add parameters of their own to links, so unknown ones are passed over.
    given = {name: text for name in ListQuery.__struct_fields__ if (text := fields.text(name))}
    return convert(given, ListQuery, strict=False)


def _encoded(query: ListQuery) -> str:
    return urlencode(msgspec.to_builtins(query))


def _address(query: ListQuery) -> str:
    return f"/?{_encoded(query)}".removesuffix("?")


def _carrying(query: ListQuery) -> str:
    return f"?{urlencode({'list': text})}" if (text := _encoded(query)) else ""


def _count(found: int) -> str:
    return f"{found - 1:,}+" if found == lists.MANY else f"{found:,}"


PAGES = [
    PageRoute("GET", "/", show, PEOPLE, tabs=[Tab("main", 10, "Inbox")]),
    PageRoute("GET", "/live", refresh, PEOPLE),
]
