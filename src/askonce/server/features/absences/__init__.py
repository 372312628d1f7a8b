"""Being away for a span of time, with a stand-in who decides in one's place."""

from pathlib import Path

from askonce.server.feature import Feature
from askonce.server.features.absences import operations, pages, store
from askonce.server.http.route import Route

_OTHERS = "/v1/admin/users/{user_id}/stand-in"

FEATURE = Feature(
    after_person_changes=lambda commit: store.end_those_of_the_unable(commit.db),
    purges=[store.purge],
    routes=[
        Route("GET", "/v1/me/absences", operations.list_visible),
        Route("PUT", "/v1/me/stand-in", operations.name_own),
        Route("DELETE", "/v1/me/stand-in", operations.end_own),
        Route("PUT", _OTHERS, operations.name_for),
        Route("DELETE", _OTHERS, operations.end_for),
    ],
    pages=pages.PAGES,
    folder=Path(__file__).parent,
)
