"""The pages that people use. `table.py` lists them, and `endpoint.py` serves each by the same rules."""

from starlette.datastructures import Headers
from starlette.responses import Response
from starlette.routing import BaseRoute, Match, Route
from starlette.types import Scope

from askonce.protocol.errors import Code, Refusal
from askonce.server.core.callers import EVERYONE
from askonce.server.core.service import Service
from askonce.server.http.pages.endpoint import PageEndpoint
from askonce.server.http.pages.request import PageRequest
from askonce.server.http.pages.route import PageRoute
from askonce.server.http.pages.static_files import serve_static
from askonce.server.http.pages.table import PAGES


def routes(service: Service) -> list[BaseRoute]:
    """These go last, since the final one takes whatever else a browser asks for."""
    lost = PageRoute("GET", "/{path:path}", _no_such_page, EVERYONE)
    return [
        *(Route(page.path, PageEndpoint(page, service), methods=[page.method]) for page in PAGES),
        Route("/static/{name}", serve_static),
        _BrowsersOnly(lost.path, PageEndpoint(lost, service)),
    ]


class _BrowsersOnly(Route):
    """Programs go on getting their refusals in JSON."""

    def matches(self, scope: Scope) -> tuple[Match, Scope]:
        is_browser = scope["method"] == "GET" and Headers(scope=scope).get("accept", "").startswith(
            "text/html"
        )
        return (
            super().matches(scope)
            if is_browser and not scope["path"].startswith("/v1/")
            else (Match.NONE, {})
        )


async def _no_such_page(request: PageRequest, path: str) -> Response:
    raise Refusal(Code.NOT_FOUND, "There is no page at this address.")
