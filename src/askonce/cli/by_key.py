"""For commands that take an Action's id, or a gate's `--key` in its place."""

from functools import partial
from typing import Any, get_args

import click

from askonce.cli.common import action_argument, choice, stacked
from askonce.client.clients import Client
from askonce.client.errors import api_error
from askonce.protocol.errors import Code
from askonce.protocol.fields import Environment
from askonce.protocol.responses import Action, GateStatus

action_or_key = stacked(
    partial(action_argument, required=False),
    click.option("--key", metavar="KEY", help="A gate's key, in place of ACTION."),
    click.option("--attempt", type=click.IntRange(1), help="With --key. [default: the furthest]"),
    click.option("--source", metavar="NAME", help="With a person's --key, if several Sources have it."),
    click.option("--environment", type=choice(*get_args(Environment)), help="With a person's --key."),
)


def look_up(client: Client, action_id: str | None, key: str | None, **narrowing: Any) -> GateStatus | str:
    if key is not None and action_id is None:
        return client.status(key, **narrowing)
    if action_id is None or key is not None or any(narrowing.values()):
        raise click.UsageError("Give an ACTION, or else a gate's --key and the options that go with it.")
    return action_id


def action_of(named: GateStatus | str) -> Action | str:
    if isinstance(named, str):
        return named
    if named.action is None:
        raise api_error(Code.INVALID_STATE, named.message, {"state": named.state})
    return named.action
