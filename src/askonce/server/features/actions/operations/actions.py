"""Everything that changes an Action."""

from collections.abc import Awaitable, Callable, Sequence
from typing import TypeVar, cast

from askonce.protocol.errors import Code, Refusal, invalid
from askonce.protocol.requests import Cancel, Claim, CreateAction, Decide, PatchAction, ReportOutcome, Resolve
from askonce.protocol.responses import Action, Execution, Outcome
from askonce.server.core import admin_log
from askonce.server.core.callers import PEOPLE, SOURCES, Caller, Role, SourceCaller
from askonce.server.core.commit import Commit, Wanted
from askonce.server.core.context import Context, allow
from askonce.server.core.replies import Reply
from askonce.server.features.actions.records import ACTIONS, open_or_merge, stage, visible
from askonce.server.features.actions.rules import asking, deciding, execution
from askonce.server.features.actions.rules.state import ActionRecord, Change, dedupe_name
from askonce.server.features.actions.rules.views import action_view, execution_view
from askonce.server.outbox.addresses import require_deliverable

C = TypeVar("C", bound=Caller)


@allow(SOURCES)
async def create(context: Context[SourceCaller], body: CreateAction) -> Reply[Action]:
    """Ask a question.

    201 for a new Action; 200 when it merged into the open Action with the same `dedupe_key`.
    """
    settings = context.service.settings
    if body.callback_url:
        require_deliverable(body.callback_url, settings.callback_allow)
    if body.dedupe_key and body.dedupe_key.startswith(asking.ALERT_PREFIX):
        raise invalid("dedupe_key", f"`{asking.ALERT_PREFIX}` is kept for alerts; use another prefix.")
    name = dedupe_name(context.caller.source.id, context.caller.environment, body.dedupe_key)

    def run(commit: Commit, caller: SourceCaller) -> Reply[Action]:
        if caller.source.policy.require_idempotency_key and context.key is None:
            raise Refusal(Code.IDEMPOTENCY_KEY_REQUIRED, "This Source must send an Idempotency-Key header.")
        change = open_or_merge(commit, body, caller)
        stage(commit, change)
        view = action_view(change.after, caller, settings.public_url)
        return Reply.of(view, 200 if change.before else 201, about=view.id)

    return await context.change(run, Wanted(ACTIONS, name=name))


@allow(SOURCES)
async def patch(context: Context[SourceCaller], action_id: str, body: PatchAction) -> Reply[Action]:
    """Edit an open Action.

    A change of content or deadline makes a new version and voids the votes.
    """
    return await _apply(
        context,
        action_id,
        lambda commit, action, caller: asking.patch(action, body, caller, commit.people, commit.now_ms),
    )


@allow(PEOPLE | {Role.TEST_KEY})
async def decide(context: Context[Caller], action_id: str, body: Decide) -> Reply[Action]:
    """Answer the version that you read, or vote on it."""

    def rule(commit: Commit, action: ActionRecord, caller: Caller) -> list[Change]:
        return deciding.decide(
            action, body, caller, commit.source(action.source_id).policy, commit.people, commit.now_ms
        )

    return await _apply(context, action_id, rule)


@allow(SOURCES)
async def resolve(context: Context[SourceCaller], action_id: str, body: Resolve) -> Reply[Action]:
    """Close your own Action, because it needs no answer any more."""
    return await _apply(
        context,
        action_id,
        lambda commit, action, caller: [deciding.resolve(action, body, caller, commit.now_ms)],
    )


@allow(SOURCES)
async def cancel(context: Context[SourceCaller], action_id: str, body: Cancel) -> Reply[Action]:
    """Withdraw a question."""
    return await _apply(
        context,
        action_id,
        lambda commit, action, caller: deciding.cancel(action, body, caller, commit.now_ms),
    )


@allow(SOURCES)
async def claim(context: Context[SourceCaller], action_id: str, body: Claim) -> Reply[Execution]:
    """Take the right to act on an approval.

    201 for the first worker ever; 200, and a renewed lease, for that worker again.
    """

    def run(commit: Commit, caller: SourceCaller) -> Reply[Execution]:
        restored_at_ms = commit.once(admin_log.restored_at_ms)
        stage(
            commit, *execution.doubt(visible(commit, action_id, caller), body, restored_at_ms, commit.now_ms)
        )
        action = visible(commit, action_id, caller)
        change = execution.claim(action, body, caller, commit.now_ms)
        stage(commit, change)
        return Reply.of(cast(Execution, execution_view(change.after)), 200 if action.lease else 201)

    return await context.change(run, Wanted(ACTIONS, action_id))


@allow(SOURCES | PEOPLE)
async def report_outcome(context: Context[Caller], action_id: str, body: ReportOutcome) -> Reply[Outcome]:
    """Record what came of a resolved Action.

    201 the first time; 200 for the same outcome again. A person may once the outcome is unknown.
    """

    def run(commit: Commit, caller: Caller) -> Reply[Outcome]:
        action = visible(commit, action_id, caller)
        stage(
            commit,
            *execution.report(action, body, caller, commit.source(action.source_id).policy, commit.now_ms),
        )
        outcome = cast(Outcome, visible(commit, action_id, caller).outcome)
        return Reply.of(outcome, 200 if action.outcome else 201, about=action_id)

    return await context.change(run, Wanted(ACTIONS, action_id))


def _apply(
    context: Context[C], action_id: str, rule: Callable[[Commit, ActionRecord, C], Sequence[Change]]
) -> Awaitable[Reply[Action]]:
    def run(commit: Commit, caller: C) -> Reply[Action]:
        stage(commit, *rule(commit, visible(commit, action_id, caller), caller))
        view = action_view(visible(commit, action_id, caller), caller, context.service.settings.public_url)
        return Reply.of(view, about=action_id)

    return context.change(run, Wanted(ACTIONS, action_id))
