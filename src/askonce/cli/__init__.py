"""The `askonce` command."""

import click

from askonce.cli.lazy import LazyGroup

_COMMANDS = {
    "actions": ["cancel", "get", "list", "outcome", "revoke"],
    "admin": ["admin"],
    "ask": ["ask", "wait"],
    "audit": ["audit"],
    "completion": ["completion"],
    "conversation": ["comment", "control-result", "on-it", "press", "reply", "snooze"],
    "decide": ["decide"],
    "doctor": ["doctor"],
    "gate": ["gate"],
    "handing_over": ["reassign", "stand-in"],
    "hook": ["hook"],
    "keys": ["keys"],
    "mcp_proxy": ["mcp-proxy"],
    "proxy": ["proxy"],
    "receipt": ["receipt"],
    "run": ["run"],
    "runs": ["runs"],
    "serve": ["serve"],
    "watches": ["watch"],
}


@click.group(
    cls=LazyGroup,
    package=__name__,
    modules=_COMMANDS,
    context_settings={"help_option_names": ["-h", "--help"]},
)
@click.version_option(package_name="askonce")
def main() -> None:
    """A request, to a person or to an API, takes effect once however often it is retried."""
