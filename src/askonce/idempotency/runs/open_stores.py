"""The stores that this process uses. Everything that names one store shares its threads and connections."""

import atexit
import os
from collections.abc import Callable
from contextlib import ExitStack
from importlib import import_module

from askonce.db import threads
from askonce.idempotency.runs.store_client import StoreClient
from askonce.idempotency.stores import Store, open_store, scheme_of

_clients: dict[object, StoreClient] = {}


def client_for(store: str | Store) -> StoreClient:
    name = (store, os.getcwd()) if isinstance(store, str) else store  # A SQLite path may be relative.
    if name not in _clients:
        _clients.setdefault(name, StoreClient(open_store(store) if isinstance(store, str) else store))
    return _clients[name]


def client_finder(store: str | Store) -> Callable[[], StoreClient]:
    """Django's test runner changes what a database's alias means, so that is looked up for each run."""
    if isinstance(store, str) and scheme_of(store) == "django":
        databases = import_module("askonce.idempotency.django.databases")
        finder: Callable[[], StoreClient] = databases.client_finder(store)
        return finder
    client = client_for(store)
    return lambda: client


@atexit.register
def close_stores() -> None:
    """Stop the layer's threads and close its connections, as before dropping a test database."""
    for client in list(_clients.values()):
        client.close()


_forking = threads.new_lock()
_paused = ExitStack()


def _pause() -> None:
    """A child forked while a thread is inside SQLite would inherit locks that nobody will ever release."""
    _paused.enter_context(_forking)
    for client in list(_clients.values()):
        _paused.enter_context(client.working)
        _paused.enter_context(client.housekeeper.working)
        client.store.before_fork()


def _resume() -> None:
    _paused.pop_all().close()


def _forget_parents_runs() -> None:
    _resume()
    for client in _clients.values():
        client.start()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_pause, after_in_parent=_resume, after_in_child=_forget_parents_runs)
