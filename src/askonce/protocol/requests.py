"""The bodies and query strings of the Actions API."""

from datetime import UTC, datetime
from typing import Annotated

from msgspec import UNSET, Meta, UnsetType

from askonce.protocol.content import ApprovalPolicy, Gate, OnExpire, ReturnExpired
from askonce.protocol.context import ContextBlocks, DecisionContext
from askonce.protocol.conversation import ContextRequestMode, Controls, check_controls
from askonce.protocol.fields import (
    DEFAULT_VALID_SECONDS,
    MAX_CHOICES,
    MAX_DEADLINE_SECONDS,
    MAX_GRANT_SECONDS,
    MAX_REVIEWERS,
    MAX_WAIT_SECONDS,
    Count,
    Description,
    Environment,
    ExecutionState,
    Fingerprint,
    Input,
    JsonObject,
    Name,
    OptionalName,
    OutcomeStatus,
    Priority,
    Prose,
    ShortText,
    Status,
    Timestamp,
    Title,
    Url,
    Version,
    Visibility,
    require_clean_key,
    require_web_url,
)
from askonce.protocol.interactions import Interaction, Option, Response, arrange

Seconds = Annotated[int, Meta(ge=1, le=MAX_DEADLINE_SECONDS)]
People = Annotated[list[Name], Meta(max_length=MAX_REVIEWERS)]
WorkerId = Annotated[str, Meta(min_length=1, max_length=255, description="A random token, shown to nobody.")]
LeaseSeconds = Annotated[int, Meta(ge=1, le=24 * 3600)]
GrantSeconds = Annotated[
    int, Meta(ge=1, le=MAX_GRANT_SECONDS, description="Approve the same kind of request for so long.")
]
QuestionsSeen = Annotated[
    Count, Meta(description="The `number` of the last question that you know. A later one ends the wait.")
]
PageSize = Annotated[int, Meta(ge=1, le=100)]
_BASE64URL = r"^[A-Za-z0-9_-]+$"


class CreateAction(Input):
    title: Title
    description: Description = ""
    priority: Priority = "normal"
    options: Annotated[list[Option], Meta(max_length=MAX_CHOICES)] = []
    interaction: Interaction | None = None
    subject: JsonObject | None = None
    context: ContextBlocks = []
    decision_class: OptionalName | None = None
    decision_context: DecisionContext | None = None
    open_url: Url | None = None
    metadata: JsonObject = {}
    dedupe_key: OptionalName | None = None
    callback_url: Url | None = None
    expires_at: Timestamp | None = None
    expires_in: Seconds | None = None
    on_expire: OnExpire | None = None
    visibility: Visibility = "workspace"
    assignee_email: Name | None = None
    assignee_user_id: Name | None = None
    reviewer_emails: People = []
    reviewer_user_ids: People = []
    approval_policy: ApprovalPolicy | None = None
    requested_by: People | Name = []
    approval_option_id: Annotated[Name, Meta(description="The option that means yes.")] | None = None
    valid_for: Annotated[Seconds, Meta(description="How long an approval may wait to be claimed.")] | None = (
        None
    )
    editable: Annotated[
        list[Name],
        Meta(max_length=MAX_CHOICES, description="Fields of the subject that a reviewer may amend."),
    ] = []
    require_passkey: Annotated[bool, Meta(description="Only an answer signed with a passkey counts.")] = False
    gate: Gate | None = None
    sequence: Annotated[Count, Meta(description="Orders the gates that share a dedupe key.")] | None = None
    run_id: OptionalName | None = None
    controls: Controls = []
    context_request_mode: ContextRequestMode = "poll"

    def __post_init__(self) -> None:
        _at_most_one(self, "options", "interaction")
        _at_most_one(self, "expires_at", "expires_in")
        _at_most_one(self, "assignee_email", "assignee_user_id")
        _at_most_one(self, "reviewer_emails", "reviewer_user_ids")
        require_web_url("open_url", self.open_url)
        require_web_url("callback_url", self.callback_url)
        require_clean_key("dedupe_key", self.dedupe_key)
        require_clean_key("gate.key", self.gate.key if self.gate else None)
        if self.sequence is not None and not self.gate:
            raise ValueError("`sequence` orders gates, so it needs `gate`")
        check_controls(self.controls)
        if self.context_request_mode == "callback" and not self.callback_url:
            raise ValueError("the `context_request_mode` callback needs a `callback_url`")
        arrange(self.options)
        # Each of these has several spellings of one meaning, and a retry may use another.
        self.dedupe_key = self.dedupe_key or None
        self.run_id = self.run_id or None
        self.editable = self.editable and sorted(set(self.editable))
        self.open_url = self.open_url or None
        self.callback_url = self.callback_url or None
        self.decision_class = self.decision_class or None
        self.expires_at = self.expires_at and _in_utc(self.expires_at)
        if self.valid_for == DEFAULT_VALID_SECONDS:
            self.valid_for = None
        if isinstance(self.on_expire, ReturnExpired):
            self.on_expire = None
        if isinstance(self.requested_by, str):
            self.requested_by = [self.requested_by]


class Worker(Input):
    worker_id: WorkerId
    lease_seconds: LeaseSeconds = 60


class AskGate(CreateAction):
    claim: (
        Annotated[Worker, Meta(description="Take the execution in this request, if the gate is approved.")]
        | None
    ) = None


