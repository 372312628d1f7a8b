"""Keeping a socket open to Slack, which gives each click to any one of an app's sockets."""

import asyncio
import logging
import secrets
from contextlib import suppress
from functools import partial
from typing import TYPE_CHECKING

from askonce.db import DatabaseError
from askonce.extras import MissingExtraError
from askonce.protocol.errors import Refusal
from askonce.server.core import admin_log
from askonce.server.core.callers import OPERATOR, Caller
from askonce.server.core.commit import Commit
from askonce.server.core.context import Context
from askonce.server.core.replies import Reply
from askonce.server.core.service import Service
from askonce.server.core.workers import keep_running
from askonce.server.features.slack import queueing, store
from askonce.server.features.slack.api import Slack, SlackError
from askonce.server.features.slack.clicks import Clicks, Payload
from askonce.server.features.slack.store import App
from askonce.server.outbox.threads import on_own_thread

if TYPE_CHECKING:
    from slack_sdk.socket_mode import SocketModeClient
    from slack_sdk.socket_mode.request import SocketModeRequest

#: Slack allows an app ten sockets, and a client that is told to refresh has two for a moment.
MOST_LISTENERS = 4

_LOCK = "slack listeners"
_LOOK_SECONDS = 5.0
_IDLE_SECONDS = 60.0
_SEAT_MS = 20_000
_RETRY_MS = 30_000
_CLICK_SECONDS = 30
_CLOSE_SECONDS = 2
_DOWN = "The socket is down, and the server is trying to open it. Is Socket Mode on, and wss:// let out?"

log = logging.getLogger(__name__)


async def run(service: Service) -> float:
    """Runs until the server drains."""
    listener = _Listener(service)
    try:
        await keep_running(lambda _: listener.step(), service, store.TOPIC)
    finally:
        await listener.leave()
    return 0


class _Listener:
    def __init__(self, service: Service) -> None:
        self._service = service
        self._context = Context(service, OPERATOR)
        self._id = secrets.token_hex(8)
        self._app: App | None = None
        self._client: SocketModeClient | None = None
        self._problem = _DOWN
        self._retry_at_ms = 0

    async def step(self) -> float:
        service = self._service
        try:
            app, is_held, now_ms = await service.read(
                lambda db: (store.app(db, service.vault), admin_log.is_held(db), db.now_ms())
            )
            # A restored copy may be a trial, and would take clicks that are meant for the original.
            if app is None or is_held or not await self._keep_seat():
                await self.leave()
                return _LOOK_SECONDS if app else _IDLE_SECONDS
        except Exception:
            await self._hang_up()  # Slack then sends clicks to the servers that can record them.
            raise
        if app != self._app:
            await self._hang_up()
            self._app, self._retry_at_ms = app, 0
        if self._client is None and now_ms >= self._retry_at_ms:
            await self._connect(app, now_ms)
            await self._keep_seat()
        if await service.read(store.has_new_policies):
            await self._context.transact(_follow_policies)
        return _LOOK_SECONDS

    async def leave(self) -> None:
        def run(commit: Commit, caller: Caller) -> Reply[None]:
            store.remove_listener(commit.db, self._id)
            return Reply.of(None)

        if self._app:
            self._app = None
            with suppress(DatabaseError, Refusal):
                await self._context.transact(run, lock=_LOCK)
            await self._hang_up()

    async def _keep_seat(self) -> bool:
        problem = None if self._client and self._client.is_connected() else self._problem

        def run(commit: Commit, caller: Caller) -> Reply[bool]:
            if has_room := len(store.listeners(commit.db).keys() - {self._id}) < MOST_LISTENERS:
                store.keep_listener(commit.db, self._id, problem, commit.now_ms, _SEAT_MS)
            return Reply.of(has_room)

        return (await self._context.transact(run, lock=_LOCK)).read(bool)

    async def _connect(self, app: App, now_ms: int) -> None:
        take = partial(_take, Clicks(self._service, app), asyncio.get_running_loop())
        try:
            self._client = await Slack(self._service.settings, app.bot_token).listen(app.app_token, take)
            self._problem = _DOWN
        except (SlackError, MissingExtraError) as error:
            self._problem, self._retry_at_ms = f"The socket is down. {error}", now_ms + _RETRY_MS
            log.warning("Not listening to Slack: %s", error)

    async def _hang_up(self) -> None:
        if client := self._client:
            self._client = None
            await asyncio.wait([on_own_thread(client.close)], timeout=_CLOSE_SECONDS)


def _take(
    clicks: Clicks, loop: asyncio.AbstractEventLoop, client: "SocketModeClient", request: "SocketModeRequest"
) -> None:
    """On one of the SDK's threads."""

    async def acknowledge(payload: Payload | None) -> None:
        response = {"envelope_id": request.envelope_id, **({"payload": payload} if payload else {})}
        try:
            await on_own_thread(lambda: client.send_socket_mode_response(response))
        except Exception as error:  # The person is still to be told what came of it.
            log.warning("Could not acknowledge a click in Slack (%s)", type(error).__name__)

    work = clicks.take(request.type, request.payload, acknowledge)
    asyncio.run_coroutine_threadsafe(work, loop).result(_CLICK_SECONDS)


def _follow_policies(commit: Commit, caller: Caller) -> Reply[None]:
    queueing.follow_policies(commit)
    return Reply.of(None)
