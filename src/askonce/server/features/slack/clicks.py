"""What a person does in Slack: a click, a reason sent from its form, or the slash command."""

import logging
import time
from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import Any

import msgspec
from msgspec.structs import replace

from askonce.db import Connection, UnavailableError
from askonce.protocol.decoding import require_storable
from askonce.protocol.errors import Code, Refusal
from askonce.protocol.responses import How
from askonce.server.core import admin_log, directory
from askonce.server.core.callers import OPERATOR, REVIEWERS, Caller, require_role
from askonce.server.core.context import Context
from askonce.server.core.service import Service
from askonce.server.features.actions.operations import actions
from askonce.server.features.actions.rules.views import Gist
from askonce.server.features.actions.store import actions as action_store
from askonce.server.features.slack import messages, store
from askonce.server.features.slack.api import Slack, SlackError
from askonce.server.features.slack.messages import REASON, Ballot
from askonce.server.features.slack.operations import links
from askonce.server.features.slack.rules.blocks import escaped, line, link, rich_text
from askonce.server.features.slack.rules.setup import COMMAND, member_problem
from askonce.server.features.slack.store import App

Payload = dict[str, Any]
#: Tells Slack that the envelope has been dealt with, with what to show for it.
Acknowledge = Callable[[Payload | None], Awaitable[None]]

_UNKNOWN = "askonce cannot reach its database, so this may not be recorded. Try again: it counts only once."
_WORDS = {
    Code.ACTION_CHANGED: "The question changed after this message was drawn. Read it again.",
    Code.NOT_FOUND: "You may not see this question, or it has been deleted.",
}

log = logging.getLogger(__name__)


