"""What the Actions API returns inside `data`. Clients read it with `tolerant`, so all of it may grow."""

from datetime import datetime
from typing import Generic, Literal, TypeVar

from msgspec import Struct

from askonce.protocol.content import ApprovalPolicy, Gate, OnExpire
from askonce.protocol.context import ContextBlock, DecisionContext
from askonce.protocol.conversation import ContextRequest, ContextRequestMode, Control, ControlRequest
from askonce.protocol.fields import (
    ActorType,
    Environment,
    ExecutionState,
    JsonObject,
    OutcomeStatus,
    Priority,
    RuleEffect,
    State,
    Status,
    Verdict,
    Visibility,
    WithdrawalCause,
)
from askonce.protocol.interactions import Interaction, Option, Response
from askonce.protocol.signatures import Signature

T = TypeVar("T")

EventType = Literal[
    "action.created",
    "action.updated",
    "action.approval_recorded",
    "action.escalated",
    "action.resolved",
    "action.cancelled",
    "action.expired",
    "action.execution_claimed",
    "action.execution_resumed",
    "action.execution_released",
    "action.outcome_unknown",
    "action.outcome_recorded",
    "action.outcome_disputed",
    "action.approval_withdrawn",
    "action.commented",
    "action.context_requested",
    "action.replied",
    "action.picked_up",
    "action.put_down",
    "action.control_requested",
    "action.control_finished",
]
VotingState = Literal["pending", "approved", "rejected", "overridden", "expired", "cancelled"]


class Actor(Struct, frozen=True):
    """Who did something. `name` is a person's email address or a Source's name, as it was then."""

    type: ActorType
    id: str | None = None
    name: str | None = None


class Reviewer(Struct, frozen=True):
    """A person, or a group, whose `user_id` and `email` are both `group:NAME`."""

    user_id: str
    email: str
    display_name: str | None = None


class How(Struct, frozen=True, omit_defaults=True):
    """How a decision or a vote was made. What is not known is left out."""

    type: Literal["page", "token", "slack", "test_key", "source", "rule", "grant", "expiry", "server"]
    #: On a page: `password`, `passkey`, `sso`, or the link that began the session: `invite` or `reset`.
    signed_in_with: str | None = None
    token_id: str | None = None
    token_label: str | None = None
    #: Of a token that its owner did not make: `operator`, or an admin's id.
    issued_by: str | None = None
    #: The name and the id of the passkey that signed the answer.
    passkey: str | None = None
    passkey_id: str | None = None
    #: As it signed. One that an admin has just added in its owner's name is young.
    passkey_age_seconds: int | None = None


class Vote(Struct, kw_only=True):
    id: str
    reviewer_user_id: str
    reviewer_email: str | None
    outcome: Literal["approve", "reject"]
    option_id: str | None
    response: Response | None
    reason: str | None
    action_version: int
    created_at: datetime
    #: The voter could decide only because the question had been escalated.
    is_escalated: bool = False
    #: The person who was away, and whose vote this is in place of.
    stand_in_for: Actor | None = None
    how: How | None = None


class ApprovalProgress(Struct, kw_only=True):
    state: VotingState
    required_approvals: int
    approval_count: int
    rejection_count: int
    remaining_approvals: int
    eligible_reviewer_count: int
    votes: list[Vote]


class Execution(Struct, kw_only=True):
    action_id: str
    state: ExecutionState
    claimed_at: datetime
    lease_expires_at: datetime


class Outcome(Struct, kw_only=True):
    id: str
    action_id: str
    status: OutcomeStatus
    action_version: int
    fingerprint: str
    duration_ms: int | None
    rollback: bool
    reason_code: str | None
    note: str
    reported_by: Actor
    created_at: datetime


class Withdrawal(Struct, kw_only=True):
    """The end of an approval that was never spent."""

    cause: WithdrawalCause
    by: Actor
    reason: str | None
    #: The later Action.
    superseded_by: str | None = None
    created_at: datetime


class Ruling(Struct, frozen=True, kw_only=True):
    """What a Source's rules said of an Action."""

    version: int
    then: RuleEffect
    #: Null if none matched, which leaves it to the Source's policy.
    rule: str | None = None
    #: The grant that approved it, under an `ask` rule.
    grant_id: str | None = None
    #: Why a rule that might have applied did not, or applied in doubt.
    notes: tuple[str, ...] = ()


class Amendment(Struct, frozen=True):
    """A reviewer has changed the subject. `original` has the changed fields as they were asked."""

    by: Actor
    original: JsonObject


