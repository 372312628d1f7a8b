"""What a caller can do, each written once as a flow. `Client` and `AsyncClient` drive them."""

import logging
import math
import re
import time
from collections.abc import Callable
from typing import Any, Unpack

from askonce.client.endpoint import Data, Endpoint, given
from askonce.client.errors import (
    IdempotencyKeyReused,
    StillOpen,
    Unavailable,
    Unreadable,
    api_error,
    invalid,
    is_passing,
)
from askonce.client.fields import (
    ActionFields,
    AskFields,
    Duration,
    Json,
    UpdateFields,
    as_question,
    seconds,
    spell_out,
)
from askonce.client.flow import Flow
from askonce.client.retry import Retry
from askonce.client.verdicts import not_understood, require_same_content, require_yes
from askonce.protocol.approval import APPROVE
from askonce.protocol.errors import Code
from askonce.protocol.fields import Environment, ExecutionState, OutcomeStatus, Priority, Status
from askonce.protocol.receipts import KEY_SET_PATH, KeySet
from askonce.protocol.responses import Action, Event, Execution, Health, Identity, Outcome, Page

logger = logging.getLogger("askonce.client")

# Under the 30 seconds after which many load balancers drop a silent connection.
_POLL_SECONDS = 25
_ONE_TRY = Retry(attempts=1)


class CreatedAction(Action, kw_only=True):
    """On a replay this is the Action as it was first returned, not as it is now."""

    idempotent_replay: bool = False


def create(
    api: Endpoint,
    title: str,
    *,
    idempotency_key: str | None = None,
    key_ttl: Duration | None = None,
    **fields: Unpack[ActionFields],
) -> Flow[CreatedAction]:
    """Open an Action, or update the open one that has its `dedupe_key`."""
    return submit(api, {"title": title, **spell_out(fields)}, idempotency_key, key_ttl)


def submit(
    api: Endpoint, body: Json, idempotency_key: str | None, key_ttl: Duration | None
) -> Flow[CreatedAction]:
    ttl = None if key_ttl is None else round(seconds(key_ttl))
    created = yield from api.call(
        "POST", "/v1/actions", Data[CreatedAction], body=body, idempotency_key=idempotency_key, key_ttl=ttl
    )
    return created.data


def get(api: Endpoint, action: Action | str) -> Flow[Action]:
    """The Action as it is now."""
    return (yield from api.call("GET", _read_path(api, action), Data[Action])).data


def list_actions(
    api: Endpoint,
    *,
    status: Status | None = None,
    priority: Priority | None = None,
    execution: ExecutionState | None = None,
    dedupe_key: str | None = None,
    search: str | None = None,
    environment: Environment | None = None,
    limit: int | None = None,
    cursor: str | None = None,
) -> Flow[Page[Action]]:
    """A page of the Source's Actions, or of a person's inbox (which alone has an `environment` to choose)."""
    query = {
        "status": status,
        "priority": priority,
        "execution": execution,
        "dedupe_key": dedupe_key,
        "search": search,
        "environment": environment,
        "limit": limit,
        "cursor": cursor,
    }
    return api.call(
        "GET", "/v1/me/actions" if api.is_person else "/v1/source/actions", Page[Action], query=query
    )


def events(api: Endpoint, action: Action | str) -> Flow[list[Event]]:
    """The Action's whole history."""
    history: list[Event] = []
    query: dict[str, Any] = {"limit": 100}
    while True:
        page = yield from api.call("GET", _read_path(api, action) + "/events", Page[Event], query=query)
        history += page.data
        if not page.next_cursor:
            return history
        query["cursor"] = page.next_cursor


def update(
    api: Endpoint,
    action: Action | str,
    *,
    content_fingerprint: str | None = None,
    idempotency_key: str | None = None,
    **fields: Unpack[UpdateFields],
) -> Flow[Action]:
    """Replace the given fields; None clears one. Given an Action, only if its content is still the same."""
    body = spell_out(fields) | given({"content_fingerprint": _pin(action, content_fingerprint)})
    return _write(api, "PATCH", _path(action), body, idempotency_key)


