"""The tools that an agent gets. Together they are a gate: ask, wait, take, report. None of them approves."""

import secrets
from collections.abc import Awaitable, Callable
from typing import Annotated, Any

from msgspec import Meta, Struct
from msgspec.structs import asdict

from askonce.protocol.content import Gate
from askonce.protocol.context import ContextBlocks, DecisionContext
from askonce.protocol.conversation import SendReply, Text
from askonce.protocol.errors import Code, Refusal
from askonce.protocol.fields import (
    MAX_WAIT_SECONDS,
    Count,
    Description,
    Environment,
    Fingerprint,
    Input,
    JsonObject,
    Name,
    OutcomeStatus,
    Priority,
    Prose,
    State,
    Title,
    Verdict,
    Version,
)
from askonce.protocol.interactions import Interaction, Response
from askonce.protocol.requests import (
    AskGate,
    Cancel,
    Claim,
    People,
    ReportOutcome,
    Revoke,
    Seconds,
    WaitQuery,
    WorkerId,
)
from askonce.protocol.responses import Action, GateStatus
from askonce.server.core.callers import SourceCaller
from askonce.server.core.context import Context
from askonce.server.features.actions.operations import actions, gates, reading
from askonce.server.features.conversation import operations as conversation

_NEXT: dict[State, str] = {
    "pending": "Nobody has answered yet. Call wait again. Do not act.",
    "approved": "It is approved. Before acting, call take_execution, and act only if that succeeds.",
    "answered": "A person chose something other than the approval. Act only if take_execution succeeds.",
    "rejected": "It was rejected. Do not act, and do not ask again in other words.",
    "not_answered": "The question closed with no person's answer. Do not act.",
    "abandoned": "The question was withdrawn before anyone answered. Do not act; you may ask it again.",
    "revoked": "The approval was revoked. Do not act.",
    "lapsed": "The approval is no longer good. Do not act; if it is still needed, ask the next `attempt`.",
    "superseded": "Later work has taken the place of this. Do not act.",
    "running": "The execution has been taken. Do not act unless your own take_execution succeeded.",
    "outcome_unknown": "This may already have been done. People will settle it. Do not act.",
    "done": "This has been done. Do not do it again.",
    "failed": "This was tried and failed. Do not repeat it without a new approval: ask the next `attempt`.",
}


class Ask(Input):
    key: Annotated[
        Name, Meta(description="Names the piece of work, such as refund-1841. The same on a retry.")
    ]
    title: Title
    subject: (
        Annotated[JsonObject, Meta(description="The exact thing that you will do if approved.")] | None
    ) = None
    description: Description = ""
    interaction: Annotated[Interaction, Meta(description="Leave out for approve or reject.")] | None = None
    context: ContextBlocks = []
    decision_context: DecisionContext | None = None
    priority: Priority = "normal"
    dedupe_key: Name | None = None
    requested_by: People = []
    reviewer_emails: People = []
    expires_in: Annotated[Seconds, Meta(description="By default, 7 days.")] | None = None
    approval_option_id: (
        Annotated[Name, Meta(description="The option that means yes, if not `approve`.")] | None
    ) = None
    decision_class: Annotated[Name, Meta(description="The kind of work, such as refund.")] | None = None
    editable: Annotated[list[Name], Meta(description="Fields of the subject that a person may change.")] = []
    valid_for: Annotated[Seconds, Meta(description="How long an approval stays good.")] | None = None
    attempt: Annotated[Version, Meta(description="Raise it by one only when `next` says so.")] = 1
    sequence: Annotated[Count, Meta(description="Orders work that shares a dedupe key.")] | None = None


class Pinned(Input):
    action_id: Name
    content_fingerprint: Annotated[Fingerprint, Meta(description="As `ask` returned it.")]


class Wait(Pinned):
    wait_seconds: Annotated[int, Meta(ge=0, le=MAX_WAIT_SECONDS)] = 25


class Withdraw(Pinned):
    reason: Prose = ""


class Answer(Pinned):
    text: Text
    question_id: Annotated[Name, Meta(description="One of `questions`. By default, the first.")] | None = None


class Take(Pinned):
    option_id: Annotated[Name, Meta(description="The option that you are about to act on.")] | None = None
    lease_seconds: Annotated[int, Meta(ge=1, le=24 * 3600, description="How long the work may take.")] = 900


class ToolReport(Input):
    action_id: Name
    worker_id: WorkerId
    status: OutcomeStatus
    note: Prose = ""


class Question(Struct):
    id: str
    question: str
    asked_by: str | None


class ToolResult(Struct, omit_defaults=True):
    """Where a question stands, and what the agent should do next."""

    state: State
    next: str
    environment: Environment
    verdict: Verdict | None = None
    #: These three are left out once the gate has no Action of its own.
    action_id: str | None = None
    content_fingerprint: str | None = None
    review_url: str | None = None
    response: Response | None = None
    reason: str | None = None
    subject: JsonObject | None = None
    worker_id: str | None = None
    #: What reviewers want to know before they decide.
    questions: list[Question] = []


