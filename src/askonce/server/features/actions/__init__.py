"""Actions: asking, deciding, and spending an approval once."""

from askonce.idempotency.rules import KeyPolicy
from askonce.server.core.callers import PEOPLE, SOURCES
from askonce.server.core.hooks import Dependents, Gauge, Reaction
from askonce.server.feature import Feature
from askonce.server.features.actions import foresight, routing
from askonce.server.features.actions.gate_records import GATES, follow
from askonce.server.features.actions.operations import actions, gates, reading
from askonce.server.features.actions.records import ACTIONS, recount
from askonce.server.features.actions.store import activity, allowances, outlines, waiters
from askonce.server.features.actions.store.listing import DECIDED_BY_PEOPLE
from askonce.server.http.route import Route

_ONE = "/v1/actions/{action_id}"
_LIVE = "actions WHERE environment = 'live' AND"

FEATURE = Feature(
    prepare=outlines.fill_in,
    after_person_changes=recount,
    before_person_changes=foresight.warnings,
    record_types=[ACTIONS, GATES],
    reactions=[
        Reaction(ACTIONS, follow),
        Reaction(ACTIONS, routing.keep_allowances),
        Reaction(ACTIONS, outlines.keep_up),
        Reaction(ACTIONS, activity.keep_up),
    ],
    purges=[activity.purge, waiters.purge, allowances.purge_uses, allowances.purge_grants],
    dependents=[
        Dependents("events", "action_id", "action_id, is_repeat, sequence"),
        Dependents("past_contents", "action_id", "action_id, version"),
    ],
    routes=[
        Route("POST", "/v1/actions", actions.create, statuses=(201, 200)),
        Route("GET", "/v1/source/actions/{action_id}", reading.get, only=SOURCES),
        # A gate's own key makes a retry safe, and a replay would not be the gate as it stands.
        Route("POST", "/v1/gates", gates.ask, statuses=(201, 200), keys=KeyPolicy.IGNORED),
        Route("GET", "/v1/gates", gates.get),
        Route("POST", f"{_ONE}/decision", actions.decide),
        # A replayed 201 would tell a second worker that it is the first.
        Route("POST", f"{_ONE}/execution", actions.claim, statuses=(201, 200), keys=KeyPolicy.IGNORED),
        Route("POST", f"{_ONE}/outcome", actions.report_outcome, statuses=(201, 200)),
        Route("POST", f"{_ONE}/release", actions.release),
        Route("POST", f"{_ONE}/reassignment", actions.reassign),
        Route("POST", f"{_ONE}/revocation", actions.revoke),
        Route("POST", f"{_ONE}/resolve", actions.resolve),
        Route("POST", f"{_ONE}/cancel", actions.cancel),
        Route("PATCH", _ONE, actions.patch),
        Route("GET", "/v1/source/actions", reading.list_own),
        Route("GET", "/v1/source/actions/{action_id}/events", reading.list_events, only=SOURCES),
        Route("GET", "/v1/source/asked", reading.get_as_asked),
        Route("GET", "/v1/me/actions", reading.list_visible),
        Route("GET", _ONE, reading.get, only=PEOPLE),
        Route("GET", f"{_ONE}/events", reading.list_events, only=PEOPLE),
    ],
    workers=[reading.wake_the_forgotten, gates.note_waiters],
    gauges=[
        Gauge("actions_open", "Live Actions that are waiting for people.", f"{_LIVE} status = 'open'"),
        Gauge(
            "executions_running",
            "Live executions that a worker holds.",
            f"{_LIVE} execution_state = 'running'",
        ),
        Gauge(
            "executions_unknown",
            "Live executions whose outcome a person must record.",
            f"{_LIVE} execution_state = 'outcome_unknown' AND {DECIDED_BY_PEOPLE}",
        ),
    ],
)
