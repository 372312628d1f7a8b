"""The steps of a gate: request, wait and take before the work, and report after it.

The server knows how each gate stands, so these only read its `state`. Only `obtain` spends anything.
"""

import math
import secrets
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, Unpack

from httpx2 import ConnectError, ConnectTimeout

from askonce.client import operations
from askonce.client.conversation import Listener
from askonce.client.endpoint import Data, Endpoint, require_key
from askonce.client.errors import (
    AlreadyClaimed,
    ApiError,
    AttemptRefused,
    ConfigurationError,
    InvalidReceipt,
    LineBusy,
    NotApproved,
    NotProven,
    Rejected,
    Unavailable,
    invalid,
)
from askonce.client.fields import GateFields, as_question, spell_out
from askonce.client.flow import Flow
from askonce.client.patience import Patience, logger
from askonce.client.proof import signers_of_gate
from askonce.client.verdicts import do_not_run
from askonce.protocol.fields import Environment, OutcomeStatus
from askonce.protocol.requests import Worker
from askonce.protocol.responses import Action, Execution, GateStatus, Outcome

_MAX_LEASE_SECONDS = 24 * 3600
_NOT_SENT = (
    "attempt",
    "allow_test",
    "lease_seconds",
    "timeout",
    "on_wait",
    "on_question",
    "before_claim",
    "release_on",
)


class CutShort(BaseException):
    """Leaves a block whose work was cut short and has all ended. People need not wait out its lease."""


@dataclass
class Approval:
    """The right to do the work, which this worker alone holds."""

    action: Action
    #: For the idempotency key of the API that does the work: a UUID, the same for every attempt of the gate.
    downstream_key: str
    option_id: str | None
    lease_seconds: int
    worker_id: str = field(repr=False)
    #: With reviewers' keys: the email addresses of those whose signatures were checked.
    signed_by: Sequence[str] = ()
    #: Set in the block, these are recorded with the outcome.
    note: str = ""
    reason_code: str | None = None
    rollback: bool = False
    #: Set in the block, this records a failure although nothing was raised.
    has_failed: bool = False
    #: Set in the block, this records no outcome and hands the approval back, for a later run to claim.
    is_released: bool = False
    #: After the block: what the server recorded. None if the work was interrupted or the report failed.
    outcome: Outcome | None = None

    @property
    def subject(self) -> dict[str, Any]:
        """What the reviewer approved, with any changes that they made."""
        return self.action.subject or {}

    @property
    def answer(self) -> Any:
        """The option's id, the value, or a form's values."""
        return answer_of(self.action)


def answer_of(action: Action) -> Any:
    response = action.response
    return response and (response.values if response.type == "form" else response.value)


def request(api: Endpoint, title: str, *, key: str, **fields: Unpack[GateFields]) -> Flow[GateStatus]:
    """Ask what `gate` would, and return how it stands, with no waiting. Nothing is spent."""
    body = _body(api, title, key, fields)
    gate = yield from Patience(api, fields.get("timeout")).send(partial(_ask, body=body))
    _signed_by(api, body, gate)
    return gate


def status(
    api: Endpoint,
    key: str,
    *,
    attempt: int | None = None,
    source: str | None = None,
    environment: Environment | None = None,
) -> Flow[GateStatus]:
    """How a gate stands, by default in the attempt that got furthest. The last two are for a person."""
    return _look(api, 0, key=require_key("key", key), attempt=attempt, source=source, environment=environment)


def await_approval(api: Endpoint, title: str, key: str, **fields: Unpack[GateFields]) -> Flow[Action]:
    """Asks, waits and raises as `obtain` does, but spends nothing."""
    patience, body = Patience(api, fields.get("timeout")), _body(api, title, key, fields)
    asking = partial(_ask, body=body)
    gate, listener = (yield from patience.send(asking)), Listener(fields.get("on_question"))
    gate = yield from _wait(patience, gate, asking, fields.get("on_wait"), listener)
    _signed_by(api, body, gate)
    return _require_cleared(gate, fields.get("option_id"))


