"""An Action as stored, and the step by which it changes.

Records are never modified in place: a rule returns new ones, so a batch that rolls back can run again.
"""

from typing import Any

from msgspec import Struct
from msgspec.structs import replace

from askonce.protocol.canonical import action_fingerprint
from askonce.protocol.content import Content
from askonce.protocol.conversation import ContextRequestMode, Control
from askonce.protocol.errors import Code, Refusal
from askonce.protocol.fields import Environment, ExecutionState, JsonObject, Status, Verdict, from_ms
from askonce.protocol.interactions import Response
from askonce.protocol.responses import (
    Actor,
    Amendment,
    Event,
    EventType,
    How,
    Outcome,
    Reviewer,
    Ruling,
    Vote,
    Withdrawal,
)
from askonce.protocol.signatures import Signature
from askonce.server.features.actions.rules.conversation import SILENCE, Conversation
from askonce.server.features.actions.rules.transitions import ASIDES, TRANSITIONS, Phase

#: Stands in for the content where that is stored, or read, apart from the rest.
NO_CONTENT = Content(title="")
#: The content holds the subject as it was asked, so each of these events also says how it stood amended.
_ABOUT_THE_SUBJECT = (
    "action.approval_recorded",
    "action.resolved",
    "action.execution_claimed",
    "action.outcome_recorded",
)


class Voting(Struct, frozen=True, omit_defaults=True):
    required: int
    eligible: int
    votes: tuple[Vote, ...] = ()
    #: Of those votes that are signed.
    signatures: tuple[Signature, ...] = ()

    @property
    def spent(self) -> list[str]:
        """The ids of those who have voted, and of those whom they stood in for."""
        away = [vote.stand_in_for.id or "" for vote in self.votes if vote.stand_in_for]
        return [*(vote.reviewer_user_id for vote in self.votes), *away]


class Routing(Struct, frozen=True, kw_only=True, omit_defaults=True):
    """A ruling, with all that follows from its rule. People are ids and groups."""

    ruling: Ruling
    reason: str = ""
    #: If there are any, they take the place of the policy's.
    reviewers: tuple[str, ...] = ()
    approvals: int | None = None
    #: Who has been added to the reviewers; and, soonest first, when others will be.
    escalated: tuple[str, ...] = ()
    escalations: tuple[tuple[int, tuple[str, ...]], ...] = ()
    may_grant: bool = False
    require_passkey: bool = False
    #: Who gave the grant that approves it.
    granted_by: Actor | None = None
    #: The limit or grant that the approval counts against, and until when.
    use: tuple[str, int] | None = None


class Closing(Struct, frozen=True, omit_defaults=True):
    at_ms: int
    by: Actor
    response: Response | None = None
    reason: str | None = None
    #: The version that the person read, which identical repeats may have followed.
    reviewed_version: int | None = None
    receipt: str | None = None
    verdict: Verdict = "not_answered"
    #: A gate's asker left before anyone had answered, so the same attempt may ask again.
    is_abandoned: bool = False
    #: The person approved "the same for a while" too.
    grant_until_ms: int | None = None
    stand_in_for: Actor | None = None
    is_escalated: bool = False
    how: How | None = None
    signature: Signature | None = None


class ExecutionLease(Struct, frozen=True):
    worker_hash: str
    claimed_at_ms: int
    expires_at_ms: int
    lapsed: bool = False


