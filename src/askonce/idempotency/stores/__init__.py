"""Where keys are kept."""

from askonce.idempotency.rules.records import Read, Record, Reserve, State, StoreCommand, StoreReply, Update
from askonce.idempotency.stores.base import Store

__all__ = [
    "Read",
    "Record",
    "Reserve",
    "State",
    "Store",
    "StoreCommand",
    "StoreReply",
    "Update",
    "open_store",
]


def open_store(url: str) -> Store:
    """The store that a URL names. Nothing connects until it is used."""
    url = url.strip()
    scheme, separator, rest = url.partition("://")
    scheme = scheme.lower()
    if scheme == "memory":
        from askonce.idempotency.stores.memory import MemoryStore

        return MemoryStore()
    if scheme.partition("+")[0] in ("sqlite", "postgresql", "postgres"):
        from askonce.idempotency.stores.sql import SQLStore

        return SQLStore(url)
    if scheme in ("redis", "rediss", "valkey", "valkeys", "unix"):
        from askonce.idempotency.stores.redis import RedisStore

        return RedisStore(scheme.replace("valkey", "redis") + separator + rest)
    if scheme == "django":
        raise ValueError("A django:// URL works only inside the Django project. Give the database's own URL.")
    raise ValueError("A store URL starts with sqlite:///, postgresql://, redis://, rediss:// or memory://.")
