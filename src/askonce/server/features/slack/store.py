"""The app, the Sources' channels, the people's links, and the message that each Action has."""

from collections.abc import Collection, Sequence

import msgspec
from msgspec import Struct

from askonce.db import Columns, Connection
from askonce.protocol.fields import from_ms
from askonce.protocol.slack import SlackChannel, SlackLink
from askonce.protocol.sources import SourcePolicy
from askonce.server.core import credentials
from askonce.server.core.callers import Caller
from askonce.server.core.settings import Settings
from askonce.server.core.vault import Vault

#: Signalled when the app changes.
TOPIC = "slack"

_PLANNED = Columns(action_id=str, channel=str, source_id=str)
# It is empty for a Source that has never posted. One that has left its channel still has messages there.
_HAS_NEW_POLICY = "slack_policy NOT IN ('', policy)"
_LINKS = """
    SELECT person_id, email, member_id, member_name, l.created_at_ms
    FROM slack_links AS l JOIN people ON id = person_id
"""


class App(Struct, frozen=True):
    team_id: str
    team_name: str
    bot_id: str
    bot_token: str
    app_token: str

    def __repr__(self) -> str:
        return f"App({self.team_id})"


class Posting(Struct, frozen=True):
    """What is known of an Action's message in one channel."""

    action_id: str
    channel: str
    queued_at_ms: int
    in_doubt_since_ms: int | None
    ts: str | None
    shown: str


def app(db: Connection, vault: Vault) -> App | None:
    sql = "SELECT team_id, team_name, bot_id, sealed_bot_token, sealed_app_token FROM slack_app"
    for team_id, name, bot_id, bot_token, app_token in db.execute(sql):
        return App(team_id, name, bot_id, vault.unseal(bot_token).decode(), vault.unseal(app_token).decode())
    return None


def workspace(db: Connection) -> str | None:
    return next((name for (name,) in db.execute("SELECT team_name FROM slack_app")), None)


def save_app(tx: Connection, vault: Vault, new: App) -> None:
    tx.execute("DELETE FROM slack_app")
    sealed = vault.seal(new.bot_token.encode()), vault.seal(new.app_token.encode())
    tx.execute(
        "INSERT INTO slack_app VALUES (?, ?, ?, ?, ?)", new.team_id, new.team_name, new.bot_id, *sealed
    )


def forget_workspace(tx: Connection) -> None:
    tx.execute("DELETE FROM credentials WHERE secret_hash IN (SELECT token_hash FROM slack_links)")
    tx.execute("UPDATE sources SET slack_channel = '', slack_channel_name = '', slack_policy = ''")
    for table in ("slack_app", "slack_codes", "slack_messages"):
        tx.execute(f"DELETE FROM {table}")


def channels(db: Connection) -> list[SlackChannel]:
    sql = "SELECT id, name, slack_channel, slack_channel_name FROM sources WHERE slack_channel <> ''"
    return [SlackChannel(*row) for row in db.execute(f"{sql} ORDER BY folded_name")]


def set_channel(tx: Connection, source_id: str, channel_id: str, name: str) -> None:
    sql = """
        UPDATE sources SET slack_channel = ?, slack_channel_name = ?,
            slack_policy = coalesce(nullif(slack_policy, ''), policy)
        WHERE id = ?
    """
    tx.execute(sql, channel_id, name, source_id)


def has_new_policies(db: Connection) -> bool:
    return bool(db.execute(f"SELECT 1 FROM sources WHERE {_HAS_NEW_POLICY}"))


def take_new_policies(tx: Connection) -> dict[str, SourcePolicy]:
    """The Sources whose policy has changed since this was last called, each with the one that it had."""
    rows = tx.execute(f"SELECT id, slack_policy FROM sources WHERE {_HAS_NEW_POLICY}")
    tx.execute(f"UPDATE sources SET slack_policy = policy WHERE {_HAS_NEW_POLICY}")
    return {source_id: msgspec.json.decode(policy, type=SourcePolicy) for source_id, policy in rows}


def links(db: Connection) -> list[SlackLink]:
    return _links(db, "ORDER BY email")


def link_of(db: Connection, person_id: str) -> SlackLink | None:
    return next(iter(_links(db, "WHERE person_id = ?", person_id)), None)


def link_to(db: Connection, member_id: str) -> SlackLink | None:
    return next(iter(_links(db, "WHERE member_id = ?", member_id)), None)


def caller_for(db: Connection, settings: Settings, member_id: str) -> Caller | None:
    rows = db.execute("SELECT token_hash FROM slack_links WHERE member_id = ?", member_id)
    return credentials.admit(db, settings, rows[0][0]) if rows else None


def add_link(tx: Connection, person_id: str, member_id: str, name: str, now_ms: int) -> None:
    """The link holds a token. So a click's commit checks it, and whatever stops tokens stops it too."""
    token = credentials.issue(tx, "token", person_id, now_ms, label=f"Slack: @{name}")
    row = person_id, member_id, name, credentials.hash_of(token), now_ms
    tx.execute("INSERT INTO slack_links VALUES (?, ?, ?, ?, ?)", *row)


