"""Bringing an Action's message up to date.

A delivery holds no text. It takes its channel's floor, draws the Action as it is then, and sends that
unless the message shows it already. So updates cannot overtake each other, on any number of servers, and
those that have piled up cost one call.
"""

import asyncio
from collections.abc import Sequence
from contextlib import suppress
from functools import partial

from msgspec import Struct
from msgspec.structs import replace

from askonce.extras import MissingExtraError
from askonce.server.core import admin_log
from askonce.server.core.callers import OPERATOR, Caller
from askonce.server.core.commit import Commit
from askonce.server.core.context import Context
from askonce.server.core.replies import Reply
from askonce.server.core.service import Service
from askonce.server.core.settings import Settings
from askonce.server.features.actions.store import actions
from askonce.server.features.slack import messages, store
from askonce.server.features.slack.api import Slack, SlackError
from askonce.server.features.slack.messages import Message
from askonce.server.features.slack.queueing import NEW
from askonce.server.features.slack.rules.blocks import digest, is_about
from askonce.server.features.slack.rules.question import matter
from askonce.server.features.slack.rules.setup import is_shared_outside
from askonce.server.features.slack.store import Posting
from askonce.server.outbox import floor
from askonce.server.outbox.channels import Channel, ClientOf, Send
from askonce.server.outbox.pacing import SENT, SendResult
from askonce.server.outbox.store import TOPIC, Parcel

# Together these are less than the courier's lease.
_WAIT_SECONDS = 8
_SEND_SECONDS = 18
_FLOOR_MS = 25_000
# Slack takes a post a second in each channel, and 50 updates a minute.
_PAUSE_MS = 1200
# A call that was given up on gets this long to land, before another could be overtaken by it.
_DOUBT_SECONDS = 10
_LONGEST_PAUSE_SECONDS = 3600
_CLOCKS_DIFFER_SECONDS = 300
_HISTORY_PAGES = 5
_UNFIT = ("invalid_blocks", "msg_blocks_too_long", "msg_too_long")
_BEYOND_UPDATING = ("cant_update_message", "edit_window_closed")
_REPLACED = "This now asks about something else. Read it again."
_AS_TEXT = {"parse": "none", "link_names": False}
_NO_EXTRAS = {"mrkdwn": False, "unfurl_links": False, "unfurl_media": False}


class _Job(Struct):
    #: It changes as the attempt finds things out.
    posting: Posting
    #: No post that is in doubt began before this.
    since_ms: int
    may_post: bool
    #: Whether to say in the channel that the question has been replaced: an update notifies nobody.
    announces: bool
    message: Message
    #: In its place, if Slack refuses it.
    short: Message
    #: In its place, if the channel has come to be shared with outsiders.
    bare: Message


class _Plan(Struct):
    """With no job, the delivery either has its result already, or must wait."""

    job: _Job | None = None
    result: SendResult | None = None
    wait_ms: int = 0


def _prepare(service: Service, parcels: Sequence[Parcel], client_of: ClientOf) -> list[Send]:
    return [partial(_deliver, service, parcel) for parcel in parcels]


CHANNEL = Channel("slack", _prepare)


async def take_leave(settings: Settings, app: store.App, left: Sequence[tuple[str, str, str]]) -> None:
    """Take these messages' buttons away. Each is tried once, since the token is no longer stored."""

    async def update(action_id: str, channel: str, ts: str) -> None:
        message = messages.disconnected(action_id, settings.public_url)
        with suppress(SlackError, MissingExtraError):
            await Slack(settings, app.bot_token).call("chat_update", ts=ts, **_said(channel, message))

    await asyncio.gather(*(update(*one) for one in left))