def obtain(api: Endpoint, title: str, key: str, **fields: Unpack[GateFields]) -> Flow[Approval]:
    """Ends with this worker holding the execution, or raises."""
    patience, body = Patience(api, fields.get("timeout")), _body(api, title, key, fields)
    asking = partial(_ask, body=body)
    option_id, lease_seconds = fields.get("option_id"), fields.get("lease_seconds", 60)
    if not (isinstance(lease_seconds, int) and 1 <= lease_seconds <= _MAX_LEASE_SECONDS):
        raise invalid(f"lease_seconds: give a whole number from 1 to {_MAX_LEASE_SECONDS}.")
    worker = Worker(secrets.token_urlsafe(24), lease_seconds)
    if option_id or fields.get("before_claim") or api.reviewer_keys:
        gate = yield from patience.send(asking)
    else:
        gate = yield from _ask_and_claim(api, patience, asking, worker)
        if gate.is_claimed and gate.state == "running" and gate.action:
            return Approval(gate.action, gate.downstream_key, option_id, lease_seconds, worker.worker_id)
    listener = Listener(fields.get("on_question"))
    while True:
        gate = yield from _wait(patience, gate, asking, fields.get("on_wait"), listener)
        signed_by, action = _signed_by(api, body, gate), _require_cleared(gate, option_id)
        approval = Approval(
            action, gate.downstream_key, option_id, lease_seconds, worker.worker_id, signed_by
        )
        try:
            return (yield from take(api, approval, patience, fields.get("before_claim")))
        except (AlreadyClaimed, LineBusy, NotApproved) as refusal:
            gate = yield from patience.poll(partial(_look, key=key, attempt=gate.attempt), hold=False)
            if not isinstance(refusal, LineBusy):
                _signed_by(api, body, gate)
                # If the gate is cleared even so, it is for another option than this caller's.
                raise Rejected(str(refusal), _require_cleared(gate, option_id)) from None


def _require_cleared(gate: GateStatus, option_id: str | None) -> Action:
    """The Action whose approval can be taken now."""
    if gate.action and _is_approved(gate, option_id) and not gate.waiting_behind:
        return gate.action
    raise do_not_run(gate.state, gate.message, gate.action)


def _is_approved(gate: GateStatus, option_id: str | None) -> bool:
    """What 0.1.0 stored does not say which option means yes."""
    if gate.state == "answered" and gate.action and option_id:
        return gate.action.resolution_option_id == option_id
    return gate.state == "approved"


def _signed_by(api: Endpoint, body: dict[str, Any], gate: GateStatus) -> list[str]:
    """With reviewers' keys, every state on which a caller goes ahead needs proof. That includes `done`."""
    if not (
        api.reviewer_keys and (gate.state == "done" or _is_approved(gate, body.get("approval_option_id")))
    ):
        return []
    try:
        return [one.key.email for one in signers_of_gate(api.reviewer_keys, body, api.environment, gate)]
    except InvalidReceipt as fault:
        message = (
            f"The server says that an earlier run did the work, but its approval is not proven. {fault}"
            if gate.state == "done"
            else f"The approval is not proven, so nothing ran. {fault} "
            "Mend the file of keys; or revoke the approval, and ask the next attempt."
        )
        raise NotProven(message, gate.action) from fault


def take(
    api: Endpoint, approval: Approval, patience: Patience, check: Callable[[Action], object] | None = None
) -> Flow[Approval]:
    """Spend the approval. A claim that has been sent is seen through, even past the time-out."""

    def claim(_impatient: Endpoint) -> Flow[Execution]:
        if check:
            check(approval.action)
        return hold(_persistent(api), approval)

    approval.action.execution = yield from patience.send(claim)
    approval.action.state = "running"
    return approval


def hold(api: Endpoint, approval: Approval) -> Flow[Execution]:
    """Takes the execution, or renews its lease. Its signatures were checked before the work had it."""
    return operations.claim(
        replace(api, reviewer_keys=None),
        approval.action,
        worker_id=approval.worker_id,
        option_id=approval.option_id,
        lease_seconds=approval.lease_seconds,
    )


def report(api: Endpoint, approval: Approval, error: BaseException | None, seconds: float) -> Flow[None]:
    """Never raises: the work's own result matters more, and an unreported outcome goes to people."""
    if isinstance(error, CutShort):
        hasty = replace(api, timeout=2, retry=replace(api.retry, attempts=1))  # It is about to be killed.
        with suppress(ApiError):
            yield from hold(hasty, replace(approval, lease_seconds=1))
    if error is not None and not isinstance(error, Exception):
        return  # Interrupted, so nobody here knows how far it got.
    status: OutcomeStatus = "success" if error is None and not approval.has_failed else "failed"
    # An exception's text may hold secrets, so only its class is sent.
    reason_code = approval.reason_code or (None if error is None else type(error).__name__)
    try:
        approval.action.outcome = approval.outcome = yield from operations.report_outcome(
            _persistent(api),
            approval.action,
            status,
            note=_storable(approval.note, 10_000),
            reason_code=reason_code and _storable(reason_code, 500),
            duration_ms=round(seconds * 1000),
            rollback=bool(approval.rollback),
            worker_id=approval.worker_id,
        )
        approval.action.state = "done" if status == "success" else "failed"
    except ApiError as problem:
        logger.warning(
            "The outcome (%s) was not recorded. %s See %s", status, problem, approval.action.review_url
        )


