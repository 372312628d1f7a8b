"""The routes that a load balancer asks."""

from askonce.server.api.route import Route
from askonce.server.operations import status

ROUTES = [Route("GET", "/ready", status.ready, wrapped=False)]
