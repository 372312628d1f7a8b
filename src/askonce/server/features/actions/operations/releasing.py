"""A worker hands back the approval that it holds."""

from askonce.protocol.releases import Release
from askonce.protocol.requests import Revoke
from askonce.protocol.responses import Action
from askonce.server.core.callers import OPERATOR, SOURCES, SourceCaller
from askonce.server.core.commit import Commit, Wanted
from askonce.server.core.context import Context, allow
from askonce.server.core.replies import Reply
from askonce.server.features.actions.records import ACTIONS, latest, stage, visible
from askonce.server.features.actions.rules import approvals, execution
from askonce.server.features.actions.rules.gates import gate_name
from askonce.server.features.actions.rules.state import ActionRecord
from askonce.server.features.actions.rules.views import action_view
from askonce.server.features.actions.store import allowances, gates


@allow(SOURCES)
async def release(context: Context[SourceCaller], action_id: str, body: Release) -> Reply[Action]:
    """Hand back an execution whose work has not begun, or has paused where it is safe to start again.

    The approval can then be claimed once more, if it is still good.
    """

    def run(commit: Commit, caller: SourceCaller) -> Reply[Action]:
        action = visible(commit, action_id, caller)
        stage(commit, execution.release(action, body.worker_id, caller, commit.now_ms))
        if done_id := _done_by_another_attempt(commit, action):
            reason = "The worker of an earlier attempt has reported that the work was done."
            stage(commit, *approvals.supersede(latest(commit, action), done_id, reason, commit.now_ms))
        elif _has_outlived_its_grant(commit, action):
            ended = Revoke("The grant has ended.")
            stage(commit, *approvals.revoke(latest(commit, action), ended, OPERATOR, commit))
        view = action_view(latest(commit, action), caller, context.service.settings.public_url, commit)
        return Reply.of(view, about=action_id)

    return await context.change(run, Wanted(ACTIONS, action_id))


def _done_by_another_attempt(commit: Commit, action: ActionRecord) -> str | None:
    """Such a report spares an attempt that is running. It locks that Action, so no lock is needed here."""
    if not action.content.gate:
        return None
    name = gate_name(action.source_id, action.environment, action.content.gate.key)
    attempts = (one for gate in gates.load(commit.db, [], [name])() for one in gate.attempts)
    return next((one.action_id for one in attempts if one.result == "done"), None)


def _has_outlived_its_grant(commit: Commit, action: ActionRecord) -> bool:
    """Ending a grant spares only what has begun."""
    if not (grant_id := action.routing and action.routing.ruling.grant_id):
        return False
    grants = allowances.grants_in_force(commit.db, action.source_id, commit.now_ms, commit.db.for_update)
    return all(grant.id != grant_id for grant in grants)
