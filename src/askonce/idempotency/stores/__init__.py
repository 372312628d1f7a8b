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
    "scheme_of",
]


def scheme_of(store: object) -> str:
    """Of a store's URL, without any driver's name. Empty for a `Store`."""
    return store.strip().lower().partition(":")[0].partition("+")[0] if isinstance(store, str) else ""


def open_store(url: str) -> Store:
    """The store that a URL names. Nothing connects until it is used."""
    url = url.strip()
    scheme = scheme_of(url)
    if scheme == "memory":
        from askonce.idempotency.stores.memory import MemoryStore

        return MemoryStore()
    if scheme in ("sqlite", "postgresql", "postgres"):
        from askonce.idempotency.stores.sql import SQLStore

        return SQLStore(url)
    if scheme in ("redis", "rediss", "valkey", "valkeys", "unix"):
        from askonce.idempotency.stores.redis import RedisStore

        return RedisStore(scheme.replace("valkey", "redis") + "://" + url.partition("://")[2])
    if scheme == "django":
        raise ValueError("A django:// URL works only inside the Django project. Give the database's own URL.")
    raise ValueError("A store URL starts with sqlite:///, postgresql://, redis://, rediss:// or memory://.")
