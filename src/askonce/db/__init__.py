"""SQLite and PostgreSQL behind one small interface, and the writer that batches commits."""

from askonce.db.connection import Columns, Connection, Later, Row
from askonce.db.database import Database
from askonce.db.errors import (
    ClockJumpError,
    CommitUnknownError,
    ConnectionLostError,
    DatabaseError,
    LockedError,
    OverloadedError,
    UnavailableError,
    UniqueViolationError,
    UnsuitableError,
)
from askonce.db.writer import BatchWriter

__all__ = [
    "BatchWriter",
    "ClockJumpError",
    "Columns",
    "CommitUnknownError",
    "Connection",
    "ConnectionLostError",
    "Database",
    "DatabaseError",
    "Later",
    "LockedError",
    "OverloadedError",
    "Row",
    "UnavailableError",
    "UniqueViolationError",
    "UnsuitableError",
]
