"""What every admin command shares: running an operation, checking its input, and printing its result."""

import asyncio
import os
import sys
from collections.abc import Awaitable, Callable, Iterable, Sequence
from contextlib import closing
from datetime import datetime
from pathlib import Path
from typing import Any, TypeVar

import click
import msgspec

from askonce.db import Database, DatabaseError
from askonce.protocol.admin import DAY_SECONDS
from askonce.protocol.decoding import convert, require_storable
from askonce.protocol.errors import Code, Refusal
from askonce.protocol.text import defuse
from askonce.server.app import open_service
from askonce.server.core import schema
from askonce.server.core.callers import OPERATOR
from askonce.server.core.context import Context
from askonce.server.core.reserve import Reserve
from askonce.server.core.settings import DATABASE_FILE, SECRET_KEY_FILE, Settings, SetupError, data_folder
from askonce.server.maintenance import catalog

T = TypeVar("T")

json_option = click.option("--json", "as_json", is_flag=True, help="Print the result as JSON.")


def lifetime_option(flag: str, text: str) -> Callable[[Callable[..., None]], Callable[..., None]]:
    """It is typed in days, and the command gets `expires_in`, in seconds."""
    return click.option(
        flag,
        "expires_in",
        type=click.IntRange(1, 3650),
        callback=lambda context, option, days: days and days * DAY_SECONDS,
        help=text,
    )


def operate(operation: Callable[..., Awaitable[T]], *arguments: Any) -> T:
    """Run `operation(context, *arguments)` as the operator. A failure becomes a message and exit code 1."""

    async def run() -> T:
        for argument in arguments:
            if isinstance(argument, str):
                require_storable("argument", argument)
        _require_no_upgrade(settings := _load_settings())
        with closing(open_service(settings)) as service:
            try:
                return await operation(Context(service, OPERATOR), *arguments)
            except Refusal as refusal:
                if refusal.code == Code.NOT_FOUND and (path := service.database.sqlite_path):
                    raise SetupError(f"{refusal} This is the database at {path}.") from refusal
                raise

    try:
        return asyncio.run(run())
    except (Refusal, SetupError, DatabaseError) as error:
        raise click.ClickException(defuse(str(error))) from error


def build(kind: type[T], **fields: object) -> T:
    """A request's body, checked as the API checks it. A field that is `None` is left out."""
    try:
        return convert({name: value for name, value in fields.items() if value is not None}, kind)
    except Refusal as refusal:
        raise click.ClickException(defuse(refusal.message)) from refusal


def show(as_json: bool, result: object, *lines: str) -> None:
    click.echo(msgspec.json.encode(result).decode() if as_json else defuse("\n".join(lines)))


def warn(warnings: list[str]) -> None:
    """Only a person at a terminal is asked: a script that shuts someone out must never be held up."""
    for warning in warnings:
        click.echo(defuse(f"Warning: {warning}"), err=True)
    if warnings and sys.stdin.isatty():
        click.confirm("Go ahead?", abort=True, err=True)


def table(rows: Iterable[Sequence[object]]) -> str:
    """Aligned columns. No cell is cut or wrapped, so ids and keys can be copied."""
    cells = [[_cell(value) for value in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    return "\n".join("  ".join(map(str.ljust, row, widths)).rstrip() for row in cells)


def _cell(value: object) -> str:
    if isinstance(value, datetime):
        return f"{value:%Y-%m-%d %H:%M} UTC"
    if isinstance(value, bool):
        return "yes" if value else "no"
    return "-" if value is None else defuse(" ".join(str(value).split()))


def _require_no_upgrade(settings: Settings) -> None:
    """An upgrade stops older servers and cannot be undone, so a look around must not set one off."""
    try:
        with closing(Database(settings.database_url)) as database:
            Reserve(database.sqlite_path).make_room()
            version = database.read(catalog.version_of)
    except (DatabaseError, ValueError) as error:
        raise SetupError(f"Cannot open the database. {error}") from error
    if 0 < version < len(schema.migrations()):
        raise SetupError(
            f"The database is an earlier askonce's (schema version {version}), and nothing was changed. To "
            "upgrade it, run `askonce admin backup`, and then start `askonce serve`."
        )


def _load_settings() -> Settings:
    """Data may be set up before the first start, but only in a folder that exists and is named in full.

    Any other place is likely a mistake, which would give out keys that no server knows.
    """
    folder, needed = data_folder(), _needed_in_folder()
    if needed is None or (folder / needed).exists():
        return Settings.load()
    if not Path(os.environ.get("ASKONCE_DATA", "").strip()).expanduser().is_absolute():
        raise SetupError(
            f"There is no {needed} in {folder}, and nothing was changed. Run this in the folder where "
            "`askonce serve` runs, or set ASKONCE_DATA to the full path of the server's data folder."
        )
    if not folder.is_dir():
        raise SetupError(
            f"There is no folder {folder}, and nothing was changed. Set ASKONCE_DATA as the server has it. "
            "To set up new data there, make the folder first."
        )
    settings = Settings.load()
    note = f"Note: created a new {needed} in {folder}. If the server's data is elsewhere, mend ASKONCE_DATA."
    click.echo(note, err=True)
    return settings


def _needed_in_folder() -> str | None:
    files = {"ASKONCE_DATABASE_URL": DATABASE_FILE, "ASKONCE_SECRET_KEY": SECRET_KEY_FILE}
    return next((file for instead, file in files.items() if not os.environ.get(instead, "").strip()), None)
