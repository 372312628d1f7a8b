"""The export of who decided what, and of what admins changed; and the hash chain that proves it."""

from pathlib import Path

from askonce.server.core.hooks import Reaction
from askonce.server.feature import Feature
from askonce.server.features.actions.records import ACTIONS
from askonce.server.features.audit import checkpoints, operations, pages, sealing
from askonce.server.http.route import Route

FEATURE = Feature(
    prepare=sealing.begin,
    reactions=[Reaction(ACTIONS, sealing.queue)],
    workers=[sealing.keep_sealing, checkpoints.publish],
    channels=[checkpoints.CHANNEL],
    routes=[
        Route("GET", "/v1/admin/audit", operations.export),
        Route("GET", "/v1/admin/audit/chain", checkpoints.status),
        Route("PUT", "/v1/admin/audit/chain", checkpoints.send_to),
    ],
    pages=pages.PAGES,
    folder=Path(__file__).parent,
)
