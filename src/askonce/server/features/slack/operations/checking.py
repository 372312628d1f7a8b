"""Trying each part of the set-up, and naming what is wrong with it."""

from askonce.protocol.errors import Refusal
from askonce.protocol.slack import ConnectSlack, SlackCheck, SlackFinding
from askonce.server.core import admin_log
from askonce.server.core.callers import ADMINS, Caller
from askonce.server.core.context import Context, allow
from askonce.server.features.slack import store
from askonce.server.features.slack.api import Slack, SlackError
from askonce.server.features.slack.operations.setup import NOT_CONNECTED, verified
from askonce.server.features.slack.rules.setup import channel_problem

_NOBODY_LISTENS = "The socket is down: no server is listening for clicks. Is `askonce serve` running?"
_HELD = "This database was restored and is not resumed, so it posts nothing and takes no clicks."


@allow(ADMINS)
async def check(context: Context[Caller]) -> SlackCheck:
    """Try the tokens, their scopes, the socket and each channel. It posts nothing."""
    service = context.service
    app, channels, listeners, is_held = await context.read(
        lambda db, _: (
            store.app(db, service.vault),
            store.channels(db),
            list(store.listeners(db).values()),
            admin_log.is_held(db),
        )
    )
    if app is None:
        return SlackCheck(False, [SlackFinding("Tokens", False, NOT_CONNECTED)])
    findings, are_tokens_well = [], True
    try:
        await verified(service.settings, ConnectSlack(app.bot_token, app.app_token))
        findings.append(SlackFinding("Tokens", True, f"Both work in {app.team_name}, with every scope."))
    except Refusal as refusal:
        are_tokens_well = False
        findings.append(SlackFinding("Tokens", False, refusal.message))
    problem = _HELD if is_held else next(filter(None, listeners), None) if listeners else _NOBODY_LISTENS
    findings.append(SlackFinding("Socket", not problem, problem or f"Connections open: {len(listeners)}."))
    names = {one.channel_id: one.channel_name for one in channels} if are_tokens_well else {}
    for channel_id, name in names.items():
        try:
            problem = channel_problem(await Slack(service.settings, app.bot_token).channel(channel_id))
        except SlackError as error:
            problem = str(error)
        findings.append(SlackFinding(f"#{name}", not problem, problem or "The app is in the channel."))
    return SlackCheck(all(one.is_well for one in findings), findings)
