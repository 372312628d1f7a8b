"""The store `django://ALIAS`: one of the application's own `DATABASES`."""

import re
from collections.abc import Callable
from functools import cache
from typing import Any
from urllib.parse import quote, unquote, urlencode, urlsplit

from django.conf import settings
from django.core.exceptions import ImproperlyConfigured
from django.db import DEFAULT_DB_ALIAS, connections

from askonce.idempotency.django.testing import client_on_test_database, is_testing
from askonce.idempotency.runs.open_stores import client_for
from askonce.idempotency.runs.store_client import StoreClient
from askonce.idempotency.stores import scheme_of

_LIBPQ_NAMES = {"NAME": "dbname", "USER": "user", "PASSWORD": "password", "HOST": "host", "PORT": "port"}
# Options that Django or its driver takes for itself.
_NOT_FOR_LIBPQ = {
    "assume_role", "context", "cursor_factory", "isolation_level", "pool", "prepare_threshold",
    "server_side_binding",
}  # fmt: skip


def client_finder(store: str) -> Callable[[], StoreClient]:
    alias = store.strip().partition(":")[2].strip("/") or DEFAULT_DB_ALIAS
    real = cache(lambda: client_for(url_of(alias)))
    return lambda: client_on_test_database(alias) if is_testing() else real()


def for_tests(store: Any) -> Any:
    """Under Django's test runner, keys go to the test database, also where the store is a database's URL."""
    if not isinstance(store, str) or not is_testing():
        return store
    scheme = scheme_of(store)
    vendor = "postgresql" if scheme == "postgres" else scheme
    aliases = [each.alias for each in connections.all() if each.vendor == vendor]
    # The runner has overwritten each NAME: by default with this one, and a number if it runs in parallel.
    test_name = re.compile(rf"test_{re.escape(unquote(urlsplit(store).path[1:]))}(_\d+)?")
    named = [each for each in aliases if test_name.fullmatch(str(connections[each].settings_dict["NAME"]))]
    return f"django://{(named or aliases)[0]}" if aliases else store


def url_of(alias: str) -> str:
    if alias not in settings.DATABASES:
        raise ImproperlyConfigured(f"The idempotency store is the database {alias!r}, which DATABASES lacks.")
    vendor, database = connections[alias].vendor, connections[alias].settings_dict
    if vendor == "sqlite" and not connections[alias].is_in_memory_db():
        return f"sqlite:///{database['NAME']}"
    if vendor != "postgresql":
        raise ImproperlyConfigured(
            f"Idempotency keys need PostgreSQL or a SQLite file, and the database {alias!r} is neither. "
            "Give the store a URL of its own."
        )
    options = database.get("OPTIONS", {})
    parameters = {name: value for name, value in options.items() if name not in _NOT_FOR_LIBPQ}
    parameters |= {theirs: database[ours] for ours, theirs in _LIBPQ_NAMES.items() if database.get(ours)}
    if role := options.get("assume_role"):
        parameters["options"] = f"{parameters.get('options', '')} -c role={role}".strip()
    return "postgresql://?" + urlencode(parameters, quote_via=quote)
