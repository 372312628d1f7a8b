"""Files too large for a request: uploaded in pieces, stored once, and read through an Action."""

from pathlib import Path

from askonce.idempotency.rules import KeyPolicy
from askonce.server.core.callers import PEOPLE, SOURCES
from askonce.server.core.hooks import Dependents, Guard, Reaction
from askonce.server.feature import Feature
from askonce.server.features.actions.records import ACTIONS
from askonce.server.features.attachments import pages, reading, showing, store, uploading
from askonce.server.http.route import Route

_ONE = "actions/{action_id}/attachments/{digest}"

FEATURE = Feature(
    guards=[Guard(ACTIONS, showing.require_uploaded)],
    reactions=[Reaction(ACTIONS, showing.keep)],
    purges=[store.purge],
    dependents=[Dependents("shown_attachments", "action_id", "action_id, digest")],
    routes=[
        # The digest and the offset make a retry safe, and a replay would not say how far the upload is.
        Route("POST", "/v1/attachments", uploading.upload, keys=KeyPolicy.IGNORED),
        Route("GET", f"/v1/source/{_ONE}", reading.download, only=SOURCES),
        Route("GET", f"/v1/{_ONE}", reading.download, only=PEOPLE),
    ],
    pages=pages.PAGES,
    folder=Path(__file__).parent,
)
