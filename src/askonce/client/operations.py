"""What a caller can do, each written once as a flow. `Client` and `AsyncClient` drive them."""

import time
from collections.abc import Callable
from typing import Unpack
from uuid import uuid4

from askonce.client.addresses import all_pages, change, path_of, read_path
from askonce.client.conversation import Listener
from askonce.client.endpoint import Data, Endpoint, given
from askonce.client.errors import IdempotencyKeyReused, StillOpen, Superseded, api_error, invalid
from askonce.client.fields import (
    ActionFields,
    AskFields,
    Json,
    OnQuestion,
    UpdateFields,
    as_question,
    spell_out,
)
from askonce.client.flow import Flow
from askonce.client.patience import Patience
from askonce.client.verdicts import not_understood, require_no_keys, require_one_asker, require_yes
from askonce.protocol.durations import Duration, in_seconds
from askonce.protocol.errors import Code
from askonce.protocol.fields import Environment, ExecutionState, OutcomeStatus, Priority, Status
from askonce.protocol.receipts import KEY_SET_PATH, KeySet
from askonce.protocol.responses import Action, Event, Execution, Health, Identity, Outcome, Page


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
    return _submit(api, {"title": title, **spell_out(fields)}, idempotency_key, key_ttl)


def _submit(
    api: Endpoint, body: Json, idempotency_key: str | None, key_ttl: Duration | None
) -> Flow[CreatedAction]:
    ttl = None if key_ttl is None else round(in_seconds(key_ttl))
    created = yield from api.call(
        "POST", "/v1/actions", Data[CreatedAction], body=body, idempotency_key=idempotency_key, key_ttl=ttl
    )
    return created.data


def get(api: Endpoint, action: Action | str) -> Flow[Action]:
    """The Action as it is now."""
    return (yield from api.call("GET", read_path(api, action), Data[Action])).data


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
    return all_pages(api, read_path(api, action) + "/events", Page[Event])


def update(
    api: Endpoint,
    action: Action | str,
    *,
    content_fingerprint: str | None = None,
    idempotency_key: str | None = None,
    **fields: Unpack[UpdateFields],
) -> Flow[Action]:
    """Replace the given fields; None clears one. Given an Action, only if its content is still the same."""
    pin = _pin(action, content_fingerprint)
    body = spell_out(fields) | given({"content_fingerprint": pin})
    if not pin:  # What is read stays out of the body, which must be the same when it is repeated.
        yield from _own_pin(api, action)
    return (yield from change(api, "PATCH", path_of(action), body, idempotency_key))


def cancel(
    api: Endpoint,
    action: Action | str,
    *,
    reason: str = "",
    abandon: bool = False,
    content_fingerprint: str | None = None,
    idempotency_key: str | None = None,
) -> Flow[Action]:
    """Withdraw the question. Given an Action, only if its content is still the same.

    With `abandon`, only if nobody has answered or voted, and the same attempt of its gate may ask again.
    """
    pin = _pin(action, content_fingerprint) or (yield from _own_pin(api, action))
    body = given({"reason": reason, "abandon": abandon or None, "content_fingerprint": pin})
    return (yield from change(api, "POST", path_of(action) + "/cancel", body, idempotency_key))


def revoke(
    api: Endpoint,
    action: Action | str,
    *,
    reason: str = "",
    content_fingerprint: str | None = None,
    idempotency_key: str | None = None,
) -> Flow[Action]:
    """Take back an approval that no worker has claimed."""
    body = given({"reason": reason, "content_fingerprint": _pin(action, content_fingerprint)})
    return change(api, "POST", path_of(action) + "/revocation", body, idempotency_key)


def resolve(
    api: Endpoint,
    action: Action | str,
    *,
    reason: str = "",
    content_fingerprint: str | None = None,
    idempotency_key: str | None = None,
) -> Flow[Action]:
    """Close the Action with no answer, as when an alert clears. It approves nothing."""
    pin = _pin(action, content_fingerprint) or (yield from _own_pin(api, action))
    body = {"reason": reason, "content_fingerprint": pin}
    return (yield from change(api, "POST", path_of(action) + "/resolve", body, idempotency_key))


def decide(
    api: Endpoint,
    action: Action,
    answer: object = None,
    *,
    reject: bool = False,
    reason: str = "",
    amend: Json | None = None,
    grant_seconds: Duration | None = None,
    idempotency_key: str | None = None,
) -> Flow[Action]:
    """Answer exactly this content with an option's id, a value or a form's dict. Not for a live key.

    `reject` says no in place of an answer, which any gate allows. With an approval, `amend` gives new values
    for `editable` fields, and `grant_seconds` approves the same kind of request for so long.
    """
    body: dict[str, object] = {
        "action_version": action.action_version,
        "fingerprint": action.fingerprint,
        "allow_repeats": True,
        "reason": reason,
    }
    if reject:
        body["reject"] = True
    if amend:
        body["amend"] = dict(amend)
    if grant_seconds is not None:
        body["grant_seconds"] = round(in_seconds(grant_seconds))
    if (question := action.interaction) and not (reject and answer is None):
        body["response"] = {"type": question.type, "values" if question.type == "form" else "value": answer}
    elif answer is not None:
        raise invalid(f"{action.id} is a notice, which takes no answer.")
    return change(api, "POST", path_of(action) + "/decision", body, idempotency_key)


