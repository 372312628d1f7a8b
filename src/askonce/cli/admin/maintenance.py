"""`askonce admin backup`, `restore`, `resume` and `move`."""

import os
import signal
import sqlite3
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import UTC, datetime
from pathlib import Path
from typing import TYPE_CHECKING

import click

from askonce.cli.admin.running import json_option, operate, show, table
from askonce.cli.stopping import stop_if_told, stoppable
from askonce.db import DatabaseError
from askonce.protocol.admin import Restored
from askonce.server.core.settings import SECRET_KEY_FILE, SetupError
from askonce.server.features.restores import operations as restores
from askonce.server.maintenance import backups, moving
from askonce.server.maintenance.copying import Progress

if TYPE_CHECKING:
    from rich.progress import TaskID


@click.command()
@click.argument("name", metavar="FILE", type=click.Path())
@click.option("--without-key", is_flag=True, help="Leave the secret key out; restoring will need it.")
@json_option
def backup(name: str, without_key: bool, as_json: bool) -> None:
    """Save the database and the secret key in one file.

    The server can go on serving. If FILE is a folder, the file in it is named after the time.
    """
    file = Path(name)
    if file.is_dir() or name.endswith(("/", os.sep)):
        file /= f"askonce-{datetime.now(UTC):%Y%m%dT%H%M%SZ}.backup"
    if file.exists():
        raise click.ClickException(f"{file} exists, and a backup never replaces a file. Give another name.")
    if not (file.parent.is_dir() and os.access(file.parent, os.W_OK)):
        raise click.ClickException(f"There is no folder {file.parent} that this user can write in.")
    with _working() as progress:
        rows = backups.back_up(backups.existing_settings(), file, progress, with_key=not without_key).rows
    key = "The secret key is not in it." if without_key else "It holds the secret key: keep it private."
    show(as_json, {"file": str(file), "rows": rows}, f"Saved {rows:,} rows in {file}.", key)


@click.command()
@click.argument("file", type=click.Path(exists=True, dir_okay=False, path_type=Path))
@click.option(
    "--nothing-ran-since",
    is_flag=True,
    help="Every server was stopped before the backup was made, and has stayed so. Its approvals stay usable.",
)
@json_option
def restore(file: Path, nothing_ran_since: bool, as_json: bool) -> None:
    """Fill a new, empty database from a backup.

    It goes where the server's settings say, on either engine. Restore before starting the server.
    """
    with _working() as progress:
        manifest = backups.restore(file, progress, nothing_ran=nothing_ran_since)
    text = f"Restored {manifest.rows:,} rows, as of {manifest.made_at:%Y-%m-%d %H:%M:%S} UTC."
    if not nothing_ran_since:
        text += (
            "\nAn approval in it may have been spent since then. "
            "When a worker asks for one, it is refused, and people are asked what happened.\n\n"
            f"{_what_is_back(operate(restores.review))}\n\n"
            "No webhook or notification is sent until you run `askonce admin resume`."
        )
    show(as_json, {"rows": manifest.rows, "made_at": manifest.made_at}, text)


@click.command()
@click.option("--yes", is_flag=True, help="Do not list the credentials and ask first.")
@json_option
def resume(yes: bool, as_json: bool) -> None:
    """Send webhooks and notifications again, after a restore."""
    if not (before := operate(restores.review)).is_held:
        show(as_json, before, "Nothing is held.")
        return
    if not yes:
        click.echo(_what_is_back(before), err=True)
        click.confirm(
            f"Send the {before.deliveries_waiting:,} waiting, and go on sending?", abort=True, err=True
        )
    show(as_json, operate(restores.resume).read(Restored), "Webhooks and notifications are being sent again.")


@click.command()
@click.argument("url")
@json_option
def move(url: str, as_json: bool) -> None:
    """Move from SQLite to the empty PostgreSQL database at URL.

    A running server answers writes with 503 from the start of the move until it is restarted on PostgreSQL.
    The password can go in PGPASSWORD instead of the URL.
    """
    with _working() as progress:
        settings = backups.existing_settings()
        rows = moving.move(settings, url, progress)
    key = (
        "as it is" if "ASKONCE_SECRET_KEY" in settings.variables else f"in {settings.data / SECRET_KEY_FILE}"
    )
    text = (
        f"Moved and verified {rows:,} rows. The SQLite file takes no more writes.\n"
        f"Now set ASKONCE_DATABASE_URL to the new database and restart the server. Keep the secret key {key}."
    )
    show(as_json, {"rows": rows}, text)


def _what_is_back(restored: Restored) -> str:
    rows = [
        ("OWNER", "CREDENTIAL", "ID"),
        *((one.owner_name, f"{one.name} …{one.last_four}", one.id) for one in restored.credentials),
        *(
            (f"{one.source_name}: {one.watch_name}", f"heartbeat URL {one.prefix}…", one.watch_id)
            for one in restored.heartbeat_urls
        ),
        *((one.email, "account", one.user_id) for one in restored.people),
    ]
    return f"These work. End again any that were ended after the backup:\n\n{table(rows)}"


@contextmanager
def _working() -> Iterator[Progress]:
    """Show a bar for each stage on standard error, and turn failures into messages."""
    from rich import progress as bars
    from rich.console import Console

    columns = (*bars.Progress.get_default_columns(), bars.MofNCompleteColumn())
    display = bars.Progress(*columns, console=Console(stderr=True))
    stages: dict[str, TaskID] = {}

    def advance(stage: str, done: int, total: int) -> None:
        stop_if_told()
        if stage not in stages:
            stages[stage] = display.add_task(stage, total=total)
            display.start()
        display.update(stages[stage], completed=done)

    # By default these end the process at once, which would leave a draft behind.
    stops = [number for number in signal.Signals if number.name in ("SIGTERM", "SIGHUP")]
    errors = {one.name: SystemExit(128 + one) for one in stops if signal.getsignal(one) is signal.SIG_DFL}
    try:
        with stoppable(**errors):
            yield advance
    except (SetupError, DatabaseError, sqlite3.Error, ValueError, OSError) as error:
        raise click.ClickException(str(error)) from error
    finally:
        if stages:
            display.stop()
