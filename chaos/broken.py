"""Servers that are broken on purpose, to show that the checker notices. The product has no such switch.

python -m chaos.broken NAME serve --port 8642
"""

import random
import sys
from itertools import cycle
from unittest.mock import patch

from msgspec.structs import replace

from askonce.cli import main
from askonce.server.core import idempotency_keys
from askonce.server.features.actions.rules import approvals, asking, deciding, execution, state
from askonce.server.features.actions.store import events, gates
from askonce.server.features.watches import records as watch_records
from askonce.server.outbox import store as outbox
from chaos import checker, gate_checker


def _loses_commits():
    """Now and then a batch is acknowledged and not stored."""
    add, luck = events.add, random.Random(0)

    def add_and_lose(tx, changes):
        add(tx, changes)
        if changes and luck.random() < 0.2:
            tx.execute("ROLLBACK")
            tx.begin()

    return patch.object(events, "add", add_and_lose)


def _miscounts():
    merge = asking.merge

    def merge_without_counting(*arguments, **named):
        change = merge(*arguments, **named)
        return replace(change, after=replace(change.after, occurrence_count=1))

    return patch.object(asking, "merge", merge_without_counting)


def _drops_webhooks():
    add, turns = outbox.add, cycle([True, False])
    return patch.object(outbox, "add", lambda commit, queued: queued and next(turns) and add(commit, queued))


def _loses_incidents():
    """A Watch whose time runs out goes down, and tells nobody."""
    follow = watch_records._follow

    def follow_failures_only(commit, change):
        return follow(commit, change) if change.after.trouble in (None, "failed") else None

    return patch.object(watch_records, "_follow", follow_failures_only)


def _doubles_incidents():
    """As if two servers had each noticed, and neither had seen the other's Action."""
    open_or_merge = watch_records.actions.open_or_merge

    def open_twice(commit, request, caller):
        if "watch_id" in request.metadata:
            twin = open_or_merge(commit, replace(request, dedupe_key=None), caller)
            watch_records.actions.stage(commit, twin)
        return open_or_merge(commit, request, caller)

    return patch.object(watch_records.actions, "open_or_merge", open_twice)


def _nothing(*arguments, **named):
    return None


def _release_for_anyone(action, _worker_id, caller, now_ms):
    return state.step(action, "action.execution_released", caller.actor, now_ms, {}, lease=None)


#: Each gives a context manager that breaks this process, and the promise that must then fail.
BREAKAGES = {
    "loses-commits": (_loses_commits, checker.every_acknowledged_write_is_there),
    "forgets-keys": (
        lambda: patch.object(idempotency_keys, "save", _nothing),
        checker.one_action_for_each_key,
    ),
    "never-merges": (
        lambda: patch.object(state, "dedupe_name", _nothing),
        checker.one_open_action_for_each_dedupe_key_with_an_exact_count,
    ),
    "miscounts": (_miscounts, checker.one_open_action_for_each_dedupe_key_with_an_exact_count),
    "ignores-versions": (
        lambda: patch.object(deciding, "require_unchanged", _nothing),
        checker.no_decision_on_unseen_content,
    ),
    "shares-executions": (
        lambda: patch.object(execution, "_holds", lambda *_: True),
        checker.at_most_one_execution,
    ),
    "runs-rejections": (
        lambda: patch.object(execution, "_why_not_approved", _nothing),
        checker.at_most_one_execution,
    ),
    "drops-webhooks": (_drops_webhooks, checker.every_terminal_webhook_is_delivered),
    "loses-incidents": (_loses_incidents, checker.no_incident_lost_or_doubled),
    "doubles-incidents": (_doubles_incidents, checker.no_incident_lost_or_doubled),
}
GATE_BREAKAGES = {
    "shares-gates": (
        BREAKAGES["shares-executions"][0],
        gate_checker.one_execution_of_a_gate_whichever_client_asks,
    ),
    "never-waits": (
        lambda: patch.object(execution, "blocking", _nothing),
        gate_checker.no_two_executions_of_a_line_overlap,
    ),
    "never-supersedes": (
        lambda: patch.object(approvals, "supersede", lambda *_: []),
        gate_checker.none_runs_after_a_later_one,
    ),
    "forgets-sequences": (
        lambda: patch.object(gates, "asked_above", _nothing),
        gate_checker.none_runs_after_a_later_one,
    ),
    "forgets-revocations": (
        lambda: patch.object(approvals, "revoke", lambda *_: []),
        gate_checker.no_revoked_approval_is_spent,
    ),
    "never-lapses": (
        lambda: patch.object(approvals, "_lapse", _nothing),
        gate_checker.no_lapsed_approval_is_spent,
    ),
    "releases-for-anyone": (
        lambda: patch.object(execution, "release", _release_for_anyone),
        gate_checker.an_approval_that_was_handed_back_is_spent_once,
    ),
}
EVERY_BREAKAGE = BREAKAGES | GATE_BREAKAGES

if __name__ == "__main__":
    with EVERY_BREAKAGE[sys.argv[1]][0]():
        main(sys.argv[2:])
