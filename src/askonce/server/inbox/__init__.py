"""The pages that people use. `table.py` lists them, and `endpoint.py` serves each by the same rules."""

from starlette.routing import BaseRoute, Route

from askonce.server.service import Service


def routes(service: Service) -> list[BaseRoute]:
    from askonce.server.inbox.endpoint import PageEndpoint
    from askonce.server.inbox.static_files import serve_static
    from askonce.server.inbox.table import PAGES

    return [
        *(Route(page.path, PageEndpoint(page, service), methods=[page.method]) for page in PAGES),
        Route("/static/{name}", serve_static),
    ]
