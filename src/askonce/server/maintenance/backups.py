"""Backup and restore. Whatever the engine, a backup is one SQLite file, with a manifest as one more table."""

import os
import sqlite3
from collections.abc import Iterator, Mapping
from contextlib import closing, contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

import msgspec
from msgspec import Struct

from askonce.db import Connection, Database, DatabaseError
from askonce.db.sqlite import SQLiteConnection, require_recent_sqlite
from askonce.protocol.fields import Timestamp, from_ms, to_ms
from askonce.server.core import admin_log, credentials, moved, schema
from askonce.server.core.callers import OPERATOR
from askonce.server.core.settings import DATABASE_FILE, SECRET_KEY_FILE, Settings, SetupError, data_folder
from askonce.server.core.vault import Vault
from askonce.server.core.version import VERSION
from askonce.server.features.actions.store import allowances
from askonce.server.features.receipts import store as receipt_keys
from askonce.server.maintenance.copying import (
    Progress,
    copy,
    require_empty,
    require_known_version,
    transaction,
)


class Manifest(Struct):
    askonce_version: str
    made_at: Timestamp
    secret_key: str | None
    #: What each table held, so that damage to the file is found at restore.
    digests: dict[str, str]
    rows: int


class _BackupFile(SQLiteConnection):
    """Opened with no journal, so that it is one file, and can be read from storage that cannot be written."""

    def __init__(self, path: Path, *, writes: bool) -> None:
        require_recent_sqlite()
        mode = "mode=rw" if writes else "immutable=1"
        self.driver = sqlite3.connect(f"{path.absolute().as_uri()}?{mode}", uri=True, isolation_level=None)
        if writes:
            self.execute("PRAGMA journal_mode = OFF")
            self.execute("PRAGMA cache_size = -65536")


def existing_settings(environ: Mapping[str, str] = os.environ) -> Settings:
    """The settings of a server that has been set up. In the wrong folder, nothing is made or copied."""
    url = environ.get("ASKONCE_DATABASE_URL", "").strip()
    path = Database(url).sqlite_path if url else data_folder(environ) / DATABASE_FILE
    if path and not path.exists():
        raise SetupError(f"There is no database at {path}. Set ASKONCE_DATA as the server has it.")
    if not _secret_key_in_place(environ):
        raise SetupError(
            "There is no secret key. Set ASKONCE_DATA or ASKONCE_SECRET_KEY as the server has it."
        )
    return Settings.load(environ)


def back_up(settings: Settings, path: Path, progress: Progress, *, with_key: bool = True) -> Manifest:
    """Copy the database as it is at one moment, while servers go on writing to it."""
    with (
        _new_private_file(path) as draft,
        closing(_BackupFile(draft, writes=True)) as target,
        transaction(Database(settings.database_url), writes=False) as source,
    ):
        require_known_version(source)
        made_at = from_ms(source.now_ms())  # After the first read, so nothing in the copy is later.
        if moved.is_sealed(source):
            raise SetupError(
                "This database has moved to PostgreSQL, so its backup would be out of date. "
                "Set ASKONCE_DATABASE_URL as the server has it."
            )
        receipt_keys.newest(source, Vault(settings.secret_key))  # With the wrong key, a backup is useless.
        target.begin()
        copied = copy(source, target, progress)
        manifest = Manifest(
            askonce_version=VERSION,
            made_at=made_at,
            secret_key=settings.secret_key if with_key else None,
            digests={name: str(digest) for name, digest in copied.items()},
            rows=sum(digest.rows for digest in copied.values()),
        )
        target.execute("CREATE TABLE backup (manifest TEXT NOT NULL)")
        target.execute("INSERT INTO backup VALUES (?)", msgspec.json.encode(manifest).decode())
        target.execute("COMMIT")
    return manifest


def restore(
    path: Path, progress: Progress, environ: Mapping[str, str] = os.environ, *, nothing_ran: bool = False
) -> Manifest:
    """Fill the empty database that `environ` names. Nothing that exists is ever overwritten.

    Unless `nothing_ran` after the backup was made, no worker will get an approval that it holds, its
    sessions and grants are ended, and nothing is sent until an admin resumes.
    """
    with closing(_BackupFile(path, writes=False)) as source:
        manifest = _manifest_of(source, path)
        in_place = _secret_key_in_place(environ)
        if not (secret_key := in_place or manifest.secret_key):
            raise SetupError("This backup was made without the secret key. Set ASKONCE_SECRET_KEY to it.")
        database = Database(Settings.load({**environ, "ASKONCE_SECRET_KEY": secret_key}).database_url)
        with transaction(database, writes=True) as target:
            require_empty(target)
            _require_fitting_key(source, secret_key)
            copied = copy(source, target, progress)
            if {name: str(digest) for name, digest in copied.items()} != manifest.digests:
                raise SetupError(f"{path} has been damaged since it was made. Nothing was restored.")
            kind = admin_log.RELOCATED if nothing_ran else admin_log.RESTORED
            at_ms = max(target.now_ms(), to_ms(manifest.made_at))  # This machine's clock may be behind.
            schema.migrate(target)
            vault = Vault(secret_key)
            admin_log.add(target, vault, OPERATOR.actor, kind, {"backup_made_at": manifest.made_at}, at_ms)
            if not nothing_ran:
                credentials.revoke_sessions(target)
                allowances.end_all_grants(target)
                if not admin_log.is_held(target):
                    admin_log.add(target, vault, OPERATOR.actor, admin_log.HELD, {}, at_ms)
            if not in_place:
                data_folder(environ).mkdir(mode=0o700, parents=True, exist_ok=True)
                with _new_private_file(data_folder(environ) / SECRET_KEY_FILE) as draft:
                    draft.write_text(f"{secret_key}\n", encoding="utf-8")
    return manifest


def _manifest_of(backup: Connection, path: Path) -> Manifest:
    try:
        [(text,)] = backup.execute("SELECT manifest FROM backup")
        return msgspec.json.decode(text, type=Manifest)
    except (DatabaseError, ValueError, msgspec.DecodeError) as error:
        raise SetupError(
            f"{path} is damaged, or was not made by `askonce admin backup` ({error})."
        ) from error


def _secret_key_in_place(environ: Mapping[str, str]) -> str | None:
    if environ.get("ASKONCE_SECRET_KEY", "").strip() or (data_folder(environ) / SECRET_KEY_FILE).exists():
        return Settings.load(environ).secret_key
    return None


def _require_fitting_key(backup: Connection, secret_key: str) -> None:
    try:
        receipt_keys.newest(backup, Vault(secret_key))
    except SetupError:
        raise SetupError(
            "The secret key that is set here is not this backup's. Nothing was restored. Unset "
            "ASKONCE_SECRET_KEY and use a new ASKONCE_DATA folder, or set the backup's own key."
        ) from None


@contextmanager
def _new_private_file(path: Path) -> Iterator[Path]:
    """A draft that takes the name `path` once it is whole and on disk. Only its owner can read it."""
    with TemporaryDirectory(dir=path.parent, prefix=f".{path.name}.") as folder:
        draft = Path(folder, "draft")
        draft.touch(0o600)
        yield draft
        _sync(draft)
        path.touch(0o600, exist_ok=False)  # Never in place of another file.
        draft.replace(path)
    if os.name != "nt":
        _sync(path.parent)


def _sync(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
