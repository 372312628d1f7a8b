"""Everything that changes an Action."""

from collections.abc import Awaitable, Callable, Sequence
from typing import TypeVar, cast

from msgspec.structs import replace

from askonce.protocol.errors import Code, Refusal, invalid
from askonce.protocol.requests import (
    Cancel,
    Claim,
    CreateAction,
    Decide,
    PatchAction,
    Reassign,
    Release,
    ReportOutcome,
    Resolve,
    Revoke,
)
from askonce.protocol.responses import Action, Execution, How, Outcome
from askonce.server.core import admin_log, passkeys
from askonce.server.core.callers import OPERATOR, REVIEWERS, SOURCES, Caller, PersonCaller, Role, SourceCaller
from askonce.server.core.commit import Commit, Wanted
from askonce.server.core.context import Context, allow
from askonce.server.core.replies import Reply
from askonce.server.core.settings import Settings
from askonce.server.features.actions import gate_records
from askonce.server.features.actions.operations import signing
from askonce.server.features.actions.records import (
    ACTIONS,
    admitted,
    latest,
    open_or_merge,
    stage,
    under_present_rules,
    visible,
)
from askonce.server.features.actions.rules import (
    amending,
    approvals,
    asking,
    deciding,
    execution,
    gate_views,
    reassigning,
)
from askonce.server.features.actions.rules.gates import gate_name
from askonce.server.features.actions.rules.reviewers import obstacle
from askonce.server.features.actions.rules.signing import Signed, require_signed
from askonce.server.features.actions.rules.state import ActionRecord, Change
from askonce.server.features.actions.rules.views import action_view, execution_view
from askonce.server.features.actions.store import allowances, gates
from askonce.server.features.passkeys.ceremonies import relying_party
from askonce.server.outbox.addresses import require_deliverable

C = TypeVar("C", bound=Caller)


@allow(SOURCES)
async def create(context: Context[SourceCaller], body: CreateAction) -> Reply[Action]:
    """Ask a question.

    201 for a new Action; 200 when it merged into the open Action with the same `dedupe_key`.
    """
    settings = context.service.settings
    check_request(body, settings)

    def run(commit: Commit, caller: SourceCaller) -> Reply[Action]:
        if body.gate:
            standing, action, change = gate_records.ask(commit, body, caller)
            if action is None:  # Any other Action would be an approval of other work.
                raise Refusal(Code.INVALID_STATE, gate_views.message(standing, None), state=standing.state)
        elif caller.source.policy.require_idempotency_key and context.key is None:
            raise Refusal(Code.IDEMPOTENCY_KEY_REQUIRED, "This Source must send an Idempotency-Key header.")
        else:
            stage(commit, change := open_or_merge(commit, body, caller, is_raised=False))
            action = latest(commit, change.after)
        view = action_view(action, caller, settings.public_url, commit)
        return Reply.of(view, 201 if change and not change.before else 200, about=view.id)

    return await context.change(run, *gate_records.wanted(body, context.caller))


def check_request(request: CreateAction, settings: Settings) -> None:
    if request.callback_url:
        require_deliverable(request.callback_url, settings.callback_allow)
    if request.require_passkey:
        relying_party(settings)  # Or the asker would wait for an answer that nobody can give.
    if request.dedupe_key and request.dedupe_key.startswith(asking.ALERT_PREFIX):
        raise invalid("dedupe_key", f"`{asking.ALERT_PREFIX}` is kept for alerts; use another prefix.")


@allow(SOURCES)
async def patch(context: Context[SourceCaller], action_id: str, body: PatchAction) -> Reply[Action]:
    """Edit an open Action.

    A change of content or deadline makes a new version and voids the votes.
    """

    def rule(commit: Commit, action: ActionRecord, caller: SourceCaller) -> list[Change]:
        return [admitted(commit, change) for change in asking.patch(action, body, caller, commit.now_ms)]

    return await apply_rule(context, action_id, rule)


@allow(REVIEWERS | {Role.TEST_KEY})
async def decide(context: Context[Caller], action_id: str, body: Decide) -> Reply[Action]:
    """Answer the version that you read, or vote on it.

    With `amend`, the subject is changed first and goes through the rules again. Your approval then counts
    unless they decide it, or send it to other people.
    """
    return await decide_by(context, action_id, body, None)


@allow(REVIEWERS | {Role.TEST_KEY})
async def decide_by(context: Context[Caller], action_id: str, body: Decide, how: How | None) -> Reply[Action]:
    """`how` is for an interface that the caller's credential does not reveal, such as a chat."""
    checked = await signing.check(context, action_id, body, body.signature) if body.signature else None

    def rule(commit: Commit, action: ActionRecord, caller: Caller) -> list[Change]:
        action = under_present_rules(commit, action)
        if how and isinstance(caller, PersonCaller):
            caller = replace(caller, how=how)
        signed = signing.bound(commit.db, checked, action, body) if checked else None
        decided = _amend_and_decide if body.amend else deciding.decide
        changes = decided(action, body, caller, commit, signed)
        # Last, since a refusal does not take SQL back.
        if isinstance(checked, signing.Checked):
            passkeys.save_use(commit.db, checked.passkey)
        return changes

    return await apply_rule(context, action_id, rule)


