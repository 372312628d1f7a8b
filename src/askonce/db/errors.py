"""Driver errors, sorted by what the caller may do next."""


class DatabaseError(Exception):
    """A statement failed and its transaction was rolled back."""


class UniqueViolationError(DatabaseError):
    """A unique index refused a row."""


class DeadlockError(DatabaseError):
    """It was ended so that another could go on. Running it again at once may well work."""


class TooMuchError(DatabaseError):
    """More was read than `Connection.allowance` had room for."""


class UnavailableError(DatabaseError):
    """The database cannot serve now (down, full, locked for too long). Trying later may work."""


class UnsuitableError(UnavailableError):
    """The database is too old or wrongly set up, so waiting won't help. The message gives the fix."""


class LockedError(UnavailableError):
    """Another transaction has held a lock for longer than this one would wait."""


class ClockJumpError(UnavailableError):
    """The database's clock has jumped, and is not believed yet. The message is safe to show."""


class OverloadedError(UnavailableError):
    """The writer's queue is full, or the writer has stopped. The command was not queued."""


class ConnectionLostError(UnavailableError):
    """An open connection broke before COMMIT, so nothing was written."""


class CommitUnknownError(UnavailableError):
    """COMMIT was sent and not confirmed. The work may be stored, so it must not be run again blindly."""
