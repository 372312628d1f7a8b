"""Reading the delivery log, and sending from it again."""

import asyncio
import time

from askonce.db import Connection
from askonce.protocol.errors import Code, Refusal
from askonce.protocol.notifications import Delivery, DeliveryAttempt, DeliveryQuery, DeliveryWait, Resend
from askonce.protocol.responses import Page
from askonce.server.core import admin_log
from askonce.server.core.callers import ADMINS, PEOPLE, Caller, Role
from askonce.server.core.commit import Commit
from askonce.server.core.context import Context, allow
from askonce.server.core.replies import Reply
from askonce.server.features.notifications.operations.destinations import as_seen_by
from askonce.server.features.notifications.store import delivery_log, destinations
from askonce.server.outbox import bundles
from askonce.server.outbox import store as outbox
from askonce.server.outbox.pacing import RETRY_FOR_MS

# Few ever wait for a delivery, so they look again instead of having every delivery signal them.
_POLL_SECONDS = 0.1


@allow(ADMINS)
async def list_all(context: Context[Caller], query: DeliveryQuery) -> Page[Delivery]:
    """List the webhooks and notifications of the last 30 days, newest first."""
    found = await context.read(lambda db, _: delivery_log.newest(db, query, query.limit + 1))
    return Page(found[: query.limit], found[-2].id if len(found) > query.limit else None)


@allow(PEOPLE)
async def get(context: Context[Caller], delivery_id: str, query: DeliveryWait) -> Delivery:
    """Read a delivery. With `wait_seconds`, wait until its first attempt has ended."""
    answer_by = time.monotonic() + query.wait_seconds
    while True:
        delivery = await context.read(lambda db, caller: _require_visible(db, caller, delivery_id))
        is_tried = delivery.status != "pending" or delivery.detail is not None
        if is_tried or time.monotonic() >= answer_by or context.service.signals.draining:
            return delivery
        await asyncio.sleep(_POLL_SECONDS)


@allow(ADMINS)
async def list_attempts(context: Context[Caller], delivery_id: str) -> Page[DeliveryAttempt]:
    """List a delivery's latest 200 attempts, newest first, each with its result and what it said."""
    return await context.read(
        lambda db, caller: Page(delivery_log.attempts_of(db, _require_visible(db, caller, delivery_id).id))
    )


@allow(ADMINS)
async def are_held(context: Context[Caller]) -> bool:
    return await context.read(lambda db, _: admin_log.is_held(db))


@allow(ADMINS)
async def resend(context: Context[Caller], delivery_id: str, query: Resend) -> Reply[Delivery]:
    """Send a delivery again now, with a fresh day of retries. One that is under way is left to go on.

    A webhook keeps its `id`. A notification goes only if it is still news, and its reader may still see it.
    """

    def run(commit: Commit, caller: Caller) -> Reply[Delivery]:
        for row_id in (bundles.row_of(delivery_id), delivery_id):  # It may be taken out meanwhile.
            outbox.lock(commit.db, [row_id])
        delivery = _require_visible(commit.db, caller, delivery_id)
        if query.unless_sent and delivery.status == "sent":
            raise Refusal(Code.INVALID_STATE, "This has already arrived, so no second copy was sent.")
        if not delivery.is_under_way:
            bundles.take_out(commit.db, {delivery_id: delivery.action_id})
            outbox.requeue(commit, delivery_id, 0 if delivery.kind == "test" else RETRY_FOR_MS)
            commit.log(caller, "delivery.resent", {"delivery_id": delivery_id})
        return Reply.of(_require_visible(commit.db, caller, delivery_id), 202)

    return await context.transact(run)


def after_resend(delivery: Delivery) -> str:
    """What a resend has done, in words."""
    if delivery.is_under_way:
        return "An attempt is under way, so no second copy was queued."
    if delivery.next_attempt_at is None:
        return f"Queued for {delivery.recipient}. It goes when deliveries are resumed."
    return f"Queued for {delivery.recipient}."


def _require_visible(db: Connection, caller: Caller, delivery_id: str) -> Delivery:
    """Admins see every delivery, and other people those to their own destinations."""
    if delivery := delivery_log.get(db, delivery_id):
        destination = destinations.get(db, delivery.destination_id or "")
        if caller.role is Role.ADMIN or (destination and destination.user_id == caller.actor.id):
            return as_seen_by(caller, delivery)
    raise Refusal(Code.NOT_FOUND, "There is no such delivery.")
