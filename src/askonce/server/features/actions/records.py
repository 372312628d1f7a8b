"""Actions on the write path. Other features change them through this too, in their own commits."""

from msgspec.structs import replace

from askonce.protocol.requests import CreateAction
from askonce.server.core.callers import Caller, SourceCaller
from askonce.server.core.commit import Commit, RecordType
from askonce.server.core.ids import new_id
from askonce.server.core.lookups import Lookups
from askonce.server.features.actions import routing
from askonce.server.features.actions.charges import charge_for
from askonce.server.features.actions.rules import asking, deciding, execution, rulings
from askonce.server.features.actions.rules.approvals import state_of
from askonce.server.features.actions.rules.reviewers import require_visible
from askonce.server.features.actions.rules.state import ActionRecord, Change, dedupe_name
from askonce.server.features.actions.rules.views import receipt_claims
from askonce.server.features.actions.store import actions
from askonce.server.features.receipts import store as receipt_keys


def visible(commit: Commit, action_id: str, caller: Caller) -> ActionRecord:
    return require_visible(caller, commit.get(ACTIONS, action_id), commit)


def open_or_merge(
    commit: Commit, request: CreateAction, caller: SourceCaller, *, is_raised: bool = True
) -> Change:
    """The change is not staged yet. Rules pass over what the server raises itself."""
    return pose(commit, asking.asked(request, caller, commit.people), caller, is_raised=is_raised)


def pose(commit: Commit, question: asking.Question, caller: SourceCaller, *, is_raised: bool) -> Change:
    """The same, for a caller that has already had to look at what is asked."""
    name = dedupe_name(caller.source.id, caller.environment, question.request.dedupe_key)
    if name and (existing := commit.holder(ACTIONS, name)):
        change = asking.merge(existing, question, caller, commit.people, commit.now_ms, is_raised=is_raised)
    else:
        change = asking.open_action(
            new_id("act", commit.now_ms), question, caller, commit.people, commit.now_ms, is_raised=is_raised
        )
    return admitted(commit, change)


def admitted(commit: Commit, change: Change) -> Change:
    """A change of what is asked, with who is to decide it settled. It may still be refused here."""
    return commit.guarded(ACTIONS, routing.routed(commit, change, commit.changes(ACTIONS)))


def under_present_rules(commit: Commit, action: ActionRecord) -> ActionRecord:
    stage(commit, *routing.rerouted(commit, action, commit.changes(ACTIONS)))
    return latest(commit, action)


def follow_new_rules(commit: Commit, action: ActionRecord) -> None:
    """An approval keeps the ruling that it was given under, unless they change whether it stands."""
    if not action.closing:
        stage(commit, *deciding.recount(under_present_rules(commit, action), commit))
        return
    for change in routing.rerouted(commit, action, commit.changes(ACTIONS)):
        if state_of(change.after, commit) != state_of(action, commit):
            stage(commit, change)


def latest(commit: Commit, action: ActionRecord) -> ActionRecord:
    return commit.get(ACTIONS, action.id) or action


def stage(commit: Commit, *changes: Change) -> None:
    """Accept changes. A ruling is carried out, a resolution gets its receipt, and waiters are woken."""
    for change in changes:
        action, event = change.after, change.event
        if event and event.type == "action.resolved" and action.closing:
            signing_key = commit.once(receipt_keys.newest, commit.vault)
            change = deciding.with_receipt(change, signing_key.sign(receipt_claims(action, action.closing)))
        commit.stage(ACTIONS, change)
        # Nobody waits on a new Action, a repeat or a lease renewal, and those are most of the traffic.
        if (
            event
            and change.before
            and not change.is_repeat
            and not (action.is_ruled_on and action.created_at_ms == commit.now_ms)
        ):
            commit.topics.add(action.id)
        if action.routing:
            stage(commit, *deciding.carry_out(action, commit.now_ms))


def recount(commit: Commit, source_id: str | None = None) -> None:
    """Call it after changing a Source's policy, or people: votes that are enough now close their Actions."""
    present = Lookups(commit.db)  # The commit may have read them before the change.
    for action_id in actions.voted_on(commit.db, source_id):
        if action := commit.get(ACTIONS, action_id):
            stage(commit, *deciding.recount(action, present))


def _catch_up(commit: Commit, action: ActionRecord) -> None:
    snoozes = {one: until_ms for one, until_ms in action.snoozes.items() if until_ms > commit.now_ms}
    if snoozes != action.snoozes:
        stage(commit, Change(action, action := replace(action, snoozes=snoozes), event=None))
    if not (action.due_at_ms and action.due_at_ms <= commit.now_ms):
        return
    if action.lease:
        stage(commit, execution.lapse(action, action.lease, commit.now_ms))
    elif action.routing and not (action.expires_at_ms and action.expires_at_ms <= commit.now_ms):
        stage(commit, rulings.escalate(action, action.routing, commit.now_ms))
    else:
        stage(commit, deciding.expire(action, commit.source(action.source_id).policy, commit.now_ms))


ACTIONS: RecordType[ActionRecord, Change] = RecordType(
    table="actions",
    id_prefix="act",
    lock_and_load=actions.lock_and_load,
    save=actions.save,
    catch_up=_catch_up,
    charge_for=charge_for,
    outlived=actions.outlived,
)
