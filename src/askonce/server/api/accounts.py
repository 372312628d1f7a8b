"""The routes that manage Sources and people."""

from askonce.server.api.route import Route
from askonce.server.operations import people, sources

ROUTES = [
    Route("POST", "/v1/admin/sources", sources.add, statuses=(201,)),
    Route("POST", "/v1/admin/users", people.add, statuses=(201,)),
]
