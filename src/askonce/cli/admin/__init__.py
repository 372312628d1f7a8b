"""`askonce admin`: commands for the server's own machine. They work whether or not it is running."""

from collections.abc import Iterator
from importlib import import_module

import click

# Each exports `COMMANDS`. They load the server, so they are imported only once `admin` itself is run.
_MODULES = ("sources", "people", "records", "delivery", "maintenance")


class _LazyGroup(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return sorted(command.name or "" for command in _commands())

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        return next((command for command in _commands() if command.name == cmd_name), None)


def _commands() -> Iterator[click.Command]:
    for module in _MODULES:
        yield from import_module(f"{__name__}.{module}").COMMANDS


@click.group(cls=_LazyGroup)
def admin() -> None:
    """Manage the server from its own machine.

    These commands open the database itself, so they need the server's settings: ASKONCE_DATA, or
    ASKONCE_DATABASE_URL and ASKONCE_SECRET_KEY. The server may be running or not.
    """
