"""The pages on which people find, read and decide Actions, and admins clear those that are stuck."""

from pathlib import Path

from askonce.server.feature import Feature
from askonce.server.features.inbox import action_page, list_page, reassignment
from askonce.server.features.inbox.backlog import operations as backlog
from askonce.server.features.inbox.backlog import pages as backlog_pages
from askonce.server.http.route import Route

FEATURE = Feature(
    routes=[
        Route("GET", "/v1/admin/open-actions", backlog.count_open),
        Route("POST", "/v1/admin/cancellations", backlog.cancel_many),
    ],
    pages=[*list_page.PAGES, *action_page.PAGES, *backlog_pages.PAGES],
    panels=[reassignment.PANEL],
    folder=Path(__file__).parent,
)
