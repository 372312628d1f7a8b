"""A group of commands that imports only the one that is used, so start-up is quick."""

from collections.abc import Mapping, Sequence
from importlib import import_module
from typing import Any

import click

from askonce.extras import MissingExtraError


class LazyGroup(click.Group):
    """`modules` gives, for each module of `package`, the names of the commands that it defines."""

    def __init__(self, *, package: str, modules: Mapping[str, Sequence[str]], **options: Any) -> None:
        super().__init__(**options)
        self._homes = {name: f"{package}.{module}" for module, names in modules.items() for name in names}

    def list_commands(self, ctx: click.Context) -> list[str]:
        return sorted(self._homes)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in self._homes:
            return None
        defined = vars(import_module(self._homes[cmd_name])).values()
        return next(one for one in defined if isinstance(one, click.Command) and one.name == cmd_name)

    def invoke(self, ctx: click.Context) -> object:
        try:
            return super().invoke(ctx)
        except MissingExtraError as error:
            raise click.ClickException(str(error)) from error
