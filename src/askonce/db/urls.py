"""Database URLs as people paste them: libpq's own, SQLAlchemy's, asyncpg's and Prisma's.

A URL holds a password, so no error quotes any of it but a parameter's name.
"""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from urllib.parse import quote, unquote

_FORMS = "A database URL is sqlite:///path/to/file or postgresql://user@host/name."
MALFORMED = (
    "The PostgreSQL URL is malformed. Write postgresql://user:password@host:port/name, "
    "and percent-encode any / or % in the password."
)
_SQLITE_SCHEMES = ("sqlite", "sqlite3", "sqlite+aiosqlite", "sqlite+pysqlite")
# These tune another driver's pool or caches, and say nothing of where the database is or how to trust it.
_DRIVER_ONLY = frozenset({
    "async_fallback", "cached_statements", "check_same_thread", "command_timeout", "connection_limit",
    "detect_types", "isolation_level", "max_cacheable_statement_size", "max_cached_statement_lifetime",
    "max_connection_lifetime", "max_idle_connection_lifetime", "max_size", "min_size", "pgbouncer",
    "pool_timeout", "prepare_threshold", "prepared_statement_cache_size", "socket_timeout",
    "statement_cache_size", "timeout",
})  # fmt: skip
_SSL_MODES = ("disable", "allow", "prefer", "require", "verify-ca", "verify-full")
_SSL_SPELLINGS = {
    "true": "require",
    "1": "require",
    "no-verify": "require",
    "false": "disable",
    "0": "disable",
}
_SEARCH_PATH_OPTION = re.compile(r"(?:^|\s)(?:-c\s*|--)search_path=((?:\\.|\S)+)")


@dataclass(frozen=True)
class PostgresAddress:
    #: The URL as libpq reads it, up to its query.
    url: str = field(repr=False)
    #: The query, by libpq's names.
    parameters: Mapping[str, str] = field(repr=False)
    #: As connection parameters, a pooler would refuse the first, and leave the second to its next client.
    search_path: str | None
    application_name: str


def parse(url: str) -> Path | PostgresAddress:
    """A SQLite file, or a PostgreSQL database. Raises `ValueError`."""
    scheme, _, rest = url.strip().partition("://")
    if scheme.lower() in _SQLITE_SCHEMES and rest.startswith("/"):
        return _sqlite_path(rest[1:])
    if scheme.lower().partition("+")[0] in ("postgresql", "postgres") and "://" in url:
        return _postgres_address(rest)
    raise ValueError(_FORMS)


def _sqlite_path(name: str) -> Path:
    # A question mark is also a legal part of a file's name.
    if (query := re.search(r"\?(\w+=[^/]*)$", name)) and not Path(name).expanduser().exists():
        name = name[: query.start()]
        if unknown := [key for key, _ in _pairs(query[1]) if key not in _DRIVER_ONLY]:
            raise ValueError(f"askonce cannot honour the parameter {unknown[0]} of a SQLite URL; remove it.")
    if name in ("", ":memory:"):
        raise ValueError(_FORMS)
    return Path(name).expanduser().absolute()


def _postgres_address(rest: str) -> PostgresAddress:
    parts = re.fullmatch(r"(?:([^/]*)@)?([^?@]*)(?:\?((?:\w+=[^&]*+&?)*+))?", rest)
    if not parts:
        raise ValueError(MALFORMED)
    login, place, query = parts.groups("")
    if login.endswith(":***"):
        raise ValueError(
            "The PostgreSQL URL has *** for its password, as SQLAlchemy prints it. "
            "Use url.render_as_string(hide_password=False)."
        )
    pairs = [(key, value) for key, value in _pairs(query) if key not in _DRIVER_ONLY]
    parameters = dict(pairs)
    ssl = parameters.pop("ssl", None)
    if ssl is not None and _ssl_mode(parameters.setdefault("sslmode", ssl)) != _ssl_mode(ssl):
        raise ValueError("The PostgreSQL URL's ssl and sslmode differ; keep one of them.")
    if "sslmode" in parameters:
        parameters["sslmode"] = _ssl_mode(parameters["sslmode"])
    # SQLAlchemy lists several servers as host=a:5432&host=b:5432.
    if hosts := [
        m for key, value in pairs if key == "host" and (m := re.fullmatch(r"([^:/]+):(\d+)", value))
    ]:
        parameters |= {"host": ",".join(m[1] for m in hosts), "port": ",".join(m[2] for m in hosts)}
    search_path, name = _take_search_path(parameters), parameters.pop("application_name", "askonce")
    return PostgresAddress(f"postgresql://{quote(login, safe=':%')}@{place}", parameters, search_path, name)


def _pairs(query: str) -> list[tuple[str, str]]:
    """As libpq reads them: a plus sign stays one, since it may be part of a password."""
    return [(key, unquote(value)) for key, value in re.findall(r"(\w+)=([^&]*)", query)]


def _ssl_mode(value: str) -> str:
    spelling = value.lower().replace("_", "-")
    if (mode := _SSL_SPELLINGS.get(spelling, spelling)) not in _SSL_MODES:
        raise ValueError(f"The PostgreSQL URL's ssl or sslmode must be one of {', '.join(_SSL_MODES)}.")
    return mode


def _take_search_path(parameters: dict[str, str]) -> str | None:
    search_path = parameters.pop("search_path", None)
    if schema := parameters.pop("schema", None):
        search_path = '"' + schema.replace('"', '""') + '"'
    options = parameters.pop("options", "").replace("-c+", "-c ").replace("+-", " -")  # SQLAlchemy's spaces.
    for value in _SEARCH_PATH_OPTION.findall(options):
        search_path = re.sub(r"\\(.)", r"\1", value)
    if others := _SEARCH_PATH_OPTION.sub("", options).strip():
        parameters["options"] = others
    return search_path
