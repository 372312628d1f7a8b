"""The `askonce` command. Each subcommand's module is imported only when it is used, so start-up is quick."""

from importlib import import_module

import click

from askonce.extras import MissingExtraError

# name -> "module:attribute", under askonce.cli
_COMMANDS = {
    "admin": "admin:admin",
    "ask": "ask:ask",
    "cancel": "actions:cancel",
    "completion": "completion:completion",
    "decide": "decide:decide",
    "doctor": "doctor:doctor",
    "gate": "gate:gate",
    "get": "actions:get",
    "keys": "keys:keys",
    "list": "actions:list_actions",
    "outcome": "actions:outcome",
    "proxy": "proxy:proxy",
    "serve": "serve:serve",
    "wait": "ask:wait",
}


class _LazyGroup(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return sorted(_COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in _COMMANDS:
            return None
        module, attribute = _COMMANDS[cmd_name].split(":")
        command: click.Command = getattr(import_module(f"askonce.cli.{module}"), attribute)
        return command

    def invoke(self, ctx: click.Context) -> object:
        try:
            return super().invoke(ctx)
        except MissingExtraError as error:
            raise click.ClickException(str(error)) from error


@click.group(cls=_LazyGroup, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(package_name="askonce")
def main() -> None:
    """A request, to a person or to an API, takes effect once however often it is retried."""