class Action(Struct, kw_only=True):
    """A replay gives what an earlier version stored, so every field added since has a default."""

    id: str
    status: Status
    verdict: Verdict = "pending"
    state: State = "pending"
    source_id: str
    source_name: str = ""
    environment: Environment
    action_version: int
    fingerprint: str
    content_fingerprint: str
    #: The version at which the content arrived. Above 1, it has replaced what was first asked.
    content_version: int = 1
    occurrence_count: int

    title: str
    description: str
    priority: Priority
    options: list[Option]
    interaction: Interaction | None
    subject: JsonObject | None
    context: list[ContextBlock]
    decision_class: str | None
    decision_context: DecisionContext | None
    open_url: str | None
    on_expire: OnExpire
    visibility: Visibility
    assignee_user_id: str | None
    approval_policy: ApprovalPolicy | None
    requested_by: list[str]
    gate: Gate | None
    reviewer_user_ids: list[str] = []
    #: The option that means yes, whether the request named it or not. Null if none does.
    approval_option_id: str | None = None
    valid_for: int | None = None
    editable: list[str] = []
    #: As the request had it.
    require_passkey: bool = False
    #: Only a signed answer counts, since the request, its rule or its Source's policy says so.
    needs_passkey: bool = False
    amendment: Amendment | None = None
    ruling: Ruling | None = None

    dedupe_key: str | None
    sequence: int | None = None
    run_id: str | None = None
    callback_url: str | None
    metadata: JsonObject
    reviewers: list[Reviewer]
    #: If there are any, they decide in place of the assignee and the reviewers.
    reassigned_to: list[Reviewer] = []
    approval_progress: ApprovalProgress | None

    response: Response | None
    resolution_option_id: str | None
    resolution_reason: str | None
    resolved_by_type: ActorType | None
    resolved_by: str | None
    closed_by: Actor | None
    #: How `closed_by` came to decide, as on a vote.
    stand_in_for: Actor | None = None
    is_escalated: bool = False
    #: Null until it is resolved, and if 0.1.0 resolved it.
    how: How | None = None
    reviewed_version: int | None
    receipt: str | None
    #: Of each signed vote that counts, or of the one person who decided.
    signatures: list[Signature] = []
    valid_until: datetime | None = None
    withdrawal: Withdrawal | None = None
    execution: Execution | None
    outcome: Outcome | None
    #: The worker's own report, where it came after a person had recorded the opposite.
    disputing_outcome: Outcome | None = None

    created_at: datetime
    updated_at: datetime
    expires_at: datetime | None
    resolved_at: datetime | None
    closed_at: datetime | None
    review_url: str

    controls: list[Control] = []
    #: The latest presses, oldest first.
    control_requests: list[ControlRequest] = []
    context_request_mode: ContextRequestMode = "unsupported"
    #: How many comments, questions and replies it has.
    message_count: int = 0
    #: What reviewers have asked and the Source has not answered, oldest first. A closed Action has none.
    pending_questions: list[ContextRequest] = []
    #: The first of those or, with none, the question that was last answered.
    context_request: ContextRequest | None = None
    #: Who has said "I'm on it".
    on_it: Actor | None = None
    #: For a person: the end of their own snooze.
    snoozed_until: datetime | None = None


class GateStatus(Struct, kw_only=True):
    """One attempt at a piece of work, as it stands. It outlives its Action."""

    key: str
    attempt: int
    state: State
    #: The state in a sentence or two, with what to do about it.
    message: str
    #: While it is approved: the earlier Action of its line that must end before it can be claimed.
    waiting_behind: str | None = None
    #: For the idempotency key of the API that does the work: a UUID, the same for every attempt.
    downstream_key: str
    #: Null if another request has replaced its question, if it never asked one, or after retention.
    action: Action | None = None
    #: The request's `claim` holds the execution.
    is_claimed: bool = False


class Event(Struct, kw_only=True):
    """One step in an Action's history. `sequence` counts from 1 with no gaps."""

    id: str
    action_id: str
    sequence: int
    type: EventType
    action_version: int
    actor: Actor
    data: JsonObject
    created_at: datetime


class Page(Struct, Generic[T]):
    """A whole response body. Pass `next_cursor` as `cursor` for the next page; null means the end."""

    data: list[T]
    next_cursor: str | None = None


class Identity(Struct, kw_only=True):
    """Whom a credential belongs to."""

    type: Literal["user", "source"]
    id: str
    name: str
    environment: Environment | None = None
    is_admin: bool = False
    is_auditor: bool = False


class Health(Struct):
    status: str
    database: str
    version: str
