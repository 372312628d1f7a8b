"""The bodies and responses of the admin API."""

from datetime import date, datetime
from typing import Annotated, Literal

from msgspec import UNSET, Meta, Struct, UnsetType, field

from askonce.protocol.content import Content
from askonce.protocol.fields import Environment, Input, JsonObject, Name
from askonce.protocol.responses import Actor, Reviewer
from askonce.protocol.sources import FirstPolicy, PolicyChange, SourcePolicy

DAY_SECONDS = 24 * 3600
MAX_OVERLAP_SECONDS = 90 * DAY_SECONDS

Moment = Annotated[str, Meta(max_length=64, description="An ISO 8601 date or time; UTC unless it says.")]


Lifetime = Annotated[int, Meta(ge=1, le=3650 * DAY_SECONDS, description="Seconds until it expires.")]


class AddSource(Input):
    name: Name
    policy: FirstPolicy = field(default_factory=FirstPolicy)
    keys_expire_in: Lifetime | None = None


class NewSource(Struct):
    """The only time that these secrets are shown."""

    id: str
    live_key: str
    test_key: str
    webhook_secret: str


class UpdateSource(Input):
    """What is left out stays as it is."""

    name: Name | UnsetType = UNSET
    policy: PolicyChange = field(default_factory=PolicyChange)


class Credential(Struct, kw_only=True):
    """A Source's key or a person's token, without its secret."""

    id: str
    kind: Literal["live", "test", "token"]
    label: str
    last_four: str
    created_at: datetime
    expires_at: datetime | None
    #: Up to a minute behind.
    last_used_at: datetime | None = None
    state: Literal["current", "expiring", "replaced"] = "current"


class WebhookSecret(Struct, kw_only=True):
    id: str
    created_at: datetime
    expires_at: datetime | None


class Usage(Struct, frozen=True):
    """What counts towards a Source's caps, in one environment."""

    open_actions: int = 0
    stored_bytes: int = 0


class SourceDetails(Struct, kw_only=True):
    id: str
    name: str
    policy: SourcePolicy
    reviewers: list[Reviewer]
    #: How many active people the policy lets decide.
    eligible_reviewer_count: int
    keys: list[Credential]
    webhook_secrets: list[WebhookSecret]
    usage: dict[Environment, Usage] = {}


class Rotate(Input, kw_only=True):
    overlap_seconds: Annotated[
        int, Meta(ge=0, le=MAX_OVERLAP_SECONDS, description="How long the old secret goes on working.")
    ] = DAY_SECONDS


class RotateKey(Rotate):
    """Without `expires_in`, the new key is made for as long as the old one was; with null, for good."""

    environment: Environment
    expires_in: Lifetime | UnsetType | None = UNSET


class NewSecret(Struct):
    """The only time that this secret is shown."""

    id: str
    secret: str


class ActivityQuery(Input):
    days: Annotated[int, Meta(ge=1, le=90)] = 30
    environment: Environment = "live"


class Day(Struct, kw_only=True):
    """The questions that were first asked on one day (UTC), and what has become of them."""

    date: date
    questions: int
    merges: int
    decided: int
    median_seconds_to_decide: float | None


class Activity(Struct):
    days: list[Day]
    median_seconds_to_decide: float | None


class AuditQuery(Input):
    format: Literal["jsonl", "csv"] = "jsonl"
    since: Moment | None = None
    until: Moment | None = None
    source_id: Name | None = None
    environment: Environment = "live"


class AuditEntry(Struct, kw_only=True, omit_defaults=True):
    """A step in an Action's history with the content as it then stood, or an admin's change."""

    id: str
    at: datetime
    type: str
    actor: Actor
    data: JsonObject
    source_id: str | None = None
    source_name: str | None = None
    environment: Environment | None = None
    action_id: str | None = None
    action_version: int | None = None
    content_fingerprint: str | None = None
    content: Content | None = None
    receipt: str | None = None


class OwnedCredential(Struct):
    owner_id: str
    owner_name: str
    id: str
    kind: Literal["live", "test", "token", "invite", "passkey"]
    label: str
    last_four: str
    expires_at: datetime | None = None

    @property
    def warning(self) -> str:
        when = f"{self.expires_at:%Y-%m-%d %H:%M} UTC"
        return f"The {self.name} of {self.owner_name} that ends in {self.last_four} expires at {when}."

    @property
    def name(self) -> str:
        return {"token": "token", "passkey": "passkey", "invite": "invite or reset link"}.get(
            self.kind, f"{self.kind} key"
        )


class HeartbeatUrl(Struct):
    watch_id: str
    watch_name: str
    source_name: str
    #: How its token begins.
    prefix: str


class Restored(Struct, kw_only=True):
    """What to check after a restore, which forgets every revocation that came after its backup."""

    #: Whether webhooks and notifications wait for an admin to resume.
    is_held: bool
    deliveries_waiting: int
    #: The keys, tokens and links that work.
    credentials: list[OwnedCredential]
    heartbeat_urls: list[HeartbeatUrl]
    #: The people who are active.
    people: list[Reviewer]
