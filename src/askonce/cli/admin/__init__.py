"""`askonce admin`: commands for the server's own machine. They work whether or not it is running."""

import asyncio
from collections.abc import Awaitable, Callable
from contextlib import closing
from typing import Any, TypeVar

import click

from askonce.protocol.admin import AddSource, AddUser
from askonce.protocol.errors import Refusal
from askonce.server.operations import people, sources
from askonce.server.operations.context import Context
from askonce.server.rules.callers import OPERATOR
from askonce.server.service import Service
from askonce.server.settings import Settings, SetupError

T = TypeVar("T")


def operate(operation: Callable[..., Awaitable[T]], *arguments: Any) -> T:
    async def run() -> T:
        with closing(Service(Settings.load())) as service:
            return await operation(Context(service, OPERATOR), *arguments)

    try:
        return asyncio.run(run())
    except (Refusal, SetupError) as error:
        raise click.ClickException(str(error)) from error


@click.group()
def admin() -> None:
    """Manage the server from its own machine."""


@admin.command("add-source")
@click.argument("name")
@click.option("--json", "as_json", is_flag=True)
def add_source(name: str, as_json: bool) -> None:
    click.echo(operate(sources.add, AddSource(name)).data)


@admin.command("add-user")
@click.argument("email")
@click.option("--admin", "is_admin", is_flag=True)
@click.option("--token", "with_token", is_flag=True)
@click.option("--json", "as_json", is_flag=True)
def add_user(email: str, is_admin: bool, with_token: bool, as_json: bool) -> None:
    click.echo(operate(people.add, AddUser(email, is_admin, with_token)).data)
