"""Connecting the app, and choosing each Source's channel."""

from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager
from typing import TypeVar

from askonce.db import Connection
from askonce.extras import MissingExtraError
from askonce.protocol.errors import Code, Refusal, invalid
from askonce.protocol.slack import ConnectSlack, SetSlackChannel, SlackSetup
from askonce.server.core import admin_log
from askonce.server.core.callers import ADMINS, Caller
from askonce.server.core.commit import Commit
from askonce.server.core.context import Context, allow
from askonce.server.core.replies import Reply
from askonce.server.core.settings import Settings
from askonce.server.core.vault import Vault
from askonce.server.features.slack import queueing, sending, store
from askonce.server.features.slack.api import Slack, SlackError, header
from askonce.server.features.slack.rules import setup
from askonce.server.features.slack.store import App
from askonce.server.features.sources import operations as sources

T = TypeVar("T")

_CHANNEL_PAGES = 20
# As many as Slack takes in a minute.
_MOST_LAST_UPDATES = 50

NOT_CONNECTED = "Slack is not connected. An admin can connect it under Admin, Slack."


@allow(ADMINS)
async def get(context: Context[Caller]) -> SlackSetup:
    """Read which workspace is connected, which Sources post where, and who is linked."""
    return await context.read(lambda db, _: _describe(db))


@allow(ADMINS)
async def connect(context: Context[Caller], body: ConnectSlack) -> Reply[SlackSetup]:
    """Give the app's two tokens, or replace them. They are stored only if Slack accepts them."""

    def save(commit: Commit, caller: Caller, app: App) -> None:
        if (old := store.app(commit.db, commit.vault)) and old.team_id != app.team_id:
            problem = f"is for another workspace. Disconnect {old.team_name} first, which ends its links."
            raise invalid("bot_token", problem)
        store.save_app(commit.db, commit.vault, app)
        commit.log(caller, "slack.connected", {"team_id": app.team_id, "workspace": app.team_name})
        commit.topics.add(store.TOPIC)

    return await _once_slack_agrees(context, verified(context.service.settings, body), save)


@allow(ADMINS)
async def disconnect(context: Context[Caller]) -> Reply[SlackSetup]:
    """Forget the tokens, the channels and everyone's link. The newest 50 open questions become links."""
    app: App | None = None
    left: list[tuple[str, str, str]] = []

    def run(commit: Commit, caller: Caller) -> Reply[SlackSetup]:
        nonlocal app, left
        app, unlinked = require_app(commit.db, commit.vault), [one.email for one in store.links(commit.db)]
        # A restored copy's messages may still be the original's.
        left = [] if admin_log.is_held(commit.db) else store.open_messages(commit.db, _MOST_LAST_UPDATES)
        store.forget_workspace(commit.db)
        commit.log(caller, "slack.disconnected", {"team_id": app.team_id, "unlinked": unlinked})
        commit.topics.add(store.TOPIC)
        return Reply.of(_describe(commit.db))

    reply = await context.transact(run)
    if app:
        await sending.take_leave(context.service.settings, app, left)
    return reply


@allow(ADMINS)
async def set_channel(context: Context[Caller], source_id: str, body: SetSlackChannel) -> Reply[SlackSetup]:
    """Post a Source's questions in a channel, beginning with the newest 50 that are open."""

    async def find() -> tuple[str, str]:
        app = await context.read(lambda db, _: require_app(db, context.service.vault))
        with _blamed_on("channel"):
            return await _find_channel(Slack(context.service.settings, app.bot_token), body.channel)

    def save(commit: Commit, caller: Caller, channel: tuple[str, str]) -> None:
        require_app(commit.db, commit.vault)
        _set(commit, caller, source_id, *channel)

    return await _once_slack_agrees(context, find(), save)


@allow(ADMINS)
async def remove_channel(context: Context[Caller], source_id: str) -> Reply[SlackSetup]:
    """Stop posting a Source's questions. The messages of those that are open become links."""

    def run(commit: Commit, caller: Caller) -> Reply[SlackSetup]:
        _set(commit, caller, source_id, "", "")
        return Reply.of(_describe(commit.db))

    return await context.transact(run)


def require_app(db: Connection, vault: Vault) -> App:
    if app := store.app(db, vault):
        return app
    raise Refusal(Code.INVALID_STATE, NOT_CONNECTED)


async def verified(settings: Settings, tokens: ConnectSlack) -> App:
    """It posts nothing and opens no socket."""
    tokens = setup.checked_tokens(tokens)
    slack = Slack(settings, tokens.bot_token)
    with _blamed_on("bot_token"):
        who = await slack.call("auth_test")
        if problem := setup.missing_scopes(header(who, "x-oauth-scopes")):
            raise SlackError(problem)
        app_id = (await slack.call("bots_info", bot=who["bot_id"]))["bot"]["app_id"]
    with _blamed_on("app_token"):
        await slack.call("apps_connections_open", app_token=tokens.app_token)
        if setup.are_of_different_apps(tokens.app_token, app_id):
            raise SlackError("It is of another app than the bot token.")
    return App(who["team_id"], who["team"], who["bot_id"], tokens.bot_token, tokens.app_token)


async def _once_slack_agrees(
    context: Context[Caller], asking: Awaitable[T], save: Callable[[Commit, Caller, T], None]
) -> Reply[SlackSetup]:
    """A refusal waits for the write, so that a retry gets its replay whatever Slack says by then."""
    answer: T | Refusal
    try:
        answer = await asking
    except Refusal as refusal:
        answer = refusal

    def run(commit: Commit, caller: Caller) -> Reply[SlackSetup]:
        if isinstance(answer, Refusal):
            raise answer
        save(commit, caller, answer)
        return Reply.of(_describe(commit.db))

    return await context.transact(run)


@contextmanager
def _blamed_on(field: str) -> Iterator[None]:
    try:
        yield
    except SlackError as error:
        raise invalid(field, str(error)) from None
    except MissingExtraError as error:
        raise Refusal(Code.INVALID_STATE, str(error)) from None


async def _find_channel(slack: Slack, text: str) -> tuple[str, str]:
    wanted, types = setup.channel_named(text), "public_channel,private_channel"
    async for one in slack.each("users_conversations", "channels", _CHANNEL_PAGES, types=types):
        if wanted in (one["id"].lower(), one["name"].lower()):
            if problem := setup.channel_problem(await slack.channel(one["id"])):
                raise SlackError(problem)
            return one["id"], one["name"]
    raise SlackError("The app is in no such channel. Check its name, and in it send: /invite @askonce")


def _set(commit: Commit, caller: Caller, source_id: str, channel_id: str, name: str) -> None:
    source = sources.require(commit.db, source_id)
    if source.slack_channel != channel_id:
        queueing.redraw(commit, source.id)
        if channel_id:
            queueing.post_open_questions(commit, source.id, channel_id)
        facts = {"source_id": source.id, "name": source.name, "channel_id": channel_id, "channel": name}
        commit.log(
            caller, "source.slack_channel_set" if channel_id else "source.slack_channel_removed", facts
        )
    store.set_channel(commit.db, source.id, channel_id, name)


def _describe(db: Connection) -> SlackSetup:
    return SlackSetup(store.workspace(db), store.channels(db), store.links(db))