def wait(
    api: Endpoint,
    action: Action | str,
    *,
    timeout: Duration | None = None,
    content_fingerprint: str | None = None,
    on_wait: Callable[[Action], object] | None = None,
    on_question: OnQuestion | None = None,
) -> Flow[Action]:
    """The Action once it is closed, however it closed. Raises `Superseded`, or `StillOpen` at the timeout.

    A status that this version does not know ends the wait too.

    The wait is pinned to the content of the Action given; for a bare id, to the content first asked.
    """
    require_no_keys(api.reviewer_keys)
    return _wait(
        Patience(api, timeout), action, _pin(action, content_fingerprint), on_wait, Listener(on_question)
    )


def _wait(
    patience: Patience,
    action: Action | str,
    pin: str | None,
    on_wait: Callable[[Action], object] | None,
    listener: Listener,
) -> Flow[Action]:
    path = path_of(action, "/v1/source/actions")

    def look(api: Endpoint, held: int) -> Flow[Data[Action]]:
        query = {"wait_seconds": held, "content_fingerprint": pin, "questions_seen": listener.seen}
        return api.call("GET", path, Data[Action], query=query)

    hold = bool(pin) and not on_wait  # Otherwise the first look is a quick one.
    while True:
        started = time.monotonic()
        current = (yield from patience.poll(look, hold=hold)).data
        if pin is None and current.content_version > 1:
            raise Superseded(
                f"Superseded: {current.id} no longer asks what it first asked. To wait for what it asks "
                "now, give that content's fingerprint.",
                current,
            )
        pin = pin or current.content_fingerprint
        if current.content_fingerprint != pin:
            raise Superseded(f"Superseded: {current.id} now asks something else.", current)
        if current.status != "open":
            return current
        if on_wait:
            on_wait(current)
        yield from listener.hear(patience, current)
        if not patience.left:
            raise StillOpen(f"No answer yet. It stays open at {current.review_url}", current)
        if hold:
            yield from patience.pace(started)
        hold = True


def ask(
    api: Endpoint,
    title: str,
    *,
    idempotency_key: str | None = None,
    key_ttl: Duration | None = None,
    notice: bool = False,
    **fields: Unpack[AskFields],
) -> Flow[Action]:
    """Ask, and wait for a person. Returns the answered Action; a no, or no answer, raises `DoNotRun`.

    A `notice` has no options, and waits for somebody to mark it done.
    """
    require_no_keys(api.reviewer_keys)
    patience, on_wait = Patience(api, fields.pop("timeout", None)), fields.pop("on_wait", None)
    listener = Listener(fields.pop("on_question", None))
    body = {"title": title, **(spell_out if notice else as_question)(fields)}
    key = str(uuid4()) if idempotency_key is None else idempotency_key
    asked = yield from patience.send(lambda api: _submit(api, body, key, key_ttl))
    answered = yield from _wait(patience, asked, asked.content_fingerprint, on_wait, listener)
    require_yes(answered)
    return answered


def claim(
    api: Endpoint, action: Action, *, worker_id: str, option_id: str | None = None, lease_seconds: int = 60
) -> Flow[Execution]:
    """Take the right to act on an approval, or renew the lease. A gate does both for you."""
    require_no_keys(api.reviewer_keys)
    body = {
        "content_fingerprint": action.content_fingerprint,
        "worker_id": worker_id,
        "option_id": option_id,
        "lease_seconds": lease_seconds,
        "fingerprint": action.fingerprint if action.amendment else None,
    }
    held = (
        yield from api.call("POST", path_of(action) + "/execution", Data[Execution], body=given(body))
    ).data
    if held.state != "running":
        raise not_understood(held.state, action)
    return held


def release(api: Endpoint, action: Action, *, worker_id: str) -> Flow[Action]:
    """Hand a claimed approval back, because the work has not begun, or can safely start again."""
    return change(api, "POST", path_of(action) + "/release", {"worker_id": worker_id})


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
            path_of(action) + "/outcome",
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


def _pin(action: Action | str, content_fingerprint: str | None) -> str | None:
    if content_fingerprint == "":  # An unset variable must not take the pin away.
        raise invalid("content_fingerprint: is empty; give the Action's, or leave it out.")
    return content_fingerprint or (action.content_fingerprint if isinstance(action, Action) else None)


def _own_pin(api: Endpoint, action: Action | str) -> Flow[str]:
    return require_one_asker((yield from get(api, action))).content_fingerprint
