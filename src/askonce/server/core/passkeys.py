"""People's passkeys, as they are stored. Like other credentials, they concern several features."""

from msgspec import Struct
from msgspec.structs import astuple

from askonce.db import Connection, Row


class StoredPasskey(Struct, frozen=True):
    id: str
    person_id: str
    #: The authenticator's own name for it, in base64url.
    credential_id: str
    #: The host name for which it was made.
    rp_id: str
    #: A COSE key.
    public_key: bytes
    name: str
    #: Whether it may be copied between its owner's devices.
    is_synced: bool
    sign_count: int
    added_after: str
    created_at_ms: int
    used_at_ms: int | None = None


_COLUMNS = ", ".join(StoredPasskey.__struct_fields__)


def add(tx: Connection, passkey: StoredPasskey) -> None:
    values = [int(one) if isinstance(one, bool) else one for one in astuple(passkey)]
    tx.execute(f"INSERT INTO passkeys ({_COLUMNS}) VALUES ({', '.join('?' * len(values))})", *values)


def find(db: Connection, credential_id: str) -> StoredPasskey | None:
    rows = db.execute(f"SELECT {_COLUMNS} FROM passkeys WHERE credential_id = ?", credential_id)
    return _from_row(rows[0]) if rows else None


def held_by(db: Connection, person_id: str) -> list[StoredPasskey]:
    """Oldest first, with those that were made for another host name."""
    rows = db.execute(f"SELECT {_COLUMNS} FROM passkeys WHERE person_id = ? ORDER BY id", person_id)
    return [_from_row(row) for row in rows]


def every(db: Connection) -> list[StoredPasskey]:
    return [_from_row(row) for row in db.execute(f"SELECT {_COLUMNS} FROM passkeys ORDER BY id")]


def hosts(db: Connection) -> set[str]:
    return {rp_id for (rp_id,) in db.execute("SELECT DISTINCT rp_id FROM passkeys")}


def is_taken(db: Connection, credential_id: str, public_key: bytes) -> bool:
    sql = "SELECT 1 FROM passkeys WHERE credential_id = ? OR public_key = ?"
    return bool(db.execute(sql, credential_id, public_key))


def save_use(tx: Connection, used: StoredPasskey) -> None:
    """The counter never goes back, in whichever order two servers commit."""
    tx.execute(
        "UPDATE passkeys SET used_at_ms = ?, sign_count = CASE WHEN sign_count > ? THEN sign_count ELSE ? END"
        " WHERE id = ?",
        *(used.used_at_ms, used.sign_count, used.sign_count, used.id),
    )


def rename(tx: Connection, passkey_id: str, name: str) -> None:
    tx.execute("UPDATE passkeys SET name = ? WHERE id = ?", name, passkey_id)


def remove(tx: Connection, passkey_id: str) -> None:
    tx.execute("DELETE FROM passkeys WHERE id = ?", passkey_id)


def _from_row(row: Row) -> StoredPasskey:
    passkey_id, person_id, credential_id, rp_id, public_key, name, is_synced, *rest = row
    return StoredPasskey(
        passkey_id, person_id, credential_id, rp_id, bytes(public_key), name, bool(is_synced), *rest
    )
