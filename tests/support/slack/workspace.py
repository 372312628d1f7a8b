"""One workspace with one app: its state, and the methods of the Web API, each with its scope and rate."""

import itertools
import math
import time
from collections import defaultdict

from tests.support.slack.blocks import Refused, require_new_ids, require_valid, require_valid_view

TEAM, APP, BOT = "T0STANDIN", "A0STANDIN", "B0STANDIN"
BOT_TOKEN, APP_TOKEN = "xoxb-1-standin", f"xapp-1-{APP}-1-standin"
OTHER_APPS_TOKEN = "xapp-1-A0ANOTHER-1-standin"
TRIGGER_SECONDS = 3

# The scope that each method needs, and its calls a minute. `{}` is channels or groups.
_METHODS = {
    "auth.test": (None, 600),
    "apps.connections.open": (None, 50),
    "bots.info": ("users:read", 50),
    "users.info": ("users:read", 100),
    "users.conversations": ("{}:read", 50),
    "conversations.info": ("{}:read", 50),
    "conversations.history": ("{}:history", 50),
    "chat.postMessage": ("chat:write", 600),
    "chat.update": ("chat:write", 50),
    "chat.delete": ("chat:write", 50),
    "chat.postEphemeral": ("chat:write", 100),
    "views.open": (None, 100),
}


class Workspace:
    def __init__(self, scopes):
        self.now = time.time
        self.scopes = set(scopes)
        self.tokens = {BOT_TOKEN, APP_TOKEN, OTHER_APPS_TOKEN}
        self.channels, self.members = {}, {}
        #: By channel or, if direct, by member, oldest first; and by member.
        self.messages, self.ephemerals, self.views = defaultdict(list), defaultdict(list), {}
        #: Each method and channel that was called; and each call that came too fast.
        self.calls, self.too_fast = [], []
        self.socket_url, self.tickets = "", set()
        self._numbers = itertools.count(1)
        self._triggers, self._called_at = {}, defaultdict(list)

    def add_channel(self, name, **facts):
        channel = {"id": f"C{next(self._numbers):08}", "name": name, "is_member": True, **facts}
        self.channels[channel["id"]] = channel
        return channel

    def add_member(self, name, **facts):
        member = {"id": f"U{next(self._numbers):08}", "name": name, "team_id": TEAM, **facts}
        self.members[member["id"]] = member
        return member

    def new_trigger(self, member):
        self._triggers[trigger := f"{next(self._numbers)}.trigger"] = member["id"], self.now()
        return trigger

    def call(self, method, token, given):
        if method not in _METHODS:
            raise Refused("unknown_method")
        self.calls.append((method, given.get("channel")))
        if token not in self.tokens:
            raise Refused("invalid_auth")
        if token.startswith("xapp-") != (method == "apps.connections.open"):
            raise Refused("not_allowed_token_type")
        scope, rate = _METHODS[method]
        is_private = self.channels.get(given.get("channel"), {}).get("is_private")
        if scope and (scope := scope.format("groups" if is_private else "channels")) not in self.scopes:
            raise Refused("missing_scope", needed=scope)
        self._limit(method, rate, 60)
        return {"ok": True, **getattr(self, "_" + method.replace(".", "_").lower())(given)}

    def _limit(self, what, most, seconds):
        recent = self._called_at[what] = [at for at in self._called_at[what] if at > self.now() - seconds]
        if len(recent) >= most:
            self.too_fast.append(what)
            raise Refused("ratelimited", 429, retry_after=math.ceil(recent[0] + seconds - self.now()))
        recent.append(self.now())

    def _channel(self, given, *, to_write=False):
        channel = self.channels.get(given["channel"])
        if not channel or (channel.get("is_private") and not channel["is_member"]):
            raise Refused("channel_not_found")
        if to_write and (channel.get("is_archived") or not channel["is_member"]):
            raise Refused("is_archived" if channel["is_member"] else "not_in_channel")
        return channel

    def _message(self, given):
        for message in self.messages[self._channel(given, to_write=True)["id"]]:
            if message["ts"] == given["ts"]:
                return message
        raise Refused("message_not_found")

    def _auth_test(self, given):
        return {"team": "Stand-in", "team_id": TEAM, "bot_id": BOT, "user_id": "U0BOT"}

    def _bots_info(self, given):
        return {"bot": {"id": BOT, "app_id": APP}}

    def _apps_connections_open(self, given):
        self.tickets.add(ticket := str(next(self._numbers)))
        return {"url": f"{self.socket_url}?ticket={ticket}"}

    def _users_info(self, given):
        if given["user"] not in self.members:
            raise Refused("user_not_found")
        return {"user": self.members[given["user"]]}

    def _users_conversations(self, given):
        joined = [{"id": id, "name": one["name"]} for id, one in self.channels.items() if one["is_member"]]
        return _page("channels", joined, given)

    def _conversations_info(self, given):
        return {"channel": self._channel(given)}

    def _conversations_history(self, given):
        found = reversed(self.messages[self._channel(given, to_write=True)["id"]])
        return _page("messages", [one for one in found if float(one["ts"]) > float(given["oldest"])], given)

    def _chat_postmessage(self, given):
        if given["channel"] in self.members:
            self.messages[given["channel"]].append(given)
            return {}
        channel = self._channel(given, to_write=True)["id"]
        require_valid(given.get("blocks", []))
        self._limit(channel, 1, 1)
        if "thread_ts" in given:
            self._message(given | {"ts": given["thread_ts"]}).setdefault("replies", []).append(given)
            return {}
        ts = f"{int(self.now())}.{next(self._numbers):06}"
        self.messages[channel].append({**given, "ts": ts, "bot_id": BOT})
        return {"channel": channel, "ts": ts}

    def _chat_update(self, given):
        require_valid(given["blocks"])
        if len(given["text"].encode()) > 4000:
            raise Refused("msg_too_long")
        require_new_ids(self._message(given)["blocks"], given["blocks"])
        self._message(given).update(given)
        return {"ts": given["ts"]}

    def _chat_delete(self, given):
        self.messages[given["channel"]].remove(self._message(given))
        return {}

    def _chat_postephemeral(self, given):
        self._channel(given, to_write=True)
        if self.members[given["user"]].get("has_not_joined"):
            raise Refused("user_not_in_channel")
        require_valid(given.get("blocks", []))
        self.ephemerals[given["user"]].append(given)
        return {}

    def _views_open(self, given):
        require_valid_view(given["view"])
        if given["trigger_id"] not in self._triggers:
            raise Refused("exchanged_trigger_id")
        member_id, at = self._triggers.pop(given["trigger_id"])
        if self.now() > at + TRIGGER_SECONDS:
            raise Refused("expired_trigger_id")
        self.views[member_id] = {**given["view"], "id": f"V{next(self._numbers):08}"}
        return {"view": self.views[member_id]}


def _page(name, items, given):
    """Slack may give fewer than were asked for."""
    start = int(given.get("cursor") or 0)
    cursor = str(start + 20) if items[start + 20 :] else ""
    return {name: items[start : start + 20], "response_metadata": {"next_cursor": cursor}}
