"""The move from SQLite to PostgreSQL."""

from askonce.db import Database
from askonce.server.core import moved
from askonce.server.core.settings import Settings, SetupError
from askonce.server.core.vault import Vault
from askonce.server.features.receipts import store as receipt_keys
from askonce.server.maintenance.copying import Progress, copy, transaction


def move(settings: Settings, target_url: str, progress: Progress) -> int:
    """Copy everything, seal the SQLite file, and say how many rows there were.

    SQLite's write lock is held from before the first row is read until the seal is on. So a write is either
    in the copy, or is refused with 503 and retried by its client. PostgreSQL commits first: if this is cut
    short, the SQLite file is still the one in use, and is whole.
    """
    old, new = Database(settings.database_url), Database(target_url)
    if not old.sqlite_path:
        raise SetupError(
            "The server is on PostgreSQL already. Run this with the settings that it had on SQLite."
        )
    if new.sqlite_path:
        raise SetupError("The target must be PostgreSQL: postgresql://user@host/name.")
    new.connect(writes=False).close()  # Writes are not held up for a target that cannot be reached.
    with transaction(old, writes=True) as source, transaction(new, writes=True) as target:
        if moved.is_sealed(source):
            raise SetupError(moved.NOTICE)
        copied = copy(source, target, progress)
        receipt_keys.newest(target, Vault(settings.secret_key))
        moved.seal(source, copied)
    return sum(digest.rows for digest in copied.values())
