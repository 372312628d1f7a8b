"""What the Slack app must be, and what is wrong with a token, a channel or a member."""

import re
from collections.abc import Mapping
from typing import Any

from askonce.protocol.errors import invalid
from askonce.protocol.slack import ConnectSlack

COMMAND = "/askonce"
SCOPES = {
    "chat:write": "post and update messages",
    "commands": f"offer {COMMAND}",
    "users:read": "tell members from guests",
    "channels:read": "find a public channel",
    "groups:read": "find a private channel",
    "channels:history": "find a post that Slack did not confirm, in a public channel",
    "groups:history": "find a post that Slack did not confirm, in a private channel",
}
MANIFEST = {
    "display_information": {"name": "askonce", "description": "Approve and reject from Slack."},
    "features": {
        "app_home": {"messages_tab_enabled": True, "messages_tab_read_only_enabled": True},
        "bot_user": {"display_name": "askonce"},
        "slash_commands": [
            {"command": COMMAND, "description": "Link your account", "usage_hint": "link CODE | unlink"}
        ],
    },
    "oauth_config": {"scopes": {"bot": list(SCOPES)}},
    "settings": {
        "interactivity": {"is_enabled": True},
        "socket_mode_enabled": True,
        "token_rotation_enabled": False,
    },
}
INVITE = "The app is not in the channel. In the channel, send: /invite @askonce"

_KINDS = {"xoxb-": "a bot token", "xapp-": "an app-level token", "xoxp-": "a user's token"}
_WHERE = {
    "bot_token": ("xoxb-", "the Bot User OAuth Token, under OAuth & Permissions"),
    "app_token": ("xapp-", "an app-level token, under Basic Information"),
}


def checked_tokens(body: ConnectSlack) -> ConnectSlack:
    """No message quotes a token."""
    tokens = {field: getattr(body, field).strip() for field in _WHERE}
    if tokens["bot_token"].startswith("xapp-") and tokens["app_token"].startswith("xoxb-"):
        raise invalid("bot_token", "the two tokens are swapped: the bot token begins with xoxb-.")
    for field, (prefix, wanted) in _WHERE.items():
        if not re.fullmatch(f"{prefix}[A-Za-z0-9-]+", token := tokens[field]):
            kind = None if token.startswith(prefix) else _KINDS.get(token[:5])
            raise invalid(field, f"is {kind or 'no such token'}. Give {wanted}; it begins with {prefix}.")
    return ConnectSlack(**tokens)


def are_of_different_apps(app_token: str, bots_app_id: str) -> bool:
    """An app-level token spells out its app's id. Slack does not promise that, so another form passes."""
    found = re.match(r"xapp-\d+-(A[A-Z0-9]+)-", app_token)
    return bool(found and found[1] != bots_app_id)


def missing_scopes(granted: str) -> str | None:
    have = granted.replace(",", " ").split()
    if missing := [f"{scope} (to {use})" for scope, use in SCOPES.items() if scope not in have]:
        return f"The app lacks {', '.join(missing)}. Add that under OAuth & Permissions, and reinstall it."
    return None


def channel_named(text: str) -> str:
    """A name or an id, in lower case, from `#name`, `name`, an id, or a link to the channel."""
    link = re.search(r"^https://.*?/([CG][A-Z0-9]{6,})(?:[/?#]|$)", text.strip())
    return (link[1] if link else text.strip().removeprefix("#")).lower()


def is_shared_outside(channel: Mapping[str, Any]) -> bool:
    return bool(channel.get("is_ext_shared") or channel.get("is_pending_ext_shared"))


def channel_problem(channel: Mapping[str, Any]) -> str | None:
    if channel.get("is_archived"):
        return "The channel is archived."
    if not channel.get("is_member"):
        return INVITE
    if is_shared_outside(channel):
        return "The channel is shared with another organization, whose people would read the questions."
    return None


def member_problem(member: Mapping[str, Any], team_id: str) -> str | None:
    """Only a full member of the workspace may decide: it alone controls who holds such an account."""
    teams = [member.get("team_id"), *member.get("enterprise_user", {}).get("teams", ())]
    if member.get("is_stranger") or team_id not in teams:
        return "Your Slack account belongs to another workspace, so it cannot be used with askonce."
    if member.get("is_restricted") or member.get("is_ultra_restricted"):
        return "A guest's Slack account cannot be used with askonce. Use its pages instead."
    if member.get("deleted") or member.get("is_bot"):
        return "Only an active person's Slack account can be used with askonce."
    return None
