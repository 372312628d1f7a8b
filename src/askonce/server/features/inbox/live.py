"""Live updates are polls, each checked like any other page, so they end with the session or the server.

`static/live.js` asks for the page again, says what it has `seen`, and swaps in the parts that differ.
"""

from askonce.protocol.errors import Code, Refusal
from askonce.server.http.pages.request import PageRequest

NOTHING_NEW = 204
#: How long a poll may be held. Identical repeats wake nobody, so this is also how late a counter can be.
HOLD_SECONDS = 2


def require_running(request: PageRequest) -> None:
    if request.service.signals.draining:
        raise Refusal(Code.UNAVAILABLE, "This server is stopping.")