class ActionRecord(Struct, frozen=True, kw_only=True, omit_defaults=True):
    id: str
    source_id: str
    environment: Environment
    status: Status = "open"
    version: int = 1
    #: Only identical repeats have followed this version.
    unchanged_since_version: int = 1
    #: The version at which the present content arrived.
    content_version: int = 1
    content_fingerprint: str
    content: Content = NO_CONTENT
    occurrence_count: int = 1
    event_count: int = 0
    dedupe_key: str | None = None
    #: Oldest first.
    callback_urls: tuple[str, ...] = ()
    metadata: JsonObject = {}
    reviewers: tuple[Reviewer, ...] = ()
    reassigned_to: tuple[Reviewer, ...] = ()
    voting: Voting | None = None
    created_at_ms: int
    updated_at_ms: int
    expires_at_ms: int | None = None
    closing: Closing | None = None
    lease: ExecutionLease | None = None
    outcome: Outcome | None = None
    disputing_outcome: Outcome | None = None
    withdrawal: Withdrawal | None = None
    #: The server asked this itself, about an alert or the like, and no rule may silence it.
    is_raised: bool = False
    routing: Routing | None = None
    amendment: Amendment | None = None
    #: A reviewer's values for the fields that `amendment` names.
    amended: JsonObject = {}
    run_id: str | None = None
    sequence: int | None = None
    #: Above the place of every Action that was in its line when it joined. At 0 there was none.
    place: int = 0
    controls: tuple[Control, ...] = ()
    context_request_mode: ContextRequestMode = "unsupported"
    conversation: Conversation = SILENCE
    #: Until when, by a person's id.
    snoozes: dict[str, int] = {}

    @property
    def takes_questions(self) -> bool:
        """Behind what the server raises itself, there is nobody to answer."""
        return self.context_request_mode != "unsupported" and not self.is_raised

    @property
    def subject(self) -> JsonObject | None:
        """What a worker is to do: the subject as asked, with any amendment."""
        return {**(self.content.subject or {}), **self.amended} if self.amended else self.content.subject

    @property
    def is_ruled_on(self) -> bool:
        """A rule or a grant decided it, and no person."""
        return bool(self.closing and self.closing.by.type == "system" and self.verdict != "not_answered")

    @property
    def is_closed_by_server(self) -> bool:
        """What it raised needs no answer any more, as when a Watch's job has run well again."""
        return bool(self.closing and self.closing.how and self.closing.how.type == "server")

    @property
    def verdict(self) -> Verdict:
        return self.closing.verdict if self.closing else "pending"

    @property
    def is_unspent(self) -> bool:
        """People gave an answer that a worker could claim, and no worker has."""
        closing = self.closing
        has_answer = closing and closing.response and closing.verdict in ("approved", "answered")
        return bool(has_answer) and self.phase == "resolved"

    @property
    def line(self) -> str | None:
        """A gate is in the line of its dedupe key for as long as it may yet run, or may be running."""
        if not (self.content.gate and self.dedupe_key):
            return None
        is_live = self.phase in ("open", "running", "outcome_unknown") or self.is_unspent
        return self.dedupe_name if is_live else None

    @property
    def fingerprint(self) -> str:
        return action_fingerprint(self.id, self.version, self.content_fingerprint)

    @property
    def dedupe_name(self) -> str | None:
        return dedupe_name(self.source_id, self.environment, self.dedupe_key)

    @property
    def held_name(self) -> str | None:
        """One Action at a time is open under a dedupe key."""
        return self.dedupe_name if self.status == "open" else None

    @property
    def phase(self) -> Phase:
        if not self.event_count:
            return "unasked"
        if self.outcome:
            return "finished"
        return "withdrawn" if self.withdrawal else (self.lease and self.execution_state) or self.status

    @property
    def execution_state(self) -> ExecutionState | None:
        if self.lease is None:
            return None
        if self.outcome:
            return "finished"
        return "outcome_unknown" if self.lease.lapsed else "running"

    @property
    def due_at_ms(self) -> int | None:
        """When the passing of time alone next changes this Action."""
        if self.status == "open":
            escalations = self.routing.escalations if self.routing else ()
            if not (escalations or self.snoozes):
                return self.expires_at_ms
            moments = [self.expires_at_ms, *(at_ms for at_ms, _ in escalations), *self.snoozes.values()]
            return min(filter(None, moments))
        return self.lease.expires_at_ms if self.lease and self.execution_state == "running" else None

    def allows(self, kind: EventType) -> bool:
        return kind in TRANSITIONS[self.phase]

    def child_id(self, prefix: str, number: int) -> str:
        """The id of an event, vote or outcome follows from the Action's, which keeps the rules pure."""
        return f"{prefix}_{self.id.removeprefix('act_')}_{number}"


class Change(Struct, frozen=True):
    """One step: the Action before and after it, and the event that records it."""

    before: ActionRecord | None
    after: ActionRecord
    event: Event | None

    @property
    def is_repeat(self) -> bool:
        return self.event is not None and self.event.data.get("identical_repeat", False)


def step(
    action: ActionRecord, kind: EventType, actor: Actor, now_ms: int, data: JsonObject, **changed: Any
) -> Change:
    after = replace(action, event_count=action.event_count + 1, updated_at_ms=now_ms, **changed)
    if (action.phase if kind in ASIDES else TRANSITIONS[action.phase].get(kind)) != after.phase:
        raise RuntimeError(f"{kind} does not lead from {action.phase} to {after.phase}.")
    if after.amended and kind in _ABOUT_THE_SUBJECT:
        data = data | {"amended": after.amended}
    event = Event(
        id=after.child_id("evt", after.event_count),
        action_id=after.id,
        sequence=after.event_count,
        type=kind,
        action_version=after.version,
        actor=actor,
        data=data,
        created_at=from_ms(now_ms),
    )
    return Change(action if action.event_count else None, after, event)


def dedupe_name(source_id: str, environment: Environment, dedupe_key: str | None) -> str | None:
    """A dedupe key together with its scope."""
    return dedupe_key and f"{source_id}/{environment}/{dedupe_key}"


def require_open(action: ActionRecord, kind: EventType) -> None:
    """For the steps that only an open Action can take."""
    if not action.allows(kind) and (closing := action.closing):
        by = f" by {closing.by.name}" if closing.by.name else ""
        state = "has expired" if action.status == "expired" else f"was already {action.status}{by}"
        can_revoke = kind == "action.cancelled" and action.is_unspent
        rest = ". To keep it from being acted on, revoke it." if can_revoke else ", and that is final."
        raise Refusal(
            Code.ACTION_NOT_OPEN,
            f"This Action {state}{rest}",
            status=action.status,
            closed_by=closing.by,
            closed_at=from_ms(closing.at_ms),
        )


def require_unchanged(
    action: ActionRecord,
    *,
    version: int | None = None,
    fingerprint: str | None = None,
    content_fingerprint: str | None = None,
) -> None:
    """Refuse unless the Action is still what the caller saw, as far as the caller says."""
    if (
        version not in (None, action.version)
        or content_fingerprint not in (None, action.content_fingerprint)
        or (fingerprint is not None and fingerprint != action.fingerprint)
    ):
        raise Refusal(
            Code.ACTION_CHANGED,
            f"This Action is not as you last read it; it is now at version {action.version}. Read it again.",
            action_version=action.version,
            fingerprint=action.fingerprint,
            content_fingerprint=action.content_fingerprint,
        )
