"""A worker hands back the approval that it holds."""

from askonce.protocol.releases import Release
from askonce.protocol.responses import Action
from askonce.server.core.callers import SOURCES, SourceCaller
from askonce.server.core.commit import Commit, Wanted
from askonce.server.core.context import Context, allow
from askonce.server.core.replies import Reply
from askonce.server.features.actions.records import ACTIONS, latest, stage, visible
from askonce.server.features.actions.rules import execution
from askonce.server.features.actions.rules.views import action_view


@allow(SOURCES)
async def release(context: Context[SourceCaller], action_id: str, body: Release) -> Reply[Action]:
    """Hand back an execution whose work has not begun, or has paused where it is safe to start again.

    The approval can then be claimed once more, if it is still good.
    """

    def run(commit: Commit, caller: SourceCaller) -> Reply[Action]:
        action = visible(commit, action_id, caller)
        stage(commit, execution.release(action, body.worker_id, caller, commit.now_ms))
        view = action_view(latest(commit, action), caller, context.service.settings.public_url, commit)
        return Reply.of(view, about=action_id)

    return await context.change(run, Wanted(ACTIONS, action_id))
