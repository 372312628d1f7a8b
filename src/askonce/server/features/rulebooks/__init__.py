"""Setting and trying a Source's rules, and the grants that reviewers give under them."""

from pathlib import Path

from askonce.idempotency.rules import KeyPolicy
from askonce.server.core.hooks import Reaction
from askonce.server.feature import Feature
from askonce.server.features.actions.records import ACTIONS
from askonce.server.features.rulebooks import grants, operations, pages
from askonce.server.http.route import Route

_RULES = "/v1/admin/sources/{source_id}/rules"

FEATURE = Feature(
    reactions=[Reaction(ACTIONS, grants.end_with_their_approvals)],
    routes=[
        Route("GET", _RULES, operations.get),
        Route("PUT", _RULES, operations.put),
        Route("POST", f"{_RULES}/trials", operations.try_out, keys=KeyPolicy.IGNORED),
        Route("GET", "/v1/me/grants", grants.list_visible),
        Route("DELETE", "/v1/me/grants/{grant_id}", grants.end),
    ],
    pages=pages.PAGES,
    folder=Path(__file__).parent,
    check=operations.require_runnable,
)
