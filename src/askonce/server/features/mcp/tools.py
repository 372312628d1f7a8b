"""The tools that an agent gets. Together they are a gate: ask, wait, take, report. None of them approves."""

import secrets
from collections.abc import Awaitable, Callable
from typing import Annotated, Any, Literal

from msgspec import Meta, Struct
from msgspec.structs import asdict

from askonce.protocol.approval import APPROVE, REJECT, is_rejection
from askonce.protocol.content import Gate
from askonce.protocol.context import ContextBlocks, DecisionContext
from askonce.protocol.errors import invalid
from askonce.protocol.fields import (
    MAX_KEY_TTL_SECONDS,
    MAX_WAIT_SECONDS,
    Description,
    Environment,
    Fingerprint,
    Input,
    JsonObject,
    Name,
    OutcomeStatus,
    Priority,
    Prose,
    Title,
)
from askonce.protocol.interactions import Interaction, Option, Response
from askonce.protocol.requests import (
    Cancel,
    Claim,
    CreateAction,
    People,
    ReportOutcome,
    Seconds,
    WaitQuery,
    WorkerId,
)
from askonce.protocol.responses import Action
from askonce.server.core.callers import SourceCaller
from askonce.server.core.context import Context
from askonce.server.features.actions.operations import actions, reading
from askonce.server.features.actions.rules.views import Gist

State = Literal[
    "pending",
    "answered",
    "rejected",
    "not_answered",
    "superseded",
    "running",
    "outcome_unknown",
    "done",
    "failed",
]
_NEXT: dict[State, str] = {
    "pending": "Nobody has answered yet. Call wait again. Do not act.",
    "answered": "A person answered. Before acting, call take_execution, and act only if that succeeds.",
    "rejected": "A person said no. Do not act, and do not ask again in other words.",
    "not_answered": "The question closed with no person's answer. Do not act.",
    "superseded": "The question was replaced by another request. Do not act.",
    "running": "The execution has been taken. Do not act unless your own take_execution succeeded.",
    "outcome_unknown": "This may already have been done. People will settle it. Do not act.",
    "done": "This has been done. Do not do it again.",
    "failed": "This was tried and failed. Do not repeat it without a new approval, under a new key.",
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
    expires_in: Seconds = 7 * 24 * 3600


class Pinned(Input):
    action_id: Name
    content_fingerprint: Annotated[Fingerprint, Meta(description="As `ask` returned it.")]


class Wait(Pinned):
    wait_seconds: Annotated[int, Meta(ge=0, le=MAX_WAIT_SECONDS)] = 25


class Withdraw(Pinned):
    reason: Prose = ""


class Take(Pinned):
    option_id: Annotated[Name, Meta(description="The option that you are about to act on.")] | None = None
    lease_seconds: Annotated[int, Meta(ge=1, le=24 * 3600, description="How long the work may take.")] = 900


class Report(Input):
    action_id: Name
    worker_id: WorkerId
    status: OutcomeStatus
    note: Prose = ""


class Standing(Struct, omit_defaults=True):
    """Where a question stands, and what the agent should do next."""

    state: State
    next: str
    action_id: str
    content_fingerprint: str
    environment: Environment
    review_url: str
    response: Response | None = None
    reason: str | None = None
    subject: JsonObject | None = None
    worker_id: str | None = None


async def ask(context: Context[SourceCaller], arguments: Ask) -> Standing:
    """Ask a person before doing something. Calling it again with the same key and arguments asks nobody
    again and tells you where the question stands; other arguments under that key are refused."""
    fields = asdict(arguments)
    key = fields.pop("key")
    options = [] if arguments.interaction else [Option(APPROVE, "Approve"), Option(REJECT, "Reject")]
    request = CreateAction(**fields, options=options, gate=Gate(key))
    keyed = context.keyed(key, ("ask", request), MAX_KEY_TTL_SECONDS)
    if keyed.key is None:
        raise invalid("key", "is blank; name the piece of work.")
    asked = (await actions.create(keyed, request)).read(Gist)
    return await wait(context, Wait(asked.id, asked.content_fingerprint, wait_seconds=0))


async def wait(context: Context[SourceCaller], arguments: Wait) -> Standing:
    """Wait up to 30 seconds for the answer. People can take hours: while it is pending, call this again."""
    query = WaitQuery(arguments.wait_seconds, arguments.content_fingerprint)
    return _standing(await reading.get(context, arguments.action_id, query), arguments.content_fingerprint)


async def cancel(context: Context[SourceCaller], arguments: Withdraw) -> Standing:
    """Withdraw a question that you asked and no longer need answered."""
    request = Cancel(arguments.reason, arguments.content_fingerprint)
    cancelled = await actions.cancel(context, arguments.action_id, request)
    return _standing(cancelled.read(Action), arguments.content_fingerprint)


async def take_execution(context: Context[SourceCaller], arguments: Take) -> Standing:
    """Take the right to act on an approval. It succeeds once, ever. Then do exactly what `subject` says and
    call report_outcome. If it fails for any reason, do not act."""
    action = await reading.get(context, arguments.action_id, WaitQuery())
    # Made here, since two models asked for a random token may well invent the same one.
    worker_id = secrets.token_urlsafe(24)
    request = Claim(arguments.content_fingerprint, worker_id, arguments.option_id, arguments.lease_seconds)
    await actions.claim(context, action.id, request)
    standing = _standing(action, arguments.content_fingerprint)
    standing.state, standing.subject, standing.worker_id = "running", action.subject, worker_id
    standing.next = "Do it now, once, exactly as `subject` says. Then call report_outcome with `worker_id`."
    return standing


async def report_outcome(context: Context[SourceCaller], arguments: Report) -> Standing:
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


TOOLS: dict[str, Callable[[Context[SourceCaller], Any], Awaitable[Standing]]] = {
    "ask": ask,
    "wait": wait,
    "cancel": cancel,
    "take_execution": take_execution,
    "report_outcome": report_outcome,
}


def _standing(action: Action, pinned: str) -> Standing:
    state = _state(action, pinned)
    standing = Standing(state, _NEXT[state], action.id, pinned, action.environment, action.review_url)
    if state != "superseded" and action.resolved_by_type == "user":
        standing.response, standing.reason = action.response, action.resolution_reason
    return standing


def _state(action: Action, pinned: str) -> State:
    if action.content_fingerprint != pinned:
        return "superseded"
    if action.status == "open":
        return "pending"
    if action.outcome:
        return "done" if action.outcome.status == "success" else "failed"
    if action.execution:
        return "running" if action.execution.state == "running" else "outcome_unknown"
    if action.resolved_by_type != "user":
        return "not_answered"
    return (
        "rejected"
        if is_rejection(action.interaction, action.approval_policy, action.response)
        else "answered"
    )
