"""Watches on the write path. A Watch and its incident change in one commit, so neither can lack the other."""

from collections.abc import Sequence

from msgspec.structs import replace

from askonce.protocol.requests import Resolve
from askonce.protocol.watches import HISTORY_LENGTH
from askonce.server.core import uptime
from askonce.server.core.callers import on_behalf_of
from askonce.server.core.commit import Commit, RecordType
from askonce.server.core.usage import Charge
from askonce.server.features.actions import records as actions
from askonce.server.features.actions.rules import deciding
from askonce.server.features.actions.rules.state import Change
from askonce.server.features.watches import store
from askonce.server.features.watches.rules import incidents, steps
from askonce.server.features.watches.rules.state import WatchChange, WatchRecord

# Its own row, and those of a full history.
_WATCH_BYTES = 10_000


def stage(commit: Commit, before: WatchRecord, change: WatchChange) -> WatchRecord:
    """Accept a rule's result, and open, update or close the incident to match."""
    if change.after.trouble != before.trouble:
        change = replace(change, after=replace(change.after, incident_id=_follow(commit, change)))
    commit.stage(WATCHES, change := store.with_entry(change))
    return change.after


def _follow(commit: Commit, change: WatchChange) -> str | None:
    watch, source = change.after, commit.source(change.after.source_id)
    system = on_behalf_of(source, watch.environment)
    if watch.trouble and change.entry:
        outage = commit.once(uptime.latest_outage, commit.now_ms)
        asked = incidents.incident(watch, change.entry, outage, source.policy, commit.settings.public_url)
        actions.stage(commit, opened := actions.open_or_merge(commit, asked, system))
        return opened.after.id
    incident = commit.get(actions.ACTIONS, watch.incident_id or "")
    if incident and incident.status == "open":
        actions.stage(
            commit, deciding.resolve(incident, Resolve(reason=change.reason), system, commit.now_ms)
        )
    return None


def heed_answers(commit: Commit, changes: Sequence[Change]) -> None:
    """An incident that is closed in any other way than by pausing is skipped."""
    for change in changes:
        action, closing = change.after, change.after.closing
        if not (closing and change.before and change.before.status == "open"):
            continue
        watch_id = incidents.watch_id_in(action.dedupe_key)
        watch = commit.get(WATCHES, watch_id) if watch_id else None
        if watch is None or (watch.source_id, watch.environment) != (action.source_id, action.environment):
            continue
        by = closing.by.name or "askonce"
        if deciding.chosen_option(closing.response) == incidents.PAUSE:
            stage(commit, watch, steps.pause(watch, by, commit.now_ms))
        elif watch.incident_id == action.id:
            stage(commit, watch, steps.skip(watch, by, commit.now_ms))


def _fall_due(commit: Commit, watch: WatchRecord) -> None:
    stage(
        commit, watch, steps.fall_due(watch, commit.once(uptime.latest_outage, commit.now_ms), commit.now_ms)
    )


def _charge_for(change: WatchChange) -> Charge | None:
    """A full history stops growing, so only the outputs of a Watch's first runs are counted."""
    watch, entry = change.after, change.entry
    size = _WATCH_BYTES * change.is_new
    if entry and entry.number <= HISTORY_LENGTH:
        size += len(entry.output.encode())
    return Charge(watch.key_scope, watch.id, size) if size else None


WATCHES: RecordType[WatchRecord, WatchChange] = RecordType(
    table="watches",
    id_prefix="wat",
    lock_and_load=store.lock_and_load,
    save=store.save,
    catch_up=_fall_due,
    charge_for=_charge_for,
    outlived=store.outlived,
)
