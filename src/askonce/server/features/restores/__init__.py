"""After a restore: what works again, and the admin's word that this copy is the real one."""

from pathlib import Path

from askonce.server.feature import Feature
from askonce.server.features.restores import operations, pages
from askonce.server.http.route import Route

FEATURE = Feature(
    routes=[
        Route("GET", "/v1/admin/restore", operations.review),
        Route("POST", "/v1/admin/resume", operations.resume),
    ],
    pages=pages.PAGES,
    folder=Path(__file__).parent,
)
