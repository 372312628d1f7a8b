from importlib import import_module
from pkgutil import iter_modules

import click
import pytest

from askonce.cli import main


@pytest.mark.parametrize("package", ["askonce.cli", "askonce.cli.admin"])
def test_every_command_that_is_defined_can_be_reached(package):
    context = click.Context(main)
    group = main.get_command(context, "admin") if package.endswith("admin") else main
    modules = [
        import_module(f"{package}.{one.name}") for one in iter_modules(import_module(package).__path__)
    ]
    defined = {one for module in modules for one in vars(module).values() if isinstance(one, click.Command)}
    nested = {one for parent in defined for one in getattr(parent, "commands", {}).values()}
    assert {group.get_command(context, name) for name in group.list_commands(context)} == defined - nested
