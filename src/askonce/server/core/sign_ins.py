"""How a session began, which its label records: the way in, and then any of the marks below."""

from typing import Literal, NamedTuple

from askonce.db import Connection
from askonce.server.core.settings import Settings

Way = Literal["password", "passkey", "sso"]

FRESH_MINUTES = 10
#: A link began it: one that gave an account to its first holder, or one that took it over.
BY_INVITE, BY_RESET = "invite", "reset"
#: The provider may have let the browser through without asking anything.
SILENT = "silent"


class SignIn(NamedTuple):
    #: Empty for a session from before ways were recorded.
    way: str
    proof: str
    #: Those above, and the id of the passkey that was used.
    marks: list[str]
    at_ms: int

    def is_fresh(self, now_ms: int) -> bool:
        """Whether the person has only just proved who they are, so that this is more than a cookie."""
        return bool(self.way) and SILENT not in self.marks and now_ms - self.at_ms < FRESH_MINUTES * 60_000

    def is_allowed(self, settings: Settings) -> bool:
        return (self.way or "password") in settings.sign_in


def label(way: Way, *marks: str) -> str:
    return " ".join([way, *marks])


def proof(label: str) -> str:
    """What a session rests on. A password or a passkey that its link has only just set proves nothing."""
    way, *marks = label.split(" ")
    return next((one for one in marks if one in (BY_INVITE, BY_RESET)), way)


def of_session(db: Connection, hashed: str | None) -> SignIn | None:
    """`None` for a token, or any other credential that is not a session."""
    sql = "SELECT label, created_at_ms FROM credentials WHERE secret_hash = ? AND kind = 'session'"
    for text, at_ms in db.execute(sql, hashed or ""):
        way, *marks = text.split(" ")
        return SignIn(way, proof(text), marks, at_ms)
    return None


def end_those_by(tx: Connection, person_id: str, passkey_id: str, *, but_hash: str | None) -> None:
    tx.execute(
        "DELETE FROM credentials WHERE person_id = ? AND kind = 'session' AND label LIKE ?"
        " AND secret_hash <> ?",
        *(person_id, f"passkey {passkey_id}%", but_hash or ""),
    )
