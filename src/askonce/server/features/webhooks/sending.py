"""Queueing a webhook in the commit that closes its Action, and posting it."""

import time
from collections.abc import Iterator, Sequence
from functools import partial

from askonce.db import Connection
from askonce.server.core.commit import Commit
from askonce.server.core.service import Service
from askonce.server.features.actions.rules.state import ActionRecord, Change
from askonce.server.features.actions.store import actions
from askonce.server.features.sources.store import webhook_secrets
from askonce.server.features.webhooks.rules import signature_headers, webhook_body
from askonce.server.outbox import store as outbox
from askonce.server.outbox.addresses import parse_callback
from askonce.server.outbox.channels import Channel, ClientOf, Send
from askonce.server.outbox.pacing import SendResult
from askonce.server.outbox.store import Parcel, Queued


def enqueue(commit: Commit, changes: Sequence[Change]) -> None:
    queued: list[Queued] = []
    for change in changes:
        if change.after.callback_urls:
            queued += _due(commit, change)
    if queued:
        outbox.add(commit, queued)


def _due(commit: Commit, change: Change) -> Iterator[Queued]:
    action, before, event = change.after, change.before, change.event
    if not (event and before and before.status != action.status):
        return
    for index, url in enumerate(action.callback_urls):
        lane = lane_of(commit, CHANNEL, action, url)
        yield Queued(lane, event.type, commit.now_ms, action.id, note=f"{event.id} {index}")


def lane_of(commit: Commit, channel: Channel, action: ActionRecord, url: str) -> str:
    """By host, not by URL: many receivers hand out a new URL for every question."""
    callback = parse_callback(url)
    receiver = f"{action.source_id} {action.environment} {callback.scheme} {callback.authority}"
    tag = commit.vault.sign("receiver", receiver.encode())[:16]
    return f"{channel.name}_{action.source_id}_{action.environment}/{tag}"


def _prepare(service: Service, parcels: Sequence[Parcel], client_of: ClientOf) -> list[Send]:
    def load(db: Connection) -> tuple[dict[str, ActionRecord], dict[str, list[str]]]:
        action_ids = {parcel.deliveries[0].subject_id or "" for parcel in parcels}
        closed = {action.id: action for action in actions.get_many(db, list(action_ids))}
        source_ids, now_ms = {action.source_id for action in closed.values()}, db.now_ms()
        return closed, {one: webhook_secrets(db, service.vault, one, now_ms) for one in source_ids}

    loading = service.read(load)

    async def post(parcel: Parcel) -> list[SendResult]:
        [due], (closed, secrets_of) = parcel.deliveries, await loading
        action = closed.get(due.subject_id or "")
        if not (action and action.closing and due.note and (secrets := secrets_of[action.source_id])):
            return [SendResult("skipped", "The Action or its Source has been removed.")]
        event_id, index = due.note.split()
        body = webhook_body(event_id, action, action.closing)
        signatures = signature_headers(event_id, body, secrets, due.attempts, int(time.time()))
        return [await client_of(parcel.lane).post(action.callback_urls[int(index)], body, signatures)]

    return [partial(post, parcel) for parcel in parcels]


CHANNEL = Channel("hook", _prepare, at_once=16)
