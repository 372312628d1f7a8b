"""Actions on the write path. Other features change them through this too, in their own commits."""

from askonce.protocol.requests import CreateAction
from askonce.server.core.callers import Caller, SourceCaller
from askonce.server.core.commit import Commit, RecordType
from askonce.server.core.ids import new_id
from askonce.server.core.lookups import Lookups
from askonce.server.features.actions.rules import asking, deciding, execution
from askonce.server.features.actions.rules.reviewers import require_visible
from askonce.server.features.actions.rules.state import ActionRecord, Change, dedupe_name
from askonce.server.features.actions.rules.views import receipt_claims
from askonce.server.features.actions.store import actions
from askonce.server.features.receipts import store as receipt_keys


def visible(commit: Commit, action_id: str, caller: Caller) -> ActionRecord:
    return require_visible(caller, commit.get(ACTIONS, action_id))


def open_or_merge(commit: Commit, request: CreateAction, caller: SourceCaller) -> Change:
    """The change is not staged yet."""
    name = dedupe_name(caller.source.id, caller.environment, request.dedupe_key)
    if name and (existing := commit.holder(ACTIONS, name)):
        change = asking.merge(existing, request, caller, commit.people, commit.now_ms)
    else:
        change = asking.open_action(
            new_id("act", commit.now_ms), request, caller, commit.people, commit.now_ms
        )
    return commit.guarded(ACTIONS, change)


def stage(commit: Commit, *changes: Change) -> None:
    """Accept a rule's result: a resolution gets its receipt, and whoever waits on the Action is woken."""
    for change in changes:
        action, event = change.after, change.event
        if event and event.type == "action.resolved" and action.closing:
            signing_key = commit.once(receipt_keys.newest, commit.vault)
            change = deciding.with_receipt(change, signing_key.sign(receipt_claims(action, action.closing)))
        commit.stage(ACTIONS, change)
        # Nobody waits on a new Action, a repeat or a lease renewal, and those are most of the traffic.
        if event and change.before and not change.is_repeat:
            commit.topics.add(action.id)


def recount(commit: Commit, source_id: str | None = None) -> None:
    """Call it after changing a Source's policy, or people: votes that are enough now close their Actions."""
    present = Lookups(commit.db)  # The commit may have read them before the change.
    for action_id in actions.voted_on(commit.db, source_id):
        if action := commit.get(ACTIONS, action_id):
            stage(commit, *deciding.recount(action, present))


def _catch_up(commit: Commit, action: ActionRecord) -> None:
    if action.lease:
        stage(commit, execution.lapse(action, action.lease, commit.now_ms))
    else:
        stage(commit, deciding.expire(action, commit.source(action.source_id).policy, commit.now_ms))


ACTIONS: RecordType[ActionRecord, Change] = RecordType(
    table="actions",
    id_prefix="act",
    lock_and_load=actions.lock_and_load,
    save=actions.save,
    catch_up=_catch_up,
    outlived=actions.outlived,
)
