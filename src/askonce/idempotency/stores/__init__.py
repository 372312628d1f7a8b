"""Where keys are kept."""

from askonce.idempotency.stores.base import Store

__all__ = ["Store", "open_store"]


def open_store(url: str) -> Store:
    """The store that a URL names. Nothing connects until it is used."""
    url = url.strip()
    scheme = url.partition("://")[0]
    if scheme == "memory":
        from askonce.idempotency.stores.memory import MemoryStore

        return MemoryStore()
    # SQLAlchemy's spelling, postgresql+psycopg://…, names the same database.
    if (engine := scheme.partition("+")[0]) in ("sqlite", "postgresql", "postgres"):
        from askonce.idempotency.stores.sql import SQLStore

        return SQLStore(engine + url.removeprefix(scheme))
    if scheme in ("redis", "rediss", "valkey", "valkeys", "unix"):
        from askonce.idempotency.stores.redis import RedisStore

        return RedisStore(scheme.replace("valkey", "redis") + url.removeprefix(scheme))
    raise ValueError("A store URL starts with sqlite:///, postgresql://, redis://, rediss:// or memory://.")
