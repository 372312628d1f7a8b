"""The export of who decided what, and of what admins changed."""

from pathlib import Path

from askonce.server.feature import Feature
from askonce.server.features.audit import operations, pages
from askonce.server.http.route import Route

FEATURE = Feature(
    routes=[Route("GET", "/v1/admin/audit", operations.export)],
    pages=pages.PAGES,
    folder=Path(__file__).parent,
)
