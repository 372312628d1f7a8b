"""`askonce keys`: look at the idempotency layer's keys, and settle the abandoned ones."""

import heapq
import json
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import UTC, datetime
from typing import Any

import click

from askonce.extras import MissingExtraError
from askonce.idempotency.leases import Command, Read, Record, Reply, State, Update
from askonce.idempotency.stores import Store, open_store

_STATES = ("running", "abandoned", "done", "released")
_store_option = click.option(
    "--store", "url", required=True, envvar="ASKONCE_STORE", show_envvar=True, help="The layer's store URL."
)
_json_option = click.option("--json", "as_json", is_flag=True, help="Print JSON.")
_force_option = click.option("--force", is_flag=True, help="Even if the key is not abandoned.")


@click.group()
def keys() -> None:
    """List the idempotency layer's keys, and settle the abandoned ones."""


@keys.command("list")
@_store_option
@click.option("--state", type=click.Choice(_STATES, case_sensitive=False), help="Only keys in this state.")
@click.option("--key", help="Only this key, as the caller sent it.")
@click.option("--limit", type=click.IntRange(1), default=100, show_default=True)
@_json_option
def list_keys(url: str, state: str | None, key: str | None, limit: int, as_json: bool) -> None:
    """List keys, newest first."""
    with _opened(url) as store:
        wanted = (
            entry for entry in _live(store) if state in (None, _state(*entry)) and key in (None, entry[0].key)
        )
        newest = heapq.nlargest(limit + 1, wanted, key=lambda entry: entry[0].started_at_ms)
    described = [_describe(*entry) for entry in newest[:limit]]
    if as_json:
        click.echo(json.dumps(described, indent=2))
    elif described:
        columns = ("id", "state", "started_at", "operation", "key")
        rows = [
            [name.upper() for name in columns],
            *([_text(d[name]) for name in columns] for d in described),
        ]
        widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
        for row in rows:
            click.echo("  ".join(map(str.ljust, row, widths)).rstrip())
    else:
        click.echo("No keys.", err=True)
    if len(newest) > limit:
        click.echo("There are more: raise --limit.", err=True)


@keys.command()
@click.argument("key")
@_store_option
@_json_option
def show(key: str, url: str, as_json: bool) -> None:
    """Show one key. KEY is its id, or the key as the caller sent it."""
    with _opened(url) as store:
        record, now_ms = _find(store, key)
    described = _describe(record, now_ms) | {"replayable": record.result is not None}
    if as_json:
        click.echo(json.dumps(described, indent=2))
    else:
        click.echo("\n".join(f"{name:<14}{_text(value)}" for name, value in described.items()))


def _settling(state: State) -> Callable[[str, str, bool], None]:
    def settle(key: str, url: str, force: bool) -> None:
        with _opened(url) as store:
            record, now_ms = _find(store, key)
            if record.state is not state:
                if not record.is_abandoned(now_ms) and not force:
                    raise click.ClickException(
                        f"The key is {record.state}, not abandoned. Pass --force to change it all the same."
                    )
                keep_ms = record.expires_at_ms - now_ms
                change = Update(record.id, record.owner, record.state, state, 0, keep_ms, may_wait=False)
                if not _apply(store, change).applied:
                    raise click.ClickException("The key is being changed by its handler. Look at it again.")
        click.echo(f"{record.id} is {state}.")

    return click.argument("key")(_store_option(_force_option(settle)))


keys.command("release", help="The work did not happen: let a retry run it.")(_settling(State.RELEASED))
keys.command("done", help="The work did happen: tell retries so, and never run it.")(_settling(State.DONE))


@contextmanager
def _opened(url: str) -> Iterator[Store]:
    try:
        store = open_store(url)
        path = getattr(store, "sqlite_path", None)
        if path is not None and not path.exists():
            raise click.ClickException(f"There is no store at {path}.")
        try:
            yield store
        finally:
            store.close()
    except (click.ClickException, MissingExtraError):
        raise
    except Exception as error:  # Each store's driver has errors of its own.
        raise click.ClickException(f"Cannot use the store: {error}") from None


def _apply(store: Store, command: Command) -> Reply:
    [reply] = store.apply([command])
    if isinstance(reply, Exception):
        raise reply
    return reply


def _live(store: Store) -> Iterator[tuple[Record, int]]:
    return ((record, now_ms) for record, now_ms in store.scan() if record.expires_at_ms > now_ms)


def _find(store: Store, text: str) -> tuple[Record, int]:
    def by_id(record_id: str) -> tuple[Record, int] | None:
        reply = _apply(store, Read(record_id))
        record = reply.record
        return (record, reply.now_ms) if record and record.expires_at_ms > reply.now_ms else None

    text = text.strip()
    if re.fullmatch(r"[0-9a-fA-F]{32}", text) and (found := by_id(text.lower())):
        return found
    ids = sorted({record.id for record, _ in _live(store) if record.key == text})
    if len(ids) > 1:
        raise click.ClickException(
            f"Several callers used this key. Name one by its id: {', '.join(ids[:10])}"
        )
    if ids and (found := by_id(ids[0])):
        return found
    raise click.ClickException(f"No key {text!r} is in the store. It may have expired.")


def _state(record: Record, now_ms: int) -> str:
    return "abandoned" if record.is_abandoned(now_ms) else str(record.state)


def _describe(record: Record, now_ms: int) -> dict[str, Any]:
    """Never the stored response, which is the caller's own."""
    return {
        "id": record.id,
        "key": record.key,
        "state": _state(record, now_ms),
        "operation": record.operation,
        "attempt": record.attempt,
        "transactional": record.transactional,
        "reruns": record.rerun,
        "started_at": _time(record.started_at_ms),
        "expires_at": _time(record.expires_at_ms),
    }


def _time(ms: int) -> str:
    return datetime.fromtimestamp(ms / 1000, UTC).strftime("%Y-%m-%dT%H:%M:%SZ")


def _text(value: object) -> str:
    """Callers choose keys and paths, so nothing in them may act on a terminal."""
    return "".join([char if char.isprintable() else ascii(char)[1:-1] for char in str(value)])