def _amend_and_decide(
    action: ActionRecord, body: Decide, caller: Caller, commit: Commit, signed: Signed | None
) -> list[Change]:
    said = deciding.what_is_said(action, body, caller, commit, signed)
    if not (change := amending.amend(action, body.amend, said)):
        return deciding.decide(action, body, caller, commit, signed)
    amended, policy = (change := admitted(commit, change)).after, commit.source(action.source_id).policy
    if (routing := amended.routing) and routing.ruling.then == "reject":
        raise invalid(
            "amend", f'The rule "{routing.ruling.rule}" would reject that{approvals.because(routing.reason)}'
        )
    is_for_others = isinstance(caller, PersonCaller) and obstacle(caller.person, amended, policy)
    if not is_for_others:
        require_signed(amended, policy, said.how, said.verdict)  # It may have come under another rule.
    stage(commit, change)
    if (action := latest(commit, action)).closing or is_for_others:
        return []
    read = replace(body, action_version=action.version, fingerprint=action.fingerprint)
    return deciding.decide(action, read, caller, commit, signed)


@allow(REVIEWERS)
async def reassign(context: Context[Caller], action_id: str, body: Reassign) -> Reply[Action]:
    """Pass an open Action to other people, within its Source's policy or its rule. Its votes are kept."""

    def rule(commit: Commit, action: ActionRecord, caller: Caller) -> list[Change]:
        return reassigning.reassign(under_present_rules(commit, action), body, caller, commit)

    return await apply_rule(context, action_id, rule)


@allow(SOURCES | REVIEWERS)
async def revoke(context: Context[Caller], action_id: str, body: Revoke) -> Reply[Action]:
    """Withdraw an approval that no worker has claimed. The decision stays in the history."""
    return await apply_rule(
        context, action_id, lambda commit, action, caller: approvals.revoke(action, body, caller, commit)
    )


@allow(SOURCES)
async def resolve(context: Context[SourceCaller], action_id: str, body: Resolve) -> Reply[Action]:
    """Close your own Action, because it needs no answer any more."""
    return await apply_rule(
        context,
        action_id,
        lambda commit, action, caller: [deciding.resolve(action, body, caller, commit.now_ms)],
    )


@allow(SOURCES)
async def cancel(context: Context[SourceCaller], action_id: str, body: Cancel) -> Reply[Action]:
    """Withdraw a question."""
    return await apply_rule(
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
        action = visible(commit, action_id, caller)
        held = take_execution(commit, action, body, caller)
        return Reply.of(cast(Execution, execution_view(held)), 200 if action.lease else 201)

    return await context.change(run, Wanted(ACTIONS, action_id))


def take_execution(commit: Commit, action: ActionRecord, request: Claim, caller: Caller) -> ActionRecord:
    """What is found out on the way, such as a lapse, is recorded even if the claim is then refused."""
    stage(commit, *execution.doubt(action, request, commit.once(admin_log.restored_at_ms), commit.now_ms))
    stage(commit, *approvals.record_lapse(under_present_rules(commit, latest(commit, action)), commit))
    action = latest(commit, action)
    ahead = gate_records.ahead_of(commit, action)
    stage(commit, *execution.claim(action, ahead, request, caller, commit.now_ms))
    return latest(commit, action)


@allow(SOURCES)
async def release(context: Context[SourceCaller], action_id: str, body: Release) -> Reply[Action]:
    """Hand back an execution whose work has not begun, or has paused where it is safe to start again.

    The approval can then be claimed once more, if it is still good.
    """

    def rule(commit: Commit, action: ActionRecord, caller: SourceCaller) -> list[Change]:
        stage(commit, execution.release(action, body.worker_id, caller, commit.now_ms))
        if done_id := _done_by_another_attempt(commit, action):
            reason = "The worker of an earlier attempt has reported that the work was done."
            return approvals.supersede(latest(commit, action), done_id, reason, commit.now_ms)
        if _has_outlived_its_grant(commit, action):
            return approvals.revoke(latest(commit, action), Revoke("The grant has ended."), OPERATOR, commit)
        return []

    return await apply_rule(context, action_id, rule)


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


@allow(SOURCES | REVIEWERS)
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
        outcome = execution.require_agrees(visible(commit, action_id, caller), body)
        return Reply.of(outcome, 200 if action.outcome else 201, about=action_id)

    return await context.change(run, Wanted(ACTIONS, action_id))


def apply_rule(
    context: Context[C], action_id: str, rule: Callable[[Commit, ActionRecord, C], Sequence[Change]]
) -> Awaitable[Reply[Action]]:
    def run(commit: Commit, caller: C) -> Reply[Action]:
        stage(commit, *rule(commit, action := visible(commit, action_id, caller), caller))
        view = action_view(latest(commit, action), caller, context.service.settings.public_url, commit)
        return Reply.of(view, about=action_id)

    return context.change(run, Wanted(ACTIONS, action_id))
