"""Runs on the write path, and how an Action joins one.

An Action's `run_id` is a Run's id or its `external_id`. Under the latter a Run is started on first use, so
that an agent's conversation needs no request of its own.
"""

import re
from collections.abc import Sequence

import msgspec
from msgspec.structs import replace

from askonce.protocol.errors import invalid
from askonce.protocol.fields import Environment
from askonce.protocol.requests import Resolve
from askonce.server.core import uptime
from askonce.server.core.callers import SourceCaller, on_behalf_of
from askonce.server.core.commit import Commit, RecordType
from askonce.server.core.ids import new_id
from askonce.server.core.usage import Charge
from askonce.server.features.actions import records as actions
from askonce.server.features.actions.rules import deciding
from askonce.server.features.actions.rules.state import ActionRecord, Change
from askonce.server.features.runs import rules, store
from askonce.server.features.runs.rules import RunChange, RunRecord

is_run_id = re.compile(r"run_[0-9a-f]{30}").fullmatch
_ROW_BYTES = 400  # The other columns, and the indexes.


def new_run(commit: Commit, source_id: str, environment: Environment, external_id: str) -> RunRecord:
    """It is not staged yet."""
    return rules.first_use(
        new_id("run", commit.now_ms), commit.source(source_id), environment, external_id, commit.now_ms
    )


def stage(commit: Commit, before: RunRecord | None, after: RunRecord) -> RunRecord:
    """Accept a rule's result. If it ends a stall, that stall's Action closes."""
    if before and before.stall_action_id and not after.stall_action_id:
        notice = commit.get(actions.ACTIONS, before.stall_action_id)
        if notice and notice.status == "open":
            why = Resolve(reason=f"The Run has {'ended' if after.completed_at_ms else 'moved on'}.")
            actions.stage(commit, deciding.resolve(notice, why, _system(commit, after), commit.now_ms))
    if after is not before:
        commit.stage(RUNS, RunChange(before, after))
    return after


def require_own_run(commit: Commit, change: Change) -> None:
    action, before = change.after, change.before
    if not action.run_id or (before and before.run_id == action.run_id) or not is_run_id(action.run_id):
        return
    if commit.once(store.owner, action.run_id) != (action.source_id, action.environment):
        raise invalid("run_id", "is no Run of this Source. Live and test keys share none.")


def file_actions(commit: Commit, changes: Sequence[Change]) -> None:
    """An existing Run is not locked, so its questions never wait for each other or for its progress."""
    asked = {(one.after.id, one.after.run_id): None for one in changes if one.after.run_id and _is_news(one)}
    if not asked:
        return
    latest = {change.after.id: change.after for change in changes}
    members = [(given or "", latest[action_id]) for action_id, given in asked]
    by_name = {_name(given, action): (given, action) for given, action in members if not is_run_id(given)}
    ids = store.ids_by_name(commit.db, by_name)
    for name in sorted(by_name.keys() - ids.keys()):
        given, action = by_name[name]
        if (run := commit.holder(RUNS, name)) is None:
            run = stage(commit, None, new_run(commit, action.source_id, action.environment, given))
        ids[name] = run.id
    store.file_actions(
        commit.db, [(ids.get(_name(given, action), given), action) for given, action in members]
    )


def _is_news(change: Change) -> bool:
    before, after = change.before, change.after
    if before is None or before.run_id != after.run_id:
        return True
    return (before.status, before.content.visibility) != (after.status, after.content.visibility)


def _name(external_id: str, action: ActionRecord) -> str:
    return rules.scoped_name(action.source_id, action.environment, external_id)


def _stall(commit: Commit, run: RunRecord) -> None:
    outage, grace_ms = commit.once(uptime.latest_outage, commit.now_ms), (run.stall_after_seconds or 0) * 1000
    until_ms = outage.excuses_until_ms(run.changed_at_ms, grace_ms, run.excused_until_ms)
    if until_ms > commit.now_ms:
        stage(commit, run, replace(run, excused_until_ms=until_ms))
        return
    asked = rules.stall_notice(run, commit.settings.public_url)
    actions.stage(commit, opened := actions.open_or_merge(commit, asked, _system(commit, run)))
    stalled = replace(
        run, stalled_at_ms=commit.now_ms, stall_action_id=opened.after.id, updated_at_ms=commit.now_ms
    )
    stage(commit, run, stalled)


def _system(commit: Commit, run: RunRecord) -> SourceCaller:
    return on_behalf_of(commit.source(run.source_id), run.environment)


def _charge_for(change: RunChange) -> Charge | None:
    before, after = change.before, change.after
    size = len(msgspec.json.encode(after)) + (-len(msgspec.json.encode(before)) if before else _ROW_BYTES)
    return Charge(after.key_scope, after.id, size) if size else None


RUNS: RecordType[RunRecord, RunChange] = RecordType(
    table="runs",
    id_prefix="run",
    lock_and_load=store.lock_and_load,
    save=store.save,
    catch_up=_stall,
    charge_for=_charge_for,
    outlived=store.outlived,
)
