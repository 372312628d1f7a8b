"""Talk about an Action, among reviewers and with its Source; and controls, which call the Source back."""

from pathlib import Path

from askonce.idempotency.rules import KeyPolicy
from askonce.server.core.callers import PEOPLE, SOURCES
from askonce.server.core.hooks import Reaction
from askonce.server.feature import Feature
from askonce.server.features.actions.records import ACTIONS
from askonce.server.features.conversation import calls, operations, panels
from askonce.server.http.route import Route

_ONE = "/v1/actions/{action_id}"
_OWN = "/v1/source/actions/{action_id}"
_RESULT = "/v1/source/control-requests/{control_request_id}/result"

FEATURE = Feature(
    reactions=[Reaction(ACTIONS, calls.enqueue)],
    channels=[calls.CHANNEL],
    routes=[
        Route("GET", f"{_ONE}/messages", operations.list_messages, only=PEOPLE),
        Route("POST", f"{_ONE}/comments", operations.comment),
        Route("POST", f"{_ONE}/context-request", operations.request_context),
        Route("POST", f"{_ONE}/on-it", operations.pick_up),
        Route("DELETE", f"{_ONE}/on-it", operations.put_down),
        Route("POST", f"{_ONE}/snooze", operations.snooze),
        Route("DELETE", f"{_ONE}/snooze", operations.end_snooze),
        Route("POST", f"{_ONE}/controls/{{control_key}}/invoke", operations.press, statuses=(201,)),
        Route("GET", f"{_OWN}/messages", operations.list_messages, only=SOURCES),
        Route("POST", f"{_OWN}/replies", operations.reply),
        Route("POST", f"{_OWN}/context-request/unavailable", operations.decline_context),
        # A repeat is safe by itself, and ActionBox's SDK sends each `running` message under one key.
        Route("POST", _RESULT, operations.report_result, keys=KeyPolicy.IGNORED),
    ],
    panels=panels.PANELS,
    folder=Path(__file__).parent,
)
