"""Every way in which an Action and its execution can move. The manual's diagram is drawn from this table.

The rules ask it what is possible in a phase, and `state.step` makes no change that it does not list.
"""

from typing import Literal

from askonce.protocol.fields import ExecutionState, Status
from askonce.protocol.responses import EventType

#: An Action's status or, once it is resolved, what has become of its approval.
Phase = Literal["unasked", "withdrawn"] | Status | ExecutionState

#: Talk about an Action leaves it in its phase, whichever that is.
ASIDES: frozenset[EventType] = frozenset(
    {
        *("action.commented", "action.context_requested", "action.replied"),
        *("action.picked_up", "action.put_down", "action.control_requested", "action.control_finished"),
    }
)

TRANSITIONS: dict[Phase, dict[EventType, Phase]] = {
    "unasked": {"action.created": "open"},
    "open": {
        "action.updated": "open",
        "action.approval_recorded": "open",
        "action.escalated": "open",
        "action.resolved": "resolved",
        "action.cancelled": "cancelled",
        "action.expired": "expired",
    },
    "resolved": {
        "action.execution_claimed": "running",
        "action.outcome_unknown": "outcome_unknown",  # A worker wants an approval that came from a backup.
        "action.outcome_recorded": "finished",  # From a caller that takes no execution.
        "action.approval_withdrawn": "withdrawn",
    },
    "withdrawn": {"action.outcome_recorded": "finished"},  # Such a caller may have acted all the same.
    # Renewing a lease is no event.
    "running": {
        "action.outcome_unknown": "outcome_unknown",
        "action.outcome_recorded": "finished",
        "action.execution_released": "resolved",
    },
    "outcome_unknown": {"action.execution_resumed": "running", "action.outcome_recorded": "finished"},
    "finished": {"action.outcome_disputed": "finished"},
    "cancelled": {},
    "expired": {},
}