def cancel(
    api: Endpoint,
    action: Action | str,
    *,
    reason: str = "",
    content_fingerprint: str | None = None,
    idempotency_key: str | None = None,
) -> Flow[Action]:
    """Withdraw the question. Given an Action, only if its content is still the same."""
    body = given({"reason": reason, "content_fingerprint": _pin(action, content_fingerprint)})
    return _write(api, "POST", _path(action) + "/cancel", body, idempotency_key)


def resolve(
    api: Endpoint,
    action: Action | str,
    *,
    reason: str = "",
    content_fingerprint: str | None = None,
    idempotency_key: str | None = None,
) -> Flow[Action]:
    """Close the Action with no answer, as when an alert clears. It approves nothing."""
    body = given({"reason": reason, "content_fingerprint": _pin(action, content_fingerprint)})
    return _write(api, "POST", _path(action) + "/resolve", body, idempotency_key)


def decide(
    api: Endpoint,
    action: Action,
    answer: object = None,
    *,
    reason: str = "",
    idempotency_key: str | None = None,
) -> Flow[Action]:
    """Answer exactly this content with an option's id, a value or a form's dict. Not for a live key."""
    body: dict[str, object] = {
        "action_version": action.action_version,
        "fingerprint": action.fingerprint,
        "allow_repeats": True,
        "reason": reason,
    }
    if question := action.interaction:
        body["response"] = {"type": question.type, "values" if question.type == "form" else "value": answer}
    elif answer is not None:
        raise invalid(f"{action.id} is a notice, which takes no answer.")
    return _write(api, "POST", _path(action) + "/decision", body, idempotency_key)


def wait(
    api: Endpoint,
    action: Action | str,
    *,
    timeout: Duration | None = None,
    content_fingerprint: str | None = None,
    on_wait: Callable[[Action], object] | None = None,
) -> Flow[Action]:
    """The Action once it is closed, however it closed. Raises `Superseded`, or `StillOpen` at the timeout.

    A status that this version does not know ends the wait too.

    The wait is pinned to the content of the Action given; for a bare id, to the content first seen.
    """
    give_up_at = time.monotonic() + (math.inf if timeout is None else seconds(timeout))
    pin = _pin(action, content_fingerprint)
    path = _path(action, "/v1/source/actions")
    hold = bool(pin) and not on_wait  # Otherwise the first look is a quick one.
    while True:
        current = yield from _poll(api, path, pin, give_up_at, hold=hold)
        pin = pin or current.content_fingerprint
        require_same_content(current, pin)
        if current.status != "open":
            return current
        if on_wait:
            on_wait(current)
        if time.monotonic() >= give_up_at:
            raise StillOpen(f"No answer yet. It stays open at {current.review_url}", current)
        hold = True


def _poll(api: Endpoint, path: str, pin: str | None, give_up_at: float, *, hold: bool) -> Flow[Action]:
    """One answer from the server, however long it is away. With `hold`, it answers when there is news.

    An answer that cannot be read is another matter. A success ends the wait at once. Any other is borne for
    `retry.max_seconds`, since some gateways say 404 while the server behind them restarts.
    """
    failures, last_away = 0, time.monotonic()
    while True:
        started = time.monotonic()
        held = math.ceil(max(0, min(_POLL_SECONDS, give_up_at - started))) if hold else 0
        query = {"wait_seconds": held, "content_fingerprint": pin}
        # A caller with no time to wait still gets the usual retries for its one look.
        retry = _ONE_TRY if failures or started < give_up_at else api.retry
        try:
            action = (yield from api.call("GET", path, Data[Action], query=query, retry=retry)).data
        except Unavailable as error:
            if _is_away(error):
                last_away = time.monotonic()
            elif error.details["status"] < 300 or time.monotonic() >= last_away + api.retry.max_seconds:
                raise
            if time.monotonic() >= give_up_at:
                raise
            if not failures:
                logger.warning("%s Still waiting.", error)
            yield max(0, min(api.retry.pause(failures), give_up_at - time.monotonic()))
            failures += 1
            continue
        no_news = action.status == "open" and action.content_fingerprint == pin
        if held and no_news and time.monotonic() - started < 0.5:
            yield api.retry.first_pause  # A server that is shutting down holds nothing.
        return action


def _is_away(error: Unavailable) -> bool:
    return not isinstance(error, Unreadable) or is_passing(error.details["status"])