async def _deliver(service: Service, parcel: Parcel) -> list[SendResult]:
    app = await service.read(lambda db: store.app(db, service.vault))
    plan = await _plan_in_turn(service, parcel) if app else _skip("Slack has been disconnected.")
    if not (app and (job := plan.job)):
        return [plan.result or SendResult("failed", "The channel is busy.", plan.wait_ms // 1000)]
    result = SENT
    try:
        async with asyncio.timeout(_SEND_SECONDS):
            await _send(Slack(service.settings, app.bot_token), app.bot_id, job)
    except (SlackError, TimeoutError) as error:
        failure = error if isinstance(error, SlackError) else SlackError("Slack did not answer in time.")
        pause = _DOUBT_SECONDS if failure.is_doubtful else failure.retry_after_seconds
        result = SendResult("failed", str(failure), pause, is_final=failure.code in _BEYOND_UPDATING)
        if failure.is_doubtful and not job.posting.ts:
            job.posting = replace(job.posting, in_doubt_since_ms=job.since_ms)
    except MissingExtraError as error:
        result = SendResult("failed", str(error))

    def record(commit: Commit, caller: Caller) -> Reply[None]:
        store.save_posting(commit.db, job.posting)
        pause_ms = min(result.retry_after_seconds, _LONGEST_PAUSE_SECONDS) * 1000
        floor.give_up(commit, parcel.lane, max(_PAUSE_MS, pause_ms))
        return Reply.of(None)

    await Context(service, OPERATOR).transact(record, lock=parcel.lane)
    return [result]


async def _plan_in_turn(service: Service, parcel: Parcel) -> _Plan:
    clock, context = asyncio.get_running_loop().time, Context(service, OPERATOR)
    until = clock() + _WAIT_SECONDS
    with service.signals.subscribe(TOPIC) as subscription:
        while True:
            reply = await context.transact(
                lambda commit, _: Reply.of(_plan(commit, parcel)), lock=parcel.lane
            )
            plan = reply.read(_Plan)
            if not plan.wait_ms or clock() >= until or service.signals.draining:
                return plan
            await subscription.wait(min(plan.wait_ms / 1000, until - clock()))


def _plan(commit: Commit, parcel: Parcel) -> _Plan:
    if wait_ms := floor.free_in_ms(commit, parcel.lane):
        return _Plan(wait_ms=wait_ms)
    [due], channel, url = parcel.deliveries, parcel.lane.partition("_")[2], commit.settings.public_url
    posting = store.posting(commit.db, due.subject_id or "", channel)
    if not (posting and (action := actions.get(commit.db, posting.action_id))):
        return _skip("The Action has been removed.")
    # After a restore, the original may have posted what the backup has as waiting.
    if not posting.ts and posting.queued_at_ms <= admin_log.restored_at_ms(commit.db):
        posting = replace(posting, in_doubt_since_ms=posting.queued_at_ms)
    is_wanted = not action.closing and commit.source(action.source_id).slack_channel == channel
    # The attempt before this one may have found the message deleted.
    may_post = is_wanted and (due.kind == NEW or bool(posting.ts) or due.attempts > 1)
    if not (posting.ts or posting.in_doubt_since_ms or may_post):
        return _skip("It has no message yet." if is_wanted else "It needs no message any more.")
    announces = is_wanted and due.note is not None and due.note == matter(action)
    message = messages.compose(action, channel, commit, url)
    # A delivery that an admin sends again goes anyway, which brings back a message that was deleted.
    if digest(message) == posting.shown and not (due.resent_after or announces):
        return _Plan(result=SENT)  # Another delivery has carried its news.
    floor.take(commit, parcel.lane, _FLOOR_MS)
    posting, since_ms = replace(posting, shown=""), posting.in_doubt_since_ms or commit.now_ms
    # As it is to be found if this server dies.
    store.save_posting(commit.db, replace(posting, in_doubt_since_ms=None if posting.ts else since_ms))
    short = messages.compose(action, channel, commit, url, messages.TOO_LONG)
    return _Plan(_Job(posting, since_ms, may_post, announces, message, short, messages.bare(action, url)))


def _skip(why: str) -> _Plan:
    return _Plan(result=SendResult("skipped", why))


async def _send(slack: Slack, bot_id: str, job: _Job) -> None:
    if job.posting.in_doubt_since_ms:
        job.posting = replace(job.posting, ts=await _find(slack, bot_id, job.posting), in_doubt_since_ms=None)
    message = job.bare if is_shared_outside(await slack.channel(job.posting.channel)) else job.message
    ts = job.posting.ts
    try:
        await _show(slack, job, message)
    except SlackError as error:
        if error.code not in _UNFIT or message is job.bare:
            raise
        await _show(slack, job, job.short)
    if job.announces and ts and ts == job.posting.ts:
        await slack.call(
            "chat_postMessage",
            channel=job.posting.channel,
            text=_REPLACED,
            thread_ts=ts,
            reply_broadcast=True,
        )


async def _show(slack: Slack, job: _Job, message: Message) -> None:
    said = _said(job.posting.channel, message)
    if job.posting.ts:
        try:
            await slack.call("chat_update", ts=job.posting.ts, **said)
        except SlackError as error:
            if error.code != "message_not_found":
                raise
            job.posting = replace(job.posting, ts=None)
    if job.may_post and not job.posting.ts:
        posted = await slack.call("chat_postMessage", **said, **_NO_EXTRAS)
        job.posting = replace(job.posting, ts=posted["ts"])
    job.posting = replace(job.posting, shown=digest(message) if job.posting.ts else "")


def _said(channel: str, message: Message) -> dict[str, object]:
    return {"channel": channel, "text": message.text, "blocks": message.blocks, **_AS_TEXT}


async def _find(slack: Slack, bot_id: str, posting: Posting) -> str | None:
    """Slack takes no idempotency key, so the only way to learn whether a post arrived is to look."""
    oldest = str((posting.in_doubt_since_ms or 0) // 1000 - _CLOCKS_DIFFER_SECONDS)
    where = {"channel": posting.channel, "oldest": oldest}
    async for one in slack.each("conversations_history", "messages", _HISTORY_PAGES, **where):
        if one.get("bot_id") == bot_id and is_about(one, posting.action_id):
            return str(one["ts"])
    return None