async def ask(context: Context[SourceCaller], arguments: Ask) -> ToolResult:
    """Ask a person before doing something. Calling it again with the same key and arguments asks nobody
    again and tells you where the question stands; other arguments under that key are refused."""
    fields = asdict(arguments)
    gate = Gate(fields.pop("key"), fields.pop("attempt"))
    try:
        request = AskGate(**fields, gate=gate)
    except ValueError as error:
        raise Refusal(Code.VALIDATION_ERROR, str(error)) from None
    status = (await gates.ask(context, request)).read(GateStatus)
    if status.action:
        return _standing(status.action, status.action.content_fingerprint)
    return _said(status.state, context.caller.environment)


async def wait(context: Context[SourceCaller], arguments: Wait) -> ToolResult:
    """Wait up to 30 seconds for the answer. People can take hours: while it is pending, call this again."""
    query = WaitQuery(arguments.wait_seconds, arguments.content_fingerprint)
    return _standing(await reading.get(context, arguments.action_id, query), arguments.content_fingerprint)


async def reply(context: Context[SourceCaller], arguments: Answer) -> ToolResult:
    """Answer one of a reviewer's `questions`, truthfully; say so if you do not know. It approves nothing and
    changes nothing of what you asked."""
    request = SendReply(arguments.text, arguments.question_id)
    replied = await conversation.reply(context, arguments.action_id, request)
    return _standing(replied.read(Action), arguments.content_fingerprint)


async def cancel(context: Context[SourceCaller], arguments: Withdraw) -> ToolResult:
    """Withdraw a question that you asked and no longer need answered."""
    request = Cancel(arguments.reason, arguments.content_fingerprint)
    cancelled = await actions.cancel(context, arguments.action_id, request)
    return _standing(cancelled.read(Action), arguments.content_fingerprint)


async def revoke(context: Context[SourceCaller], arguments: Withdraw) -> ToolResult:
    """Give back an approval that you will not act on, so that nobody can."""
    request = Revoke(arguments.reason, arguments.content_fingerprint)
    revoked = await actions.revoke(context, arguments.action_id, request)
    return _standing(revoked.read(Action), arguments.content_fingerprint)


async def take_execution(context: Context[SourceCaller], arguments: Take) -> ToolResult:
    """Take the right to act on an approval. It succeeds once, ever. Then do exactly what `subject` says and
    call report_outcome. If it fails for any reason, do not act. After LINE_BUSY, earlier work is still
    under way: try again later."""
    action = await reading.get(context, arguments.action_id, WaitQuery())
    # Made here, since two models asked for a random token may well invent the same one.
    worker_id = secrets.token_urlsafe(24)
    request = Claim(
        arguments.content_fingerprint,
        worker_id,
        arguments.option_id,
        arguments.lease_seconds,
        action.fingerprint,
    )
    await actions.claim(context, action.id, request)
    standing = _standing(action, arguments.content_fingerprint)
    standing.state, standing.subject, standing.worker_id = "running", action.subject, worker_id
    standing.next = "Do it now, once, exactly as `subject` says. Then call report_outcome with `worker_id`."
    return standing


async def report_outcome(context: Context[SourceCaller], arguments: ToolReport) -> ToolResult:
    """Say whether the work that you took succeeded. If you do not know, do not call this."""
    action = await reading.get(context, arguments.action_id, WaitQuery())
    request = ReportOutcome(
        arguments.status,
        action.action_version,
        action.fingerprint,
        note=arguments.note,
        worker_id=arguments.worker_id,
    )
    await actions.report_outcome(context, action.id, request)
    return await wait(context, Wait(action.id, action.content_fingerprint, wait_seconds=0))


TOOLS: dict[str, Callable[[Context[SourceCaller], Any], Awaitable[ToolResult]]] = {
    "ask": ask,
    "wait": wait,
    "reply": reply,
    "cancel": cancel,
    "revoke": revoke,
    "take_execution": take_execution,
    "report_outcome": report_outcome,
}


def _standing(action: Action, pinned: str) -> ToolResult:
    named = {"action_id": action.id, "content_fingerprint": pinned, "review_url": action.review_url}
    if action.content_fingerprint != pinned:
        return _said("superseded", action.environment, **named)
    standing = _said(action.state, action.environment, verdict=action.verdict, **named)
    if action.verdict not in ("pending", "not_answered"):
        standing.response, standing.reason = action.response, action.resolution_reason
    if pending := action.pending_questions:
        standing.questions = [Question(one.id, one.question, one.requested_by_name) for one in pending]
        standing.next = (
            "A reviewer has `questions`. Answer each with reply, then call wait again. Do not act."
        )
    return standing


def _said(state: State, environment: Environment, **known: Any) -> ToolResult:
    # To these tools an approval is `answered` too, and `verdict` tells the two apart.
    return ToolResult("answered" if state == "approved" else state, _NEXT[state], environment, **known)
