"""SQLite and PostgreSQL behind one small interface, and the writer that batches commits."""

from askonce.db.connection import Columns, Connection, Later, Row
from askonce.db.database import Database
from askonce.db.errors import (
    CommitUnknownError,
    ConnectionLostError,
    DatabaseError,
    OverloadedError,
    UnavailableError,
    UniqueViolationError,
    UnsuitableError,
)
from askonce.db.writer import BatchWriter

__all__ = [
    "BatchWriter",
    "Columns",
    "CommitUnknownError",
    "Connection",
    "ConnectionLostError",
    "Database",
    "DatabaseError",
    "Later",
    "OverloadedError",
    "Row",
    "UnavailableError",
    "UniqueViolationError",
    "UnsuitableError",
]
