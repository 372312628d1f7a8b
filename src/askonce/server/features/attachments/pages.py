"""Reading and searching an attachment in the browser."""

import asyncio
from typing import Any
from urllib.parse import urlencode

from starlette.responses import Response

from askonce.protocol.errors import invalid
from askonce.server.core.callers import PEOPLE
from askonce.server.features.attachments import reading
from askonce.server.features.attachments.rules.searching import MAX_WORDS_LENGTH, Sought
from askonce.server.http.pages.fields import Fields
from askonce.server.http.pages.request import PageRequest
from askonce.server.http.pages.route import PageRoute


async def show(request: PageRequest, action_id: str, digest: str) -> Response:
    """One page of the file or, for a search that names no page, the lines that match."""
    query, shown = request.query, await reading.find(request.context, action_id, digest)
    sought, number = _sought(query), _number(query, "page")
    asked = {} if sought is None else {"search": sought.words} if sought.words else {"hidden": "on"}
    address = f"/actions/{action_id}/attachments/{digest}"
    values: dict[str, Any] = {"found": None}
    if sought is not None and not number:
        after = _number(query, "after_page"), _number(query, "after_line")
        values["found"] = await reading.search(request.context, shown, sought, after)
    else:
        page, following = await reading.page(request.context, shown, min(max(number, 1), shown.pages))
        values |= {"page": page, "marked": sought.spans(page.text, following) if sought else ()}

    def render() -> Response:
        # Imported here because Pygments is slow to load, and most processes never need it.
        from askonce.server.features.attachments import drawing

        return request.render(
            "attachments/attachment.html",
            action_id=action_id,
            digest=digest,
            shown=shown,
            asked=asked,
            address=address,
            link=lambda **more: f"{address}?{urlencode(asked | more)}",
            drawing=drawing,
            **values,
        )

    return await asyncio.to_thread(render)


async def download(request: PageRequest, action_id: str, digest: str) -> Response:
    return await reading.download(request.context, action_id, digest)


def _sought(query: Fields) -> Sought | None:
    if "hidden" in query:
        return Sought()
    words = query.get("search").strip("\r\n")  # Spaces count: ` - ` is how a plan says "remove".
    if len(words) > MAX_WORDS_LENGTH or "\n" in words or "\r" in words:
        raise invalid("search", f"must be one line of at most {MAX_WORDS_LENGTH} characters.")
    return Sought(words) if words else None


def _number(query: Fields, name: str) -> int:
    text = query.text(name).replace(",", "")
    return int(text) if text.isascii() and text.isdigit() and len(text) < 16 else 0


PAGES = [
    PageRoute("GET", "/actions/{action_id}/attachments/{digest}", show, PEOPLE),
    PageRoute("GET", "/actions/{action_id}/attachments/{digest}/download", download, PEOPLE),
]
