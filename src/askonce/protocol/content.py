"""The content of an Action: everything that a decision is about, and nothing else."""

from typing import Annotated, Literal

from msgspec import Meta, Struct

from askonce.protocol.context import ContextBlocks, DecisionContext
from askonce.protocol.fields import (
    MAX_REVIEWERS,
    Input,
    JsonObject,
    Name,
    Priority,
    Prose,
    Version,
    Visibility,
)
from askonce.protocol.interactions import Interaction, Response


class ReturnExpired(Input, tag_field="type", tag="return_expired"):
    """At the deadline the Action expires, with no answer."""


class ResolveOnExpiry(Input, tag_field="type", tag="resolve"):
    """At the deadline the system gives this answer."""

    response: Response
    reason: Prose | None = None


OnExpire = ReturnExpired | ResolveOnExpiry


class ApprovalPolicy(Input):
    mode: Literal["any", "all", "quorum"]
    schema_version: Literal[1] = 1
    required_approvals: Annotated[int, Meta(ge=1, le=MAX_REVIEWERS)] | None = None
    approval_option_id: Name | None = None
    rejection_option_id: Name | None = None
    allow_source_override: bool = False

    def __post_init__(self) -> None:
        if (self.mode == "quorum") != (self.required_approvals is not None):
            raise ValueError("give `required_approvals` with the mode quorum, and with no other")


class Gate(Input):
    """Names the piece of work that an approval is for, so that two pieces never share an execution."""

    key: Name
    attempt: Version = 1


class Content(Struct, frozen=True, forbid_unknown_fields=True, omit_defaults=True):
    """What `content_fingerprint` hashes. `options` appear here as a `single_choice` interaction."""

    title: str
    description: str = ""
    priority: Priority = "normal"
    interaction: Interaction | None = None
    subject: JsonObject | None = None
    context: ContextBlocks = []
    decision_class: str | None = None
    decision_context: DecisionContext | None = None
    open_url: str | None = None
    on_expire: ResolveOnExpiry | None = None
    visibility: Visibility = "workspace"
    assignee_user_id: str | None = None
    approval_policy: ApprovalPolicy | None = None
    requested_by: list[str] = []
    gate: Gate | None = None
    #: Sorted. It is empty in what 0.1.0 stored, which kept the reviewers out of the fingerprint.
    reviewer_user_ids: list[str] = []
    approval_option_id: str | None = None
    valid_for: int | None = None
    editable: list[str] = []
    require_passkey: bool = False
