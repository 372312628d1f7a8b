"""PostgreSQL: many writers, kept apart by advisory locks and row locks."""

from askonce.extras import needs_extra

with needs_extra("postgres", "PostgreSQL"):
    from askonce.db.postgres.connection import PostgresConnection
    from askonce.db.postgres.settings import libpq_parameters

__all__ = ["PostgresConnection", "libpq_parameters"]