class Clicks:
    """An envelope is acknowledged only after its commit, so Slack never shows a lost click as taken."""

    def __init__(self, service: Service, app: App) -> None:
        self._service = service
        self._app = app
        self._slack = Slack(service.settings, app.bot_token)
        self._linking_page = f"{service.settings.public_url}{links.PAGE}"

    async def take(self, kind: str, payload: Payload, acknowledge: Acknowledge) -> None:
        if kind == "slash_commands":
            words, _ = await _outcome(self._command(payload))
            await acknowledge({"text": escaped(words), "mrkdwn": False})
        elif payload.get("type") == "block_actions":
            await self._click(payload, acknowledge)
        elif payload.get("type") == "view_submission":
            await self._submit(payload, acknowledge)
        else:
            await acknowledge(None)

    async def _click(self, payload: Payload, acknowledge: Acknowledge) -> None:
        [button], member_id = payload["actions"], payload["user"]["id"]
        ballot = msgspec.json.decode(button["value"], type=Ballot)
        is_no = button["action_id"].startswith(messages.REJECTS)
        is_double = await self._is_double(ballot, ts := payload["container"]["message_ts"])
        words, _ = await _outcome((self._ask_reason if is_no else self._decide)(ballot, payload))
        await acknowledge(None)
        await self._tell(ballot.channel, member_id, words)
        if is_double:
            with suppress(SlackError):
                await self._slack.call("chat_delete", channel=ballot.channel, ts=ts)

    async def _submit(self, payload: Payload, acknowledge: Acknowledge) -> None:
        view = payload["view"]
        ballot = msgspec.json.decode(view["private_metadata"], type=Ballot)
        reason = (view["state"]["values"][REASON][REASON].get("value") or "").strip()
        ballot = replace(ballot, decision=replace(ballot.decision, reason=reason))
        words, is_done = await _outcome(self._decide(ballot, payload))
        # A refusal stays in the form, with what was typed.
        await acknowledge(None if is_done else {"response_action": "errors", "errors": {REASON: words}})
        if is_done:
            await self._tell(ballot.channel, payload["user"]["id"], words)

    async def _ask_reason(self, ballot: Ballot, payload: Payload) -> str:
        await self._caller(ballot, payload["user"]["id"])
        await self._slack.call(
            "views_open", trigger_id=payload["trigger_id"], view=messages.reason_form(ballot)
        )
        return ""

    async def _decide(self, ballot: Ballot, payload: Payload) -> str:
        require_storable(REASON, ballot.decision.reason)
        await self._member(member_id := payload["user"]["id"])
        caller = await self._caller(ballot, member_id)
        self._service.uses[caller.credential or ""] = time.monotonic()
        # Each click has a trigger of its own, which a redelivery repeats.
        context = Context(self._service, caller).keyed(f"slack-{payload['trigger_id']}", ballot.packed())
        reply = await actions.decide_by(context, ballot.action_id, ballot.decision, How("slack"))
        return f"Your {'vote' if reply.read(Gist).status == 'open' else 'answer'} is recorded."

    async def _caller(self, ballot: Ballot, member_id: str) -> Caller:
        def read(db: Connection) -> Caller:
            if admin_log.is_held(db):
                raise Refusal(Code.INVALID_STATE, "This server is a restored copy, and is not resumed.")
            if (caller := store.caller_for(db, self._service.settings, member_id)) is None:
                problem = "Your Slack account is not linked to askonce, or its link has ended."
                raise Refusal(Code.FORBIDDEN, f"{problem} Link it at {self._linking_page}")
            action = action_store.get(db, ballot.action_id)
            source = action and directory.source(db, action.source_id)
            if source and source.slack_channel != ballot.channel:
                raise Refusal(Code.FORBIDDEN, "This Source no longer takes answers from this channel.")
            return require_role(caller, REVIEWERS)

        return await self._service.read(read)

    async def _member(self, member_id: str) -> Payload:
        """Asked each time, since a member can be made a guest."""
        member: Payload = (await self._slack.call("users_info", user=member_id))["user"]
        if problem := member_problem(member, self._app.team_id):
            raise Refusal(Code.FORBIDDEN, problem)
        return member

    async def _command(self, payload: Payload) -> str:
        member_id, context = payload["user_id"], Context(self._service, OPERATOR)
        # Copied from a page or a message, it may come with its formatting.
        verb, *rest = payload["text"].replace("`", " ").replace("*", " ").lower().split() or [""]
        context = context.keyed(f"slack-{payload['trigger_id']}", [member_id, verb, rest])
        if verb == "link" and rest:
            name = (await self._member(member_id))["name"]
            email = await links.redeem(context, "".join(rest), member_id, name)
            return f"Linked. What you click here is now decided by {email}."
        if verb == "unlink":
            return f"Unlinked from {await links.unlink_member(context, member_id)}."
        if linked := await self._service.read(lambda db: store.link_to(db, member_id)):
            return f"You are linked to {linked.email}. To end that, send: {COMMAND} unlink"
        return f"Get a code at {self._linking_page} and then send: {COMMAND} link CODE"

    async def _tell(self, channel: str, member_id: str, words: str) -> None:
        if not words:
            return
        before, page, _ = words.partition(self._linking_page)
        blocks = [rich_text([line(before, link(page, page)) if page else line(words)])]
        said = {"text": escaped(words), "blocks": blocks}
        try:
            try:
                await self._slack.call("chat_postEphemeral", channel=channel, user=member_id, **said)
            except SlackError as error:
                if error.code != "user_not_in_channel":  # A public channel can be read without joining it.
                    raise
                await self._slack.call("chat_postMessage", channel=member_id, unfurl_links=False, **said)
        except SlackError as error:
            log.warning("Could not answer a click in Slack: %s", error)

    async def _is_double(self, ballot: Ballot, ts: str) -> bool:
        """A post that was given up for lost can still land, after another has taken its place."""
        with suppress(UnavailableError):
            known = await self._service.read(lambda db: store.posting(db, ballot.action_id, ballot.channel))
            return bool(known and known.shown and known.ts != ts)
        return False


async def _outcome(work: Awaitable[str]) -> tuple[str, bool]:
    """What to tell the person, and whether it worked."""
    try:
        return await work, True
    except UnavailableError:
        return _UNKNOWN, False
    except SlackError as error:
        return f"Nothing was recorded. {error} Try again.", False
    except Refusal as refusal:
        if refusal.code.status >= 500:
            return _UNKNOWN, False
        return f"Nothing was recorded. {_WORDS.get(refusal.code, refusal.message)}", False