class PatchAction(Input):
    """Each field that is given replaces the old one whole. Null resets any but the title."""

    title: Title | UnsetType = UNSET
    description: Description | UnsetType | None = UNSET
    priority: Priority | UnsetType | None = UNSET
    subject: JsonObject | UnsetType | None = UNSET
    context: ContextBlocks | UnsetType | None = UNSET
    decision_class: OptionalName | UnsetType | None = UNSET
    decision_context: DecisionContext | UnsetType | None = UNSET
    open_url: Url | UnsetType | None = UNSET
    metadata: JsonObject | UnsetType | None = UNSET
    expires_at: Timestamp | UnsetType | None = UNSET
    expires_in: Seconds | None = None
    on_expire: OnExpire | UnsetType | None = UNSET
    content_fingerprint: Fingerprint | None = None
    controls: Controls | UnsetType | None = UNSET

    def __post_init__(self) -> None:
        check_controls(self.controls or [])
        _at_most_one(self, "expires_at", "expires_in")
        require_web_url("open_url", self.open_url or None)
        if self.expires_at:
            self.expires_at = _in_utc(self.expires_at)


class Assertion(Input):
    """What a passkey answers to a challenge. The limits are tight, since a receipt may hold fifty."""

    credential_id: Annotated[str, Meta(max_length=1364, pattern=_BASE64URL)]
    authenticator_data: Annotated[str, Meta(max_length=512, pattern=_BASE64URL)]
    client_data_json: Annotated[str, Meta(max_length=1024, pattern=_BASE64URL)]
    signature: Annotated[str, Meta(max_length=700, pattern=_BASE64URL)]


class Decide(Input):
    """A person's answer, bound to the version that they read."""

    action_version: Version
    fingerprint: Fingerprint
    option_id: Name | None = None
    response: Response | None = None
    reason: Prose = ""
    allow_repeats: bool = False
    reject: Annotated[bool, Meta(description="Says no, in place of an answer.")] = False
    amend: Annotated[JsonObject, Meta(description="New values for `editable` fields of the subject.")] = {}
    grant_seconds: GrantSeconds | None = None
    signature: Annotated[Assertion, Meta(description="Your passkey's, of just this answer.")] | None = None


class Resolve(Input):
    """A Source closes its own Action, usually with no answer."""

    option_id: OptionalName | None = None
    response: Response | None = None
    reason: Prose = ""
    action_version: Version | None = None
    fingerprint: Fingerprint | None = None
    content_fingerprint: Fingerprint | None = None
    approval_override: bool = False


class Cancel(Input):
    reason: Prose = ""
    content_fingerprint: Fingerprint | None = None
    abandon: Annotated[
        bool, Meta(description="A gate's asker is leaving, and the same attempt may ask again.")
    ] = False


class Reassign(Input):
    to: Annotated[
        list[Name],
        Meta(min_length=1, max_length=MAX_REVIEWERS, description="Email addresses, ids and groups."),
    ]
    reason: ShortText = ""


class Revoke(Input):
    reason: Prose = ""
    content_fingerprint: Fingerprint | None = None


class Claim(Input):
    """Takes the right to act on an approval, or renews the holder's lease."""

    content_fingerprint: Fingerprint
    worker_id: WorkerId
    option_id: Name | None = None
    lease_seconds: LeaseSeconds = 60
    fingerprint: (
        Annotated[Fingerprint, Meta(description="Required once a reviewer has amended the subject.")] | None
    ) = None


class Release(Input):
    """Hands an approval back unspent."""

    worker_id: WorkerId


class ReportOutcome(Input):
    status: OutcomeStatus
    action_version: Version
    fingerprint: Fingerprint
    duration_ms: Count | None = None
    rollback: bool = False
    reason_code: ShortText | None = None
    note: Prose = ""
    worker_id: WorkerId | None = None


class WaitQuery(Input):
    wait_seconds: Annotated[int, Meta(ge=0, le=MAX_WAIT_SECONDS)] = 0
    content_fingerprint: Fingerprint | None = None
    questions_seen: QuestionsSeen | None = None


class GateQuery(Input):
    key: Name
    attempt: Annotated[Version, Meta(description="By default, the one that got furthest.")] | None = None
    wait_seconds: Annotated[int, Meta(ge=0, le=MAX_WAIT_SECONDS)] = 0
    source: Annotated[Name, Meta(description="For a person: a Source's name or id.")] | None = None
    environment: Annotated[Environment, Meta(description="For a person.")] = "live"
    questions_seen: QuestionsSeen | None = None

    def __post_init__(self) -> None:
        require_clean_key("key", self.key)


class AskedQuery(Input):
    idempotency_key: Name


class PageQuery(Input, kw_only=True):
    limit: PageSize = 50
    cursor: OptionalName | None = None


class ActionQuery(PageQuery):
    status: Status | None = None
    priority: Priority | None = None
    execution: ExecutionState | None = None
    dedupe_key: Name | None = None
    search: Annotated[ShortText, Meta(description="Part of a title or dedupe key, in any case.")] = ""


class InboxQuery(ActionQuery):
    environment: Environment = "live"
    source_id: Name | None = None


def _in_utc(deadline: datetime) -> datetime:
    try:
        return deadline.astimezone(UTC)
    except OverflowError:
        raise ValueError("`expires_at` is out of range") from None


def _at_most_one(request: Input, first: str, second: str) -> None:
    if getattr(request, first) and getattr(request, second):
        raise ValueError(f"give `{first}` or `{second}`, not both")
