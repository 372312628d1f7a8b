"""Groups of people, which stand as `group:NAME` wherever reviewers are named."""

from pathlib import Path

from askonce.server.feature import Feature
from askonce.server.features.groups import operations, pages
from askonce.server.http.route import Route

_ONE = "/v1/admin/groups/{name}"

FEATURE = Feature(
    routes=[
        Route("GET", "/v1/admin/groups", operations.list_all),
        Route("POST", "/v1/admin/groups", operations.add, statuses=(201,)),
        Route("GET", _ONE, operations.get),
        Route("PATCH", _ONE, operations.change),
        Route("DELETE", _ONE, operations.remove),
        Route("GET", f"{_ONE}/departure", operations.foresee_departure),
    ],
    pages=pages.PAGES,
    folder=Path(__file__).parent,
)
