"""The keyword arguments that describe an Action. Nested values are dicts, or `askonce.protocol` structs."""

from collections.abc import Awaitable, Callable, Mapping, Sequence
from datetime import datetime
from typing import Any, TypedDict

from askonce.client.endpoint import plain, require_key
from askonce.client.errors import invalid
from askonce.protocol.approval import APPROVE, REJECT
from askonce.protocol.content import ApprovalPolicy, OnExpire
from askonce.protocol.context import ContextBlock, DecisionContext
from askonce.protocol.conversation import ContextRequest, ContextRequestMode, Control
from askonce.protocol.durations import Duration, in_seconds
from askonce.protocol.fields import Priority, Visibility
from askonce.protocol.interactions import Interaction, Option
from askonce.protocol.responses import Action

Json = Mapping[str, Any]
OnQuestion = Callable[[ContextRequest], str | Awaitable[str | None] | None]

_STYLES = {APPROVE: "primary", REJECT: "destructive"}


class _Changeable(TypedDict, total=False):
    description: str | None
    priority: Priority
    subject: Json | None
    context: Sequence[ContextBlock | Json] | None
    decision_class: str | None
    decision_context: DecisionContext | Json | None
    open_url: str | None
    metadata: Json | None
    expires_at: datetime | None
    expires_in: Duration | None
    on_expire: OnExpire | Json | None
    controls: Sequence[Control | Json] | None


class UpdateFields(_Changeable, total=False):
    title: str


class ActionFields(_Changeable, total=False):
    #: A string is an option's id, from which its label is made.
    options: Sequence[str | Option | Json]
    interaction: Interaction | Json | None
    dedupe_key: str | None
    callback_url: str | None
    context_request_mode: ContextRequestMode
    #: A Run's id, or your own id for it. Under the latter, it is started if need be.
    run_id: str | None
    visibility: Visibility
    assignee_email: str | None
    assignee_user_id: str | None
    reviewer_emails: Sequence[str]
    reviewer_user_ids: Sequence[str]
    approval_policy: ApprovalPolicy | Json | None
    requested_by: str | Sequence[str]
    #: The option that means yes, if it is not `approve`.
    option_id: str | None
    #: How long an approval may wait to be used.
    valid_for: Duration | None
    #: The fields of the subject that a reviewer may change before approving.
    editable: Sequence[str]
    #: Only an answer that is signed with a passkey counts.
    require_passkey: bool


class AskFields(ActionFields, total=False):
    #: How long to wait. By default, until the Action closes.
    timeout: Duration | None
    #: Called with the Action whenever it is found still open: the place to show `review_url`.
    on_wait: Callable[[Action], object] | None
    #: Called once with each question that a reviewer asks. Text that it returns is sent as the reply.
    on_question: OnQuestion | None


class GateFields(AskFields, total=False):
    attempt: int
    #: Of the gates that share a `dedupe_key`, the one with the higher number is the later.
    sequence: int | None
    #: Called just before the approval is spent. If it raises, the approval is not spent.
    before_claim: Callable[[Action], object] | None
    #: Exceptions that mean "paused, and safe to start again". They hand the approval back.
    release_on: type[BaseException] | tuple[type[BaseException], ...]
    allow_test: bool
    lease_seconds: int


def spell_out(fields: Mapping[str, Any]) -> dict[str, Any]:
    """A request body, with the SDK's shorthands expanded."""
    body = dict(fields)
    for name in ("expires_in", "valid_for"):
        if body.get(name) is not None:
            body[name] = round(in_seconds(body[name]))
    if option_id := body.pop("option_id", None):
        body["approval_option_id"] = option_id
    if body.get("dedupe_key") is not None:
        require_key("dedupe_key", body["dedupe_key"])
    if isinstance(body.get("options"), str):
        raise invalid("options: give a list of options, not one string.")
    if body.get("options"):
        body["options"] = [option(item) if isinstance(item, str) else item for item in body["options"]]
    spelled: dict[str, Any] = plain(body)
    return spelled


def option(option_id: str, label: str = "") -> dict[str, str]:
    label = label or (option_id[:1].upper() + option_id[1:]).replace("_", " ")
    return {"id": option_id, "label": label, "style": _STYLES.get(option_id, "default")}


def as_question(fields: Mapping[str, Any]) -> dict[str, Any]:
    """A body that can be answered: approve or reject, unless the caller asks something else."""
    if fields.get("options") or fields.get("interaction"):
        return spell_out(fields)
    return spell_out({**fields, "options": [APPROVE, REJECT]})
