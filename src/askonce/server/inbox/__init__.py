"""The pages that people use."""

from starlette.routing import BaseRoute

from askonce.server.service import Service


def routes(service: Service) -> list[BaseRoute]:
    return []
