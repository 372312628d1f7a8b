"""`askonce keys`: look at the idempotency layer's keys, and settle the abandoned ones."""

import heapq
import json
import sys
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from datetime import UTC, datetime
from typing import Any

import click

from askonce.cli.common import Duration, stacked
from askonce.extras import MissingExtraError
from askonce.idempotency.stores import State, Store, open_store, settling
from askonce.idempotency.stores.settling import Filter, Seen

DEFAULT_STORE = "sqlite:///askonce-keys.db"  # The proxy's.
_STATES = ("running", "abandoned", "done", "released")
_COLUMNS = ("id", "state", "started_at", "failure", "failed_at", "operation", "key")
_SHOWN_BEFORE_ASKING = 20
_store_option = click.option(
    "--store",
    "url",
    default=DEFAULT_STORE,
    show_default=True,
    envvar="ASKONCE_STORE",
    show_envvar=True,
    help="The layer's store URL.",
)
_json_option = click.option("--json", "as_json", is_flag=True, help="Print JSON.")


_filter_options = stacked(
    click.option("--route", help="Only this route or function, as 'POST /v1/refunds/*' or 'shop.tasks.*'."),
    click.option("--failure", help="Only this status or type of exception, or 'interrupted'."),
    click.option("--older-than", type=Duration(), help="Only keys that failed or began before, as 2h."),
    click.option("--newer-than", type=Duration(), help="Only keys that failed or began since, as 30m."),
)


@click.group()
def keys() -> None:
    """List the idempotency layer's keys, and settle the abandoned ones."""


@keys.command("list")
@_store_option
@click.option("--state", type=click.Choice(_STATES, case_sensitive=False), help="Only keys in this state.")
@click.option("--key", help="Only this key, as the caller sent it.")
@_filter_options
@click.option("--limit", type=click.IntRange(1), default=100, show_default=True)
@_json_option
def list_keys(url: str, limit: int, as_json: bool, **wanted: Any) -> None:
    """List keys, newest first."""
    with _opened(url) as store:
        found = settling.find(store, Filter(**wanted))
        newest = heapq.nlargest(limit + 1, found, key=lambda seen: seen.record.started_at_ms)
    if as_json:
        click.echo(json.dumps([_describe(seen) for seen in newest[:limit]], indent=2))
    elif newest:
        click.echo(_table(newest[:limit]))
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
        [seen] = settling.look_up(store, [key])
        seen = settling.read(store, seen.record.id) or seen  # A scan leaves the result out.
    described = _describe(seen) | {"replayable": seen.state == "done" and bool(seen.record.result)}
    if as_json:
        click.echo(json.dumps(described, indent=2))
    else:
        click.echo("\n".join(f"{name:<14}{_text(value)}" for name, value in described.items()))


def _settling(state: State) -> Callable[..., None]:
    @click.argument("names", nargs=-1, metavar="[KEY]...")
    @_store_option
    @_filter_options
    @click.option("--all", "every", is_flag=True, help="Every abandoned key.")
    @click.option("--yes", "-y", is_flag=True, help="Don't ask before settling what a filter finds.")
    @click.option("--force", is_flag=True, help="Even if a named key is not abandoned.")
    def settle(names: tuple[str, ...], url: str, every: bool, yes: bool, force: bool, **wanted: Any) -> None:
        filtered = every or any(value is not None for value in wanted.values())
        if bool(names) == filtered or (force and filtered):
            raise click.UsageError(
                "Name keys, or choose abandoned ones with filters or --all. --force is only for named keys."
            )
        with _opened(url) as store:
            if filtered:
                chosen = list(settling.find(store, Filter(state="abandoned", **wanted)))
                _confirm(chosen, state, yes)
            else:
                chosen = settling.look_up(store, _named(names))
                for seen in chosen:
                    if seen.state not in ("abandoned", state) and not force:
                        raise click.ClickException(
                            f"The key {seen.record.id} is {seen.state}, not abandoned, so nothing was "
                            "changed. Pass --force to change it all the same."
                        )
            missed = 0
            for seen, settled in settling.settle(store, chosen, state):
                missed += not settled
                said = f"is {state}." if settled else "has changed meanwhile. Look at it again."
                click.echo(f"{seen.record.id} {said}", err=not settled)
        if missed:
            raise click.ClickException(f"{missed} of {len(chosen)} keys were not settled.")

    return settle


_HOW = "\n\nKEY is an id, or a key as the caller sent it; - reads them from standard input, one to a line."
keys.command("release", help="The work did not happen: let a retry run it." + _HOW)(_settling(State.RELEASED))
keys.command("done", help="The work did happen: tell retries so, and never run it." + _HOW)(
    _settling(State.DONE)
)


def _named(names: tuple[str, ...]) -> list[str]:
    if names != ("-",):
        return list(names)
    return [line for line in sys.stdin.read().removeprefix("\ufeff").splitlines() if line.strip()]


def _confirm(chosen: list[Seen], state: State, yes: bool) -> None:
    if not chosen:
        click.echo("No abandoned key matches.", err=True)
    elif not yes:
        click.echo(_table(chosen[:_SHOWN_BEFORE_ASKING]), err=True)
        click.confirm(f"Mark {len(chosen):,} abandoned key(s) as {state}?", abort=True, err=True)


@contextmanager
def _opened(url: str) -> Iterator[Store]:
    try:
        with closing(open_store(url)) as store:
            if not store.exists():
                place = getattr(store, "sqlite_path", None) or "that address"
                raise click.ClickException(f"There is no store at {place}. Name the layer's with --store.")
            yield store
    except (click.ClickException, click.Abort, MissingExtraError, BrokenPipeError):
        raise
    except settling.NotFoundError as error:
        raise click.ClickException(str(error)) from None
    except Exception as error:  # Each store's driver has errors of its own.
        raise click.ClickException(f"Cannot use the store: {error}") from None


def _describe(seen: Seen) -> dict[str, Any]:
    """Never the stored response, which is the caller's own."""
    record, failure = seen.record, seen.failure
    return {
        "id": record.id,
        "key": None if record.is_concealed else record.key,
        "state": seen.state,
        "operation": record.operation,
        "attempt": record.attempt,
        "failure": None if failure is None else str(failure),
        "transactional": record.transactional,
        "reruns": record.rerun,
        "started_at": _time(record.started_at_ms),
        "failed_at": None if failure is None else _time(record.lease_until_ms),
        "expires_at": _time(record.expires_at_ms),
    }


def _table(found: list[Seen]) -> str:
    rows = [[name.upper() for name in _COLUMNS]]
    rows += [[_text(described[name]) for name in _COLUMNS] for described in map(_describe, found)]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return "\n".join("  ".join(map(str.ljust, row, widths)).rstrip() for row in rows)


def _time(ms: int) -> str:
    return datetime.fromtimestamp(ms / 1000, UTC).strftime("%Y-%m-%dT%H:%M:%SZ")


def _text(value: object) -> str:
    """Callers choose keys and paths, so nothing in them may act on a terminal."""
    text = "-" if value is None else str(value)
    return "".join([char if char.isprintable() else ascii(char)[1:-1] for char in text])
