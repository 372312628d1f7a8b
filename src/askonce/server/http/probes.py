"""The routes that a load balancer asks."""

from askonce.server.http import status
from askonce.server.http.route import Route

ROUTES = [Route("GET", "/ready", status.ready, wrapped=False)]