def remove_link(tx: Connection, person_id: str) -> None:
    for (hashed,) in tx.execute("SELECT token_hash FROM slack_links WHERE person_id = ?", person_id):
        credentials.revoke_hash(tx, hashed)


def save_code(tx: Connection, person_id: str, code_hash: str, session_hash: str, until_ms: int) -> None:
    tx.execute("DELETE FROM slack_codes WHERE person_id = ?", person_id)
    tx.execute("INSERT INTO slack_codes VALUES (?, ?, ?, ?)", person_id, code_hash, session_hash, until_ms)


def spend_code(tx: Connection, code_hash: str, now_ms: int) -> Caller | None:
    """Whoever asked for the code, if they are still signed in."""
    sql = "DELETE FROM slack_codes WHERE code_hash = ? AND expires_at_ms > ? RETURNING session_hash"
    hashes = [one for (one,) in tx.execute(sql, code_hash, now_ms)]
    return next(iter(credentials.callers(tx, hashes).values()), None)


def plan_postings(tx: Connection, planned: Sequence[tuple[str, str, str]], now_ms: int) -> None:
    """Each is an Action, a channel and the Action's Source."""
    sql = f"""
        INSERT INTO slack_messages ({_PLANNED.names}, queued_at_ms, shown)
        SELECT *, ?, '' FROM batch WHERE true ON CONFLICT DO NOTHING
    """
    tx.send_batch(sql, _PLANNED, planned, now_ms)


def postings_of(db: Connection, action_ids: Collection[str]) -> list[tuple[str, str]]:
    """Each is an Action and a channel."""
    sql = "SELECT action_id, channel FROM batch CROSS JOIN slack_messages WHERE action_id = wanted"
    return [(one, channel) for one, channel in db.execute_wanted(sql, action_ids)]


def open_postings(db: Connection, source_id: str) -> list[tuple[str, str]]:
    sql = """
        SELECT action_id, channel FROM actions AS a JOIN slack_messages ON action_id = a.id
        WHERE a.source_id = ? AND environment = 'live' AND status = 'open' ORDER BY action_id
    """
    return [(one, channel) for one, channel in db.execute(sql, source_id)]


def open_messages(db: Connection, limit: int) -> list[tuple[str, str, str]]:
    """Of every Source, newest first. Each is an Action, a channel and Slack's id for the message."""
    sql = """
        SELECT action_id, channel, ts FROM slack_messages JOIN actions AS a ON a.id = action_id
        WHERE status = 'open' AND ts IS NOT NULL ORDER BY action_id DESC LIMIT ?
    """
    return [(one, channel, ts) for one, channel, ts in db.execute(sql, limit)]


def closed_postings(db: Connection, source_id: str) -> list[tuple[str, str]]:
    """Newest first."""
    sql = """
        SELECT action_id, channel FROM slack_messages AS m JOIN actions AS a ON a.id = action_id
        WHERE m.source_id = ? AND status <> 'open' ORDER BY action_id DESC
    """
    return [(one, channel) for one, channel in db.execute(sql, source_id)]


def newest_open(db: Connection, source_id: str, limit: int) -> list[str]:
    sql = "SELECT id FROM actions WHERE source_id = ? AND environment = 'live' AND status = 'open'"
    return sorted(one for (one,) in db.execute(f"{sql} ORDER BY id DESC LIMIT ?", source_id, limit))


def posting(db: Connection, action_id: str, channel: str) -> Posting | None:
    sql = "SELECT queued_at_ms, in_doubt_since_ms, ts, shown FROM slack_messages WHERE action_id = ?"
    rows = db.execute(f"{sql} AND channel = ?", action_id, channel)
    return Posting(action_id, channel, *rows[0]) if rows else None


def save_posting(tx: Connection, one: Posting) -> None:
    sql = "UPDATE slack_messages SET in_doubt_since_ms = ?, ts = ?, shown = ? WHERE action_id = ?"
    tx.execute(f"{sql} AND channel = ?", one.in_doubt_since_ms, one.ts, one.shown, one.action_id, one.channel)


def listeners(db: Connection) -> dict[str, str | None]:
    """By id, the problem of each process that is meant to listen now."""
    return dict(db.execute("SELECT id, problem FROM slack_listeners WHERE until_ms > ?", db.now_ms()))


def keep_listener(tx: Connection, listener_id: str, problem: str | None, now_ms: int, for_ms: int) -> None:
    tx.execute("DELETE FROM slack_listeners WHERE id = ? OR until_ms <= ?", listener_id, now_ms)
    tx.execute("INSERT INTO slack_listeners VALUES (?, ?, ?)", listener_id, now_ms + for_ms, problem)


def remove_listener(tx: Connection, listener_id: str) -> None:
    tx.execute("DELETE FROM slack_listeners WHERE id = ?", listener_id)


def _links(db: Connection, rest: str, *values: str) -> list[SlackLink]:
    return [
        SlackLink(person_id, email, member_id, name, from_ms(at_ms))
        for person_id, email, member_id, name, at_ms in db.execute(f"{_LINKS} {rest}", *values)
    ]
