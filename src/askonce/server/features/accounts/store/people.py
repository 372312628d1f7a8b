"""The people who decide."""

from askonce.db import Connection, Row
from askonce.server.core import directory
from askonce.server.core.callers import Person
from askonce.server.features.accounts.rules.people import Account

_SELECT_ACCOUNT = f"""
    SELECT password_hash, oidc_issuer, oidc_subject, created_at_ms, signed_in_at_ms, vouched_until_ms,
        EXISTS (SELECT 1 FROM passkeys WHERE person_id = p.id), sealed_refresh_token IS NOT NULL,
        {directory.PERSON_COLUMNS} FROM people AS p
"""


def add(tx: Connection, person: Person, now_ms: int) -> None:
    tx.execute(
        "INSERT INTO people (id, email, display_name, is_admin, is_active, created_at_ms, other_names,"
        " is_auditor) VALUES (?, ?, ?, ?, ?, ?, ?, ?)",
        *(person.id, person.email, person.display_name, int(person.is_admin), int(person.is_active), now_ms),
        *("\n".join(person.other_names), int(person.is_auditor)),
    )


def save(tx: Connection, account: Account) -> None:
    person = account.person
    tx.execute(
        "UPDATE people SET display_name = ?, is_admin = ?, is_active = ?, password_hash = ?,"
        " oidc_issuer = ?, oidc_subject = ?, signed_in_at_ms = ?, other_names = ?, is_auditor = ?"
        " WHERE id = ?",
        *(person.display_name, int(person.is_admin), int(person.is_active), account.password_hash),
        *(account.oidc_issuer, account.oidc_subject, account.signed_in_at_ms),
        *("\n".join(person.other_names), int(person.is_auditor), person.id),
    )


def save_groups(tx: Connection, person: Person) -> None:
    tx.execute("UPDATE people SET group_names = ? WHERE id = ?", "\n".join(person.groups), person.id)


def account(db: Connection, id_or_email: str) -> Account | None:
    rows = db.execute(f"{_SELECT_ACCOUNT} WHERE id = ? OR email = ?", id_or_email, id_or_email)
    return _account(rows[0]) if rows else None


def account_at_provider(db: Connection, issuer: str, subject: str) -> Account | None:
    rows = db.execute(f"{_SELECT_ACCOUNT} WHERE oidc_issuer = ? AND oidc_subject = ?", issuer, subject)
    return _account(rows[0]) if rows else None


def accounts(db: Connection) -> list[Account]:
    return [_account(row) for row in db.execute(f"{_SELECT_ACCOUNT} ORDER BY email")]


def _account(row: Row) -> Account:
    return Account(directory.person_from_row(*row[8:]), *row[:6], *map(bool, row[6:8]))
