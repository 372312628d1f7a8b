"""The steps of a gate that talk to the server: ask, wait and claim before the work, and report after it."""

import json
import math
import secrets
from dataclasses import dataclass, field, replace
from hashlib import sha256
from typing import Any, Unpack
from uuid import UUID

from askonce.client import operations
from askonce.client.endpoint import Data, Endpoint, plain
from askonce.client.errors import (
    AlreadyClaimed,
    ApiError,
    AttemptRefused,
    ConfigurationError,
    IdempotencyKeyReused,
    NotFound,
    RunningElsewhere,
    api_error,
    invalid,
)
from askonce.client.fields import GateFields, Json, as_question
from askonce.client.flow import Flow
from askonce.client.verdicts import require_attempt_over, require_unspent, require_yes
from askonce.protocol.errors import Code
from askonce.protocol.fields import MAX_KEY_TTL_SECONDS, OutcomeStatus
from askonce.protocol.responses import Action, Execution, Outcome

_DEFAULT_EXPIRY_SECONDS = 7 * 24 * 3600
_MAX_LEASE_SECONDS = 24 * 3600
# The fields that come back exactly as they were sent, so that a difference can be named.
_ECHOED = ("title", "description", "subject", "context", "priority", "dedupe_key", "metadata", "open_url")


@dataclass
class Approval:
    """The right to do the work, which this worker alone holds."""

    action: Action
    #: For the idempotency key of the API that does the work: a UUID, the same for every attempt of the gate.
    downstream_key: str
    option_id: str | None
    lease_seconds: int
    worker_id: str = field(default_factory=lambda: secrets.token_urlsafe(24), repr=False)
    #: Set in the block, these are recorded with the outcome.
    note: str = ""
    reason_code: str | None = None
    rollback: bool = False
    #: After the block: what the server recorded. None if the work was interrupted or the report failed.
    outcome: Outcome | None = None

    @property
    def subject(self) -> dict[str, Any]:
        """What the reviewer saw and approved."""
        return self.action.subject or {}

    @property
    def answer(self) -> Any:
        """The option's id, the value, or a form's values."""
        return answer_of(self.action)


def answer_of(action: Action) -> Any:
    response = action.response
    return response and (response.values if response.type == "form" else response.value)


def obtain(api: Endpoint, title: str, key: str, **fields: Unpack[GateFields]) -> Flow[Approval]:
    """Ends with this worker holding the execution, or raises."""
    attempt, lease_seconds = fields.pop("attempt", 1), fields.pop("lease_seconds", 60)
    timeout, on_wait = fields.pop("timeout", None), fields.pop("on_wait", None)
    option_id = fields.pop("option_id", None)
    if not fields.pop("allow_test", False) and api.key.startswith("ask_test_"):
        raise ConfigurationError(
            "This is a test key, which can approve its own questions. Use the live key, or say that a test "
            "key is meant: allow_test=True, or --allow-test."
        )
    if not (isinstance(key, str) and key.strip()):
        raise invalid("key: name the piece of work, such as 'deploy-42'.")
    if not (isinstance(lease_seconds, int) and 1 <= lease_seconds <= _MAX_LEASE_SECONDS):
        raise invalid(f"lease_seconds: give a whole number from 1 to {_MAX_LEASE_SECONDS}.")
    key = key.strip()  # A stray newline from a file must not make a second piece of work.
    body = {"title": title, **as_question(fields), "gate": {"key": key, "attempt": attempt}}
    if body.get("expires_at") is None and body.get("expires_in") is None:
        body["expires_in"] = _DEFAULT_EXPIRY_SECONDS
    operations.require_option(body, option_id)

    if attempt > 1:
        yield from _check_attempt_before(api, key, attempt, option_id)
    asked = yield from _ask(api, body, key, attempt)
    action = yield from operations.wait(api, asked, timeout=timeout, on_wait=on_wait)
    require_yes(action, option_id)
    require_unspent(action)

    downstream_key = UUID(_digest(action.source_id, action.environment, key)[:32], version=4)
    approval = Approval(action, str(downstream_key), option_id, lease_seconds)
    try:
        action.execution = yield from hold(_persistent(api), approval)
    except AlreadyClaimed:
        action = yield from operations.get(api, action)
        require_unspent(action)
        raise RunningElsewhere(f"Another worker is running {action.id}.", action) from None
    return approval


def hold(api: Endpoint, approval: Approval) -> Flow[Execution]:
    """Takes the execution, or renews its lease."""
    return operations.claim(
        api,
        approval.action,
        worker_id=approval.worker_id,
        option_id=approval.option_id,
        lease_seconds=approval.lease_seconds,
    )


def report(api: Endpoint, approval: Approval, error: BaseException | None, seconds: float) -> Flow[None]:
    """Never raises: the work's own result matters more, and an unreported outcome goes to people."""
    if error is not None and not isinstance(error, Exception):
        return  # Interrupted, so nobody here knows how far it got.
    status: OutcomeStatus = "success" if error is None else "failed"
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
    except ApiError as problem:
        operations.logger.warning(
            "The outcome (%s) was not recorded. %s See %s", status, problem, approval.action.review_url
        )


def _ask(api: Endpoint, body: Json, key: str, attempt: int) -> Flow[Action]:
    try:
        return (yield from operations.submit(api, body, _create_key(key, attempt), MAX_KEY_TTL_SECONDS))
    except IdempotencyKeyReused:
        first = yield from _asked(api, key, attempt)
    before = plain(first) | {"priority": None if first.priority == "normal" else first.priority}
    now = {**body, "priority": None if body.get("priority") == "normal" else body.get("priority")}
    differing = [name for name in _ECHOED if (before[name] or None) != (now.get(name) or None)]
    raise api_error(
        Code.IDEMPOTENCY_KEY_REUSED,
        f"The key {key!r} already asked {first.title!r} ({first.id}), and this request differs in its "
        f"{' and '.join(differing) or 'options, reviewers, deadline or callback'}. "
        "Repeat that request exactly, or give other work another key.",
        {"action_id": first.id, "fields": differing},
    )


def _check_attempt_before(api: Endpoint, key: str, attempt: int, option_id: str | None) -> Flow[None]:
    try:
        asked = yield from _asked(api, key, attempt - 1)
    except NotFound:
        raise AttemptRefused(f"The key {key!r} has no attempt {attempt - 1}; attempts go in order.") from None
    require_attempt_over(asked, (yield from operations.get(api, asked)), option_id)


def _asked(api: Endpoint, key: str, attempt: int) -> Flow[Action]:
    query = {"idempotency_key": _create_key(key, attempt)}
    return (yield from api.call("GET", "/v1/source/asked", Data[Action], query=query)).data


def _create_key(key: str, attempt: int) -> str:
    """Hashed, so that any text fits in a header. Changing this would ask every gate's question again."""
    return f"gate-{_digest(key)}-{attempt}"


def _digest(*parts: str) -> str:
    return sha256(json.dumps(parts).encode()).hexdigest()


def _persistent(api: Endpoint) -> Endpoint:
    """Giving up on a claim or a report leaves a mystery for people, so these use all the time allowed."""
    return replace(api, retry=replace(api.retry, attempts=math.inf))


def _storable(text: object, limit: int) -> str:
    """An awkward note must not cost the outcome."""
    return str(text).replace("\x00", "").encode(errors="replace").decode()[:limit]
