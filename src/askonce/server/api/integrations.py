"""The routes for destinations, deliveries and other systems' webhooks."""

from askonce.server.api.route import Route

ROUTES: list[Route] = []