def release(api: Endpoint, approval: Approval) -> Flow[None]:
    """Never raises, like `report`."""
    try:
        approval.action = yield from operations.release(
            _persistent(api), approval.action, worker_id=approval.worker_id
        )
    except ApiError as problem:
        logger.warning("The approval was not handed back. %s See %s", problem, approval.action.review_url)


def _ask_and_claim(
    api: Endpoint, patience: Patience, asking: Callable[..., Flow[GateStatus]], worker: Worker
) -> Flow[GateStatus]:
    """One request, where there is an approval already. A claim that may have arrived is seen through."""
    claiming = partial(asking, claim=worker)
    if patience.is_timed:
        return (yield from patience.send(claiming if patience.left >= api.retry.max_seconds else asking))
    try:
        return (yield from claiming(replace(api, retry=replace(api.retry, attempts=1))))
    except Unavailable as error:
        if isinstance(error.__cause__, ConnectError | ConnectTimeout):
            return (
                yield from asking(replace(api, retry=replace(api.retry, attempts=api.retry.attempts - 1)))
            )
        yield min(api.retry.pause(0) + error.retry_after, api.retry.max_seconds)
        return (yield from claiming(_persistent(api)))


def _body(api: Endpoint, title: str, key: str, fields: GateFields) -> dict[str, Any]:
    """The request is fixed here, so it is the same each time that it is sent."""
    if not fields.get("allow_test") and api.environment == "test":
        raise ConfigurationError(
            "This is a test key, which can approve its own questions. Use the live key, or say that a test "
            "key is meant: allow_test=True, or --allow-test."
        )
    sent = {name: value for name, value in fields.items() if name not in _NOT_SENT}
    # What is to be compared with the signed content leaves the server no default to choose.
    body = as_question(sent) | {"require_passkey": True} if api.reviewer_keys else spell_out(sent)
    return body | {
        "title": title,
        "gate": {"key": require_key("key", key), "attempt": fields.get("attempt", 1)},
    }


def _ask(api: Endpoint, *, body: dict[str, Any], **more: object) -> Flow[GateStatus]:
    try:
        return (yield from api.call("POST", "/v1/gates", Data[GateStatus], body=body | more)).data
    except AttemptRefused as refusal:
        if (state := refusal.details.get("state")) not in ("running", "outcome_unknown"):
            raise
        earlier = yield from operations.get(api, refusal.details["action_id"])
        raise do_not_run(state, str(refusal), earlier) from None


def _wait(
    patience: Patience,
    gate: GateStatus,
    asking: Callable[[Endpoint], Flow[GateStatus]],
    on_wait: Callable[[Action], object] | None,
    listener: Listener,
) -> Flow[GateStatus]:
    """Until people have answered and the gate's turn has come, or the time is up."""
    behind = None
    while (asked := gate.action) and (gate.state == "pending" or gate.waiting_behind):
        if gate.state == "pending" and on_wait:
            on_wait(asked)
        yield from listener.hear(patience, asked)
        if not patience.left:
            if behind and gate.waiting_behind == behind:  # The warning has given the rest.
                gate.message = f"The time is up, and {behind} has not ended. A later run carries on."
            break
        if gate.waiting_behind not in (None, behind):
            logger.warning("%s", gate.message)
        behind, started = gate.waiting_behind, time.monotonic()
        look = partial(_look, key=gate.key, attempt=gate.attempt, questions_seen=listener.seen)
        gate = yield from patience.poll(look, hold=True)
        # Another waiter has left. If a third has asked again, only the server can say that it asked the same.
        if gate.state == "abandoned" or (gate.action and gate.action.id != asked.id):
            gate = yield from patience.poll(lambda api, _: asking(api), hold=False)
        elif gate.state == "pending" or gate.waiting_behind:
            yield from patience.pace(started)
    return gate


def _look(api: Endpoint, held: int, **query: Any) -> Flow[GateStatus]:
    found = yield from api.call("GET", "/v1/gates", Data[GateStatus], query=query | {"wait_seconds": held})
    return found.data


def _persistent(api: Endpoint) -> Endpoint:
    """Giving up on a claim or a report leaves a mystery for people, so these use all the time allowed."""
    return replace(api, retry=replace(api.retry, attempts=math.inf))


def _storable(text: object, limit: int) -> str:
    """An awkward note must not cost the outcome."""
    return str(text).replace("\x00", "").encode(errors="replace").decode()[:limit]
