"""Gates on the write path: asking under a key, joining a line, and keeping each attempt's ending."""

from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

from msgspec.structs import replace

from askonce.protocol.canonical import work_fingerprint
from askonce.protocol.requests import Cancel, CreateAction
from askonce.server.core import admin_log
from askonce.server.core.callers import OPERATOR, SourceCaller
from askonce.server.core.commit import Commit, RecordType, Wanted
from askonce.server.features.actions.records import ACTIONS, latest, pose, stage, under_present_rules
from askonce.server.features.actions.rules import approvals, asking, deciding, execution, gates
from askonce.server.features.actions.rules.gates import (
    GateAttempt,
    GateChange,
    GateRecord,
    Standing,
    gate_name,
)
from askonce.server.features.actions.rules.state import ActionRecord, Change, dedupe_name
from askonce.server.features.actions.store import gates as store

GATES: RecordType[GateRecord, GateChange] = RecordType(
    table="gates", lock_and_load=store.load, save=store.save
)


class Asked(NamedTuple):
    standing: Standing
    #: `None` if no Action asks for this attempt any more.
    action: ActionRecord | None
    #: The change that asked, unless the gate was there already.
    change: Change | None = None


def wanted(request: CreateAction, caller: SourceCaller) -> list[Wanted]:
    scope = caller.source.id, caller.environment
    open_one = Wanted(ACTIONS, name=dedupe_name(*scope, request.dedupe_key))
    return [open_one, Wanted(GATES, name=gate_name(*scope, request.gate.key))] if request.gate else [open_one]


def ask(commit: Commit, request: CreateAction, caller: SourceCaller, *, needs_a_yes: bool = False) -> Asked:
    assert request.gate
    content = (question := asking.asked(request, caller, commit.people)).content
    if needs_a_yes:
        gates.require_approvable(content)
    name, number = gate_name(caller.source.id, caller.environment, request.gate.key), request.gate.attempt
    gate = commit.holder(GATES, name) or GateRecord(name, ())
    for earlier in _unfinished(commit, gate):
        _settle_lapse(commit, earlier)
    standings = gates.standings(gate, partial(commit.get, ACTIONS), commit)
    fingerprint = work_fingerprint(content, content.reviewer_user_ids, request.dedupe_key)
    if found := gates.joined(standings, number):
        action = gates.asks_for(commit.get(ACTIONS, found.attempt.action_id), name, found.attempt.number)
        gates.require_same_work(found, action, fingerprint, request, content)
        if found.state != "abandoned":
            return Asked(found, action and _calling_back(commit, action, request))

    place = 0
    if line := dedupe_name(caller.source.id, caller.environment, request.dedupe_key):
        if later_id := _overtaken_by(commit, line, name, standings, request.sequence):
            return Asked(Standing(GateAttempt(number, later_id, fingerprint), "superseded"), None)
        in_line = [*store.in_line(commit.db, line), *_unsaved(commit, line)]
        for other in in_line:
            if request.sequence is not None and other.sequence == request.sequence:
                gates.require_apart(request, commit.get(ACTIONS, other.id) or other, commit)
        place = max((other.place + 1 for other in in_line), default=0)
    gates.require_its_turn(standings, request.gate)

    change = pose(commit, question, caller, is_raised=False)
    change = replace(change, after=replace(change.after, place=place))
    action = change.after
    attempt = GateAttempt(number, action.id, fingerprint, line=line, sequence=request.sequence)
    for earlier in _unfinished(commit, gate):
        stage(commit, *approvals.supersede(earlier, action.id, f"Attempt {number} was asked.", commit.now_ms))
    stage(commit, change)
    action = latest(commit, action)
    commit.stage(GATES, GateChange(GateRecord(name, (*gate.attempts, attempt)), action))
    return Asked(Standing(attempt, approvals.state_of(action, commit)), action, change)


def ahead_of(commit: Commit, action: ActionRecord) -> list[ActionRecord]:
    """The earlier Actions of its line, locked, and as this batch has left them.

    One that blocks it comes alone and is not locked: waiters must not hold up its worker's report.
    """
    if not (line := gates.line_to_wait_in(action)):
        return []
    seen = gates.ahead(action, [*store.in_line(commit.db, line), *_unsaved(commit, line)])
    changed = {change.after.id: change.after for change in commit.changes(ACTIONS)}
    if blocker := execution.blocking(gates.ahead(action, (changed.get(one.id, one) for one in seen))):
        return [blocker]
    locked = (commit.get(ACTIONS, one.id) for one in seen)
    return gates.ahead(action, (one for one in locked if one and one.line == line))


def follow(commit: Commit, changes: Sequence[Change]) -> None:
    """Keep how each attempt ended. Work that turns out to be done after all stops the attempts since."""
    store.end(commit.db, [change for change in changes if change.before and change.before.content.gate])
    for change in changes:
        done = change.after
        if change.event and change.event.type == "action.outcome_disputed" and done.content.gate:
            gate = commit.holder(GATES, gate_name(done.source_id, done.environment, done.content.gate.key))
            reason = f"The worker of attempt {done.content.gate.attempt} has reported that the work was done."
            for later in _unfinished(commit, gate) if gate else ():
                if later.status == "open":
                    stage(commit, *deciding.cancel(later, Cancel(reason), OPERATOR, commit.now_ms))
                stage(commit, *approvals.supersede(later, done.id, reason, commit.now_ms))


def _settle_lapse(commit: Commit, action: ActionRecord) -> None:
    """The asker is about to be told no, which is final. But one from a backup may have been used."""
    if action.is_unspent:
        action = under_present_rules(commit, action)
    if lapse := approvals.record_lapse(action, commit):
        restored_at_ms = commit.once(admin_log.restored_at_ms)
        stage(commit, *execution.doubt(action, None, restored_at_ms, commit.now_ms) or lapse)


def _unfinished(commit: Commit, gate: GateRecord) -> list[ActionRecord]:
    found = (
        gates.asks_for(commit.get(ACTIONS, one.action_id), gate.id, one.number)
        for one in gate.attempts
        if one.result is None
    )
    return [action for action in found if action]


def _overtaken_by(
    commit: Commit, line: str, name: str, standings: Sequence[Standing], sequence: int | None
) -> str | None:
    """The Action of work that is later than this gate's, if the line has seen any."""
    unsaved = [
        one.action for one in commit.changes(GATES) if one.action.dedupe_name == line and one.after.id != name
    ]
    if sequence is not None:
        higher = (one.id for one in _unsaved(commit, line) if (one.sequence or 0) > sequence)
        if later_id := next(higher, None) or store.asked_above(commit.db, line, sequence):
            return later_id
    if (held := gates.place_held(standings, line, sequence)) is None:
        return None
    own_id = held.attempt.action_id
    newest = max([store.newest(commit.db, line, name), *(one.id for one in unsaved)])
    # Two gates share an Action where one replaced the other's question.
    return newest if newest > own_id or (newest == own_id and held.state == "superseded") else None


def _unsaved(commit: Commit, line: str) -> list[ActionRecord]:
    """What this batch has asked in the line is not in the database yet."""
    return [change.action for change in commit.changes(GATES) if change.action.dedupe_name == line]


def _calling_back(commit: Commit, action: ActionRecord, request: CreateAction) -> ActionRecord:
    """Whoever asks again may listen at another address."""
    urls = asking.callback_urls(action, request)
    if action.closing or urls == action.callback_urls:
        return action
    stage(commit, change := Change(action, replace(action, callback_urls=urls), event=None))
    return change.after
