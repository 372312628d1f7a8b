"""Everything that changes an Action."""

from collections.abc import Awaitable, Callable, Sequence
from typing import TypeVar, cast

from askonce.protocol.errors import Code, Refusal, invalid
from askonce.protocol.requests import Cancel, Claim, CreateAction, Decide, PatchAction, ReportOutcome, Resolve
from askonce.protocol.responses import Action, Execution, Outcome
from askonce.server.core.callers import PEOPLE, SOURCES, Caller, Role, SourceCaller
from askonce.server.core.commit import Commit
from askonce.server.core.context import Context, allow
from askonce.server.core.ids import new_id
from askonce.server.core.writes import Reply
from askonce.server.features.actions.rules import asking, deciding, execution
from askonce.server.features.actions.rules.state import ActionRecord, Change, dedupe_name
from askonce.server.features.actions.rules.views import action_view, execution_view
from askonce.server.features.alerts.rules import groups as alerts
from askonce.server.outbox.addresses import require_deliverable

C = TypeVar("C", bound=Caller)


@allow(SOURCES)
async def create(context: Context[SourceCaller], body: CreateAction) -> Reply[Action]:
    """Ask a question.

    201 for a new Action; 200 when it merged into the open Action with the same `dedupe_key`.
    """
    settings = context.service.settings
    if body.callback_url:
        require_deliverable(body.callback_url, settings)
    if body.dedupe_key and body.dedupe_key.startswith(alerts.DEDUPE_PREFIX):
        raise invalid("dedupe_key", f"`{alerts.DEDUPE_PREFIX}` is kept for alerts; use another prefix.")
    name = dedupe_name(context.caller.source.id, context.caller.environment, body.dedupe_key)

    def run(commit: Commit, caller: SourceCaller) -> Reply[Action]:
        if caller.source.policy.require_idempotency_key and context.key is None:
            raise Refusal(Code.IDEMPOTENCY_KEY_REQUIRED, "This Source must send an Idempotency-Key header.")
        if existing := commit.open_action(name):
            change = asking.merge(existing, body, caller, commit.people, commit.now_ms)
        else:
            change = asking.open_action(
                new_id("act", commit.now_ms), body, caller, commit.people, commit.now_ms
            )
        commit.stage(change)
        return Reply.of(action_view(change.after, caller, settings.public_url), 200 if existing else 201)

    return await context.change(run, dedupe_name=name)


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
        commit.stage(
            *execution.doubt(commit.action(action_id, caller), body, commit.restored_at_ms, commit.now_ms)
        )
        action = commit.action(action_id, caller)
        change = execution.claim(action, body, caller, commit.now_ms)
        commit.stage(change)
        return Reply.of(cast(Execution, execution_view(change.after)), 200 if action.lease else 201)

    return await context.change(run, action_ids=[action_id])


@allow(SOURCES | PEOPLE)
async def report_outcome(context: Context[Caller], action_id: str, body: ReportOutcome) -> Reply[Outcome]:
    """Record what came of a resolved Action.

    201 the first time; 200 for the same outcome again. A person may once the outcome is unknown.
    """

    def run(commit: Commit, caller: Caller) -> Reply[Outcome]:
        action = commit.action(action_id, caller)
        commit.stage(
            *execution.report(action, body, caller, commit.source(action.source_id).policy, commit.now_ms)
        )
        return Reply.of(
            cast(Outcome, commit.action(action_id, caller).outcome), 200 if action.outcome else 201
        )

    return await context.change(run, action_ids=[action_id])


def _apply(
    context: Context[C], action_id: str, rule: Callable[[Commit, ActionRecord, C], Sequence[Change]]
) -> Awaitable[Reply[Action]]:
    def run(commit: Commit, caller: C) -> Reply[Action]:
        commit.stage(*rule(commit, commit.action(action_id, caller), caller))
        return Reply.of(
            action_view(commit.action(action_id, caller), caller, context.service.settings.public_url)
        )

    return context.change(run, action_ids=[action_id])
