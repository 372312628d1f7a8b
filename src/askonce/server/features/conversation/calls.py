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


def enqueue(commit: Commit, changes: Sequence[Change]) -> None:
    for change in changes:
        action, event = change.after, change.event
        if not (event and action.callback_urls):
            continue
        if event.type == "action.control_requested":
            about, retry_for_ms = event.data["control_request_id"], controls.DELIVER_WITHIN_MS
        elif event.type == "action.context_requested" and action.context_request_mode == "callback":
            about, retry_for_ms = event.data["context_request_id"], RETRY_FOR_MS
        else:
            continue
        lane = lane_of(commit, CHANNEL, action, action.callback_urls[-1])
        queued = Queued(lane, event.type, commit.now_ms, action.id, note=f"{event.id} {about}")
        outbox.add(commit, [queued], retry_for_ms)


def _prepare(service: Service, parcels: Sequence[Parcel], client_of: ClientOf) -> list[Send]:
    return [partial(_call, service, parcel, client_of) for parcel in parcels]


async def _call(service: Service, parcel: Parcel, client_of: ClientOf) -> list[SendResult]:
    """Of several askers that were merged, only the latest is called: the controls are its own."""
    [due] = parcel.deliveries
    event_id, about = (due.note or "").split()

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
    if pressed and (ending := controls.why_not_send(action, pressed, due.attempts == 1, now_ms)):
        await _settle(service, action.id, about, *ending)
        return [SendResult("skipped", ending[1])]
    body = call_body(event_id, action, news)
    signatures = signature_headers(event_id, body, secrets, due.attempts, int(time.time()))
    result = await client_of(parcel.lane).post(action.callback_urls[-1], body, signatures)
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
