"""What a connection is opened with, and the settings that askonce's guarantees rest on."""

import re
from collections.abc import Mapping

import psycopg
from psycopg.conninfo import conninfo_to_dict
from psycopg.pq import Conninfo

from askonce.db.urls import MALFORMED, PostgresAddress

#: Each value is an SQL expression. NULL stands for what a new session of this role would have, and `$1`
#: and `$2` come from the URL.
Settings = Mapping[str, str]

_CONNECT_DEFAULTS = {
    "connect_timeout": "5",
    # A database that vanishes without closing its sockets must not hold the writer for minutes.
    "keepalives_idle": "10",
    "keepalives_interval": "2",
    "keepalives_count": "3",
    "tcp_user_timeout": "15000",
}
_SCANS = ("enable_seqscan", "enable_bitmapscan", "enable_hashjoin", "enable_mergejoin", "enable_material")
_COMMON = {
    # What another client of a pooler has left behind must not lead to other tables, or other rights.
    "role": "NULL",
    "search_path": "$1",
    "application_name": "$2",
    # A frozen process loses its locks (5 s) before those who wait for them give up (10 s).
    "idle_in_transaction_session_timeout": "'5s'",
    "lock_timeout": "'10s'",
    "default_transaction_isolation": "'read committed'",
    "jit": "'off'",
    **dict.fromkeys(("enable_indexscan", "enable_indexonlyscan", "enable_nestloop"), "'on'"),
}
READER: Settings = {
    **_COMMON,
    **dict.fromkeys(_SCANS, "'on'"),
    "plan_cache_mode": "'auto'",
    "statement_timeout": "NULL",
    "default_transaction_read_only": "'on'",
}
WRITER: Settings = {
    **_COMMON,
    # Writers only look rows up by index. A plan made while a table was small would go on scanning it.
    **dict.fromkeys(_SCANS, "'off'"),
    "plan_cache_mode": "'force_generic_plan'",
    "statement_timeout": "'0'",  # It would cut the wait for a lock short.
    "synchronous_commit": "replace(set_config('synchronous_commit', NULL, true), 'off', 'on')",
    # An operator who has made the database read-only, to move it for instance, is obeyed.
    "transaction_read_only": "set_config('default_transaction_read_only', NULL, true)",
}
#: For a backup or a restore, on top of the above.
LASTING: Settings = {
    "idle_in_transaction_session_timeout": "'0'",
    "statement_timeout": "'0'",
    "enable_seqscan": "'on'",
}


def setting(settings: Settings, *, is_local: bool) -> bytes:
    """One statement that makes the settings."""
    calls = (f"set_config('{name}', {value}, {is_local})" for name, value in settings.items())
    return f"SELECT {', '.join(calls)}".encode()


def libpq_parameters(address: PostgresAddress) -> dict[str, str]:
    """Raises `ValueError` here, since the driver's own messages quote the URL, password included."""
    try:
        found = {name: str(value) for name, value in conninfo_to_dict(address.url).items()}
    except (psycopg.Error, UnicodeError):
        raise ValueError(MALFORMED) from None
    parameters = _CONNECT_DEFAULTS | found | dict(address.parameters) | {"client_encoding": "utf8"}
    if not re.fullmatch(r"[\d,]*", parameters.get("port", "")):
        raise ValueError(MALFORMED)
    if "," in parameters.get("host", ""):  # Or libpq would settle for a standby that answers first.
        parameters.setdefault("target_session_attrs", "primary")
    known = {option.keyword.decode() for option in Conninfo.get_defaults()}
    if unknown := [name for name in parameters if name not in known]:
        raise ValueError(
            f"The PostgreSQL URL has the parameter {unknown[0]}, which libpq does not know. "
            "Remove it, or write it by libpq's name, such as sslmode=verify-full&sslrootcert=FILE for TLS."
        )
    return parameters
