"""Runs: an agent's or a job's questions on one page, with its progress, and an Action when it stalls."""

from pathlib import Path

from askonce.idempotency.rules import KeyPolicy
from askonce.server.core.hooks import Dependents, Guard, Reaction
from askonce.server.feature import Feature
from askonce.server.features.actions.records import ACTIONS
from askonce.server.features.runs import operations, pages, records
from askonce.server.http.route import Route

_ONE = "/v1/source/runs/{run_id}"

FEATURE = Feature(
    record_types=[records.RUNS],
    guards=[Guard(ACTIONS, records.require_own_run)],
    reactions=[Reaction(ACTIONS, records.file_actions)],
    dependents=[
        Dependents("run_actions", "action_id", "run_id, action_id"),
        Dependents("run_actions", "run_id", "run_id, action_id", keep_while="true"),
    ],
    routes=[
        # `external_id` is its key. A replay would give a restarted agent the sequence that it began with.
        Route("POST", "/v1/runs", operations.start, statuses=(201, 200), keys=KeyPolicy.IGNORED),
        Route("GET", "/v1/source/runs", operations.list_own),
        Route("GET", _ONE, operations.get),
        Route("PATCH", f"{_ONE}/progress", operations.report_progress),
        Route("POST", f"{_ONE}/complete", operations.complete),
    ],
    pages=pages.PAGES,
    folder=Path(__file__).parent,
)
