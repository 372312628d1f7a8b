"""Calling a Source back with a reviewer's question or a press. Each is queued in its own commit."""

import time
from collections.abc import Sequence
from contextlib import suppress
from functools import partial

from askonce.db import Connection, UnavailableError
from askonce.protocol.conversation import ControlStatus
from askonce.server.core.callers import OPERATOR, Caller
from askonce.server.core.commit import Commit, Wanted
from askonce.server.core.context import Context
from askonce.server.core.replies import Reply
from askonce.server.core.service import Service
from askonce.server.core.vault import Vault
from askonce.server.features.actions.records import ACTIONS, stage
from askonce.server.features.actions.rules.state import ActionRecord, Change
from askonce.server.features.actions.store import actions
from askonce.server.features.conversation.rules import controls
from askonce.server.features.sources.store import webhook_secrets
from askonce.server.features.webhooks.rules import call_body, signature_headers
from askonce.server.features.webhooks.sending import lane_of
from askonce.server.outbox import store as outbox
from askonce.server.outbox.channels import Channel, ClientOf, Send
from askonce.server.outbox.pacing import RETRY_FOR_MS, SendResult
from askonce.server.outbox.store import Parcel, Queued

#: An attempt that fails just as a press runs out of time must be followed by one more, which gives it up.
_PRESS_RETRY_FOR_MS = controls.DELIVER_WITHIN_MS + 60_000


def enqueue(commit: Commit, changes: Sequence[Change]) -> None:
    for change in changes:
        action, event = change.after, change.event
        if not (event and action.callback_urls):
            continue
        if event.type == "action.control_requested":
            about, retry_for_ms = event.data["control_request_id"], _PRESS_RETRY_FOR_MS
        elif event.type == "action.context_requested" and action.context_request_mode == "callback":
            about, retry_for_ms = event.data["context_request_id"], RETRY_FOR_MS
        else:
            continue
        url = action.callback_urls[-1]  # Of several askers that were merged, the controls are the latest's.
        lane, note = lane_of(commit, CHANNEL, action, url), f"{event.id} {about} {_tag(commit.vault, url)}"
        outbox.add(commit, [Queued(lane, event.type, commit.now_ms, action.id, note=note)], retry_for_ms)


def _tag(vault: Vault, url: str) -> str:
    return vault.sign("callback", url.encode())[:16]


def _prepare(service: Service, parcels: Sequence[Parcel], client_of: ClientOf) -> list[Send]:
    return [partial(_call, service, parcel, client_of) for parcel in parcels]


async def _call(service: Service, parcel: Parcel, client_of: ClientOf) -> list[SendResult]:
    """Every attempt goes to the same asker, since a second one could not tell that it is a repeat."""
    [due] = parcel.deliveries
    event_id, about, tag = (due.note or "").split()

    def load(db: Connection) -> tuple[ActionRecord | None, list[str], int]:
        action, now_ms = actions.get(db, due.subject_id or ""), db.now_ms()
        return action, webhook_secrets(db, service.vault, action.source_id, now_ms) if action else [], now_ms

    action, secrets, now_ms = await service.read(load)
    if not (action and secrets):
        return [SendResult("skipped", "The Action or its Source has been removed.")]
    pressed = controls.find(action, about)
    question = next((one for one in action.conversation.pending if one.id == about), None)
    news = pressed or (None if action.closing else question)
    if news is None or news.status not in ("requested", "pending"):
        return [SendResult("skipped", "It has been dealt with.")]
    url = next((one for one in action.callback_urls if _tag(service.vault, one) == tag), "")
    ending = controls.why_not_send(action, pressed, due.attempts == 1, now_ms) if pressed else None
    if not url:
        ending = "cancelled", "Later askers have taken the place of the one that this was for."
    if ending:
        await _settle(service, action.id, about, *ending)
        return [SendResult("skipped", ending[1])]
    body = call_body(event_id, action, news)
    signatures = signature_headers(event_id, body, secrets, due.attempts, int(time.time()))
    result = await client_of(parcel.lane).post(url, body, signatures)
    if pressed and result.status == "sent":
        with suppress(UnavailableError):  # It has arrived, and must not be sent again for want of this.
            await _settle(service, action.id, about, "delivered", None)
    return [result]


async def _settle(
    service: Service, action_id: str, press_id: str, status: ControlStatus, why: str | None
) -> None:
    def run(commit: Commit, caller: Caller) -> Reply[None]:
        if action := commit.get(ACTIONS, action_id):
            stage(commit, *controls.settle(action, press_id, status, why, caller, commit.now_ms))
            commit.topics.add(action_id)
        return Reply.of(None)

    await Context(service, OPERATOR).change(run, Wanted(ACTIONS, action_id))


CHANNEL = Channel("call", _prepare, at_once=16)