def ask(
    api: Endpoint,
    title: str,
    *,
    idempotency_key: str | None = None,
    key_ttl: Duration | None = None,
    **fields: Unpack[AskFields],
) -> Flow[Action]:
    """Ask, and wait for a person. Returns the answered Action; a no, or no answer, raises `DoNotRun`."""
    timeout, on_wait = fields.pop("timeout", None), fields.pop("on_wait", None)
    option_id = fields.pop("option_id", None)
    body = {"title": title, **as_question(fields)}
    if option_id:
        require_option(body, option_id)
    asked = yield from submit(api, body, idempotency_key, key_ttl)
    answered = yield from wait(api, asked, timeout=timeout, on_wait=on_wait)
    require_yes(answered, option_id)
    return answered


def require_option(body: Json, option_id: str | None) -> None:
    """Nobody is asked to choose among options of which none would clear the work."""
    try:
        question = body.get("interaction") or {"type": "single_choice", "options": body["options"]}
        wanted = option_id or (body.get("approval_policy") or {}).get("approval_option_id") or APPROVE
        if question["type"] != "single_choice" or any(item["id"] == wanted for item in question["options"]):
            return
    except (LookupError, TypeError, AttributeError):
        return  # The server says what is malformed.
    raise invalid(f"option_id: no option has the id {wanted!r}; name the option that clears the work.")


def claim(
    api: Endpoint, action: Action, *, worker_id: str, option_id: str | None = None, lease_seconds: int = 60
) -> Flow[Execution]:
    """Take the right to act on an approval, or renew the lease. A gate does both for you."""
    body = {
        "content_fingerprint": action.content_fingerprint,
        "worker_id": worker_id,
        "option_id": option_id,
        "lease_seconds": lease_seconds,
    }
    held = (yield from api.call("POST", _path(action) + "/execution", Data[Execution], body=given(body))).data
    if held.state != "running":
        raise not_understood(action, "execution", held.state)
    return held


def report_outcome(
    api: Endpoint,
    action: Action,
    status: OutcomeStatus,
    *,
    note: str = "",
    reason_code: str | None = None,
    duration_ms: int | None = None,
    rollback: bool = False,
    worker_id: str | None = None,
) -> Flow[Outcome]:
    """Record what came of a resolved Action. The first outcome is final."""
    body = {
        "status": status,
        "action_version": action.action_version,
        "fingerprint": action.fingerprint,
        "note": note,
        "reason_code": reason_code,
        "duration_ms": duration_ms,
        "rollback": rollback,
        "worker_id": worker_id,
    }
    try:
        recorded = yield from api.call(
            "POST",
            _path(action) + "/outcome",
            Data[Outcome],
            body=given(body),
            idempotency_key=f"outcome-{action.id}",
        )
    except IdempotencyKeyReused:
        raise api_error(Code.OUTCOME_CONFLICT, f"{action.id} already has a different outcome.") from None
    return recorded.data


def whoami(api: Endpoint) -> Flow[Identity]:
    """Whom the key belongs to."""
    return (yield from api.call("GET", "/v1/whoami", Data[Identity])).data


def health(api: Endpoint) -> Flow[Health]:
    """The server's state and version."""
    return api.call("GET", "/health", Health)


def receipt_keys(api: Endpoint) -> Flow[KeySet]:
    """The public keys for `verify_receipt`."""
    return api.call("GET", KEY_SET_PATH, KeySet)


def _write(api: Endpoint, method: str, path: str, body: object, idempotency_key: str | None) -> Flow[Action]:
    return (yield from api.call(method, path, Data[Action], body=body, idempotency_key=idempotency_key)).data


def _pin(action: Action | str, content_fingerprint: str | None) -> str | None:
    if content_fingerprint == "":  # An unset variable must not take the pin away.
        raise invalid("content_fingerprint: is empty; give the Action's, or leave it out.")
    return content_fingerprint or (action.content_fingerprint if isinstance(action, Action) else None)


def _path(action: Action | str, under: str = "/v1/actions") -> str:
    action_id = action.id if isinstance(action, Action) else action.strip()
    if not re.fullmatch(r"[\w-]{1,64}", action_id, re.ASCII):
        raise invalid(f"{action_id[:80]!r} is not an Action's id, which looks like act_….")
    return f"{under}/{action_id}"


def _read_path(api: Endpoint, action: Action | str) -> str:
    return _path(action) if api.is_person else _path(action, "/v1/source/actions")
