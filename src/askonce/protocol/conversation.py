"""What is said about an Action, and its controls. None of it is content, or in a fingerprint."""

from datetime import datetime
from typing import Annotated, Literal

from msgspec import Meta, Struct

from askonce.protocol.fields import (
    ActorType,
    Fingerprint,
    Input,
    Name,
    OptionalName,
    Timestamp,
    Url,
    require_unique,
    require_web_url,
)

MAX_CONTROLS = 10
MAX_SNOOZE_SECONDS = 30 * 24 * 3600

Text = Annotated[str, Meta(min_length=1, max_length=10_000, pattern=r"\S")]
#: For what the Action itself carries, which must stay small.
BriefText = Annotated[str, Meta(min_length=1, max_length=2000, pattern=r"\S")]
Word = Annotated[str, Meta(min_length=1, max_length=80, pattern=r"\S")]
#: `poll` lets reviewers ask the Source, and `callback` also sends each question as a webhook.
ContextRequestMode = Literal["poll", "callback", "unsupported"]
UnavailableCode = Literal["not_available", "cannot_access", "not_applicable", "sensitive", "unknown"]
#: A `question` is a reviewer's, and a `reply` or a `refusal` is the Source's answer to one.
MessageKind = Literal["comment", "question", "reply", "refusal"]
ControlStatus = Literal["requested", "delivered", "running", "succeeded", "failed", "expired", "cancelled"]
ControlResultStatus = Literal["running", "succeeded", "failed"]


class Control(Input, omit_defaults=False):
    """A button beside the answer. It calls the Source back or opens a link, and decides nothing."""

    key: Annotated[str, Meta(max_length=80, pattern=r"^\w[\w.:-]*$")]
    label: Word
    kind: Literal["callback", "link"] = "callback"
    url: Url | None = None
    destructive: bool = False
    expires_at: Timestamp | None = None


Controls = Annotated[list[Control], Meta(max_length=MAX_CONTROLS)]


def check_controls(controls: list[Control]) -> None:
    require_unique("the control", [control.key for control in controls])
    for control in controls:
        if (control.kind == "link") != bool(control.url):
            raise ValueError(f"the control {control.key!r}: give `url` with the kind link, and with no other")
        require_web_url("url", control.url)


class AddComment(Input):
    text: Text


class RequestContext(Input):
    question: BriefText
    requested_fields: Annotated[list[Word], Meta(max_length=20)] = []


class SendReply(Input):
    text: Text
    context_request_id: (
        Annotated[Name, Meta(description="By default, the oldest that is pending.")] | None
    ) = None


class DeclineContext(Input):
    reason: BriefText
    reason_code: UnavailableCode = "not_available"
    context_request_id: (
        Annotated[Name, Meta(description="By default, the oldest that is pending.")] | None
    ) = None


class Snooze(Input):
    seconds: Annotated[int, Meta(ge=1, le=MAX_SNOOZE_SECONDS)]


class PressControl(Input):
    """What the person saw. The press is refused if any of it that is given is no longer so."""

    content_fingerprint: Fingerprint
    label: Word | None = None
    latest_request_id: (
        Annotated[OptionalName, Meta(description="This control's latest press, or empty if it had none.")]
        | None
    ) = None


class ReportControlResult(Input):
    status: ControlResultStatus
    message: Annotated[str, Meta(max_length=2000)] | None = None
    reason_code: OptionalName | None = None


class ContextRequest(Struct, frozen=True, kw_only=True):
    """A reviewer's question to the Source."""

    id: str
    action_id: str
    #: Counts from 1 within its Action.
    number: int
    question: str
    requested_fields: list[str] = []
    requested_by_user_id: str | None
    requested_by_name: str | None
    requested_at: datetime
    status: Literal["pending", "provided", "unavailable"] = "pending"
    #: Why the Source could not answer.
    reason: str | None = None
    reason_code: UnavailableCode | None = None
    responded_at: datetime | None = None


class ControlRequest(Struct, frozen=True, kw_only=True):
    """One press of a control."""

    id: str
    action_id: str
    action_version: int
    action_fingerprint: str
    control_key: str
    control_label: str
    control_kind: Literal["callback"] = "callback"
    requested_by_user_id: str | None
    requested_by_name: str | None
    requested_at: datetime
    status: ControlStatus = "requested"
    result_message: str | None = None
    result_reason_code: str | None = None
    completed_at: datetime | None = None


class Message(Struct, kw_only=True):
    """`id` is that of its event."""

    id: str
    kind: MessageKind
    author_type: ActorType
    author_name: str | None
    text: str
    #: The question that it is, or that it answers.
    context_request_id: str | None = None
    #: The version of the Action when it was written.
    action_version: int
    created_at: datetime
