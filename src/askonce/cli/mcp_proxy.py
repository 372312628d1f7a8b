"""`askonce mcp-proxy`: any MCP server, unchanged, with its tool calls behind askonce."""

import os
import shutil
import socket
from typing import Any
from urllib.parse import urlsplit
from uuid import uuid4

import click

from askonce.agents.calls import digest
from askonce.agents.mcp.repeats import Repeats
from askonce.agents.tool_gate import ToolGate
from askonce.cli.common import Duration, tell
from askonce.cli.tools import tool_options
from askonce.client.clients import Client
from askonce.client.errors import AskonceError
from askonce.extras import needs_extra

_LAST_WRITE_SECONDS = 0.1


@click.command("mcp-proxy", context_settings={"allow_interspersed_args": False})
@click.option("--upstream", metavar="URL", help="A server over HTTP, in place of a COMMAND.")
@click.option(
    "--header", "headers", metavar="'NAME: VALUE'", multiple=True, help="For --upstream. $NAME is expanded."
)
@click.option(
    "--timeout",
    type=Duration(),
    help="Tell the model to call again after this long. [default: 50s, unless the client takes progress]",
)
@click.option("--run-id", metavar="ID", help="Names the Run. [default: a new one for each start]")
@tool_options
@click.argument("command", nargs=-1, metavar="[-- COMMAND...]", type=click.UNPROCESSED)
def mcp_proxy(
    command: tuple[str, ...],
    upstream: str | None,
    headers: tuple[str, ...],
    timeout: float | None,
    run_id: str | None,
    url: str | None,
    reviewer_keys: tuple[str, ...],
    **options: Any,
) -> None:
    """Serve another MCP server on standard input and output, asking askonce about each tool call."""
    name = _server_name(command, upstream, headers)
    sent = dict(map(_header, headers))
    with needs_extra("mcp", "askonce mcp-proxy"):
        import anyio
        from mcp.server.stdio import stdio_server
        from mcp.shared.message import SessionMessage

        from askonce.agents.mcp.relay import Relay
        from askonce.agents.mcp.upstream import connected, started
    try:
        gate = ToolGate(Client(url, reviewer_keys=reviewer_keys or None), **options)
    except AskonceError as error:
        raise click.ClickException(str(error)) from None
    server_id = digest([upstream, sent] if upstream else [socket.gethostname(), os.getcwd(), command])

    async def serve() -> None:
        async with stdio_server() as (from_client, to_client):
            code = 1
            try:
                async with connected(upstream, sent) if upstream else started(command) as (from_server, send):
                    relay = Relay(
                        lambda message: to_client.send(SessionMessage(message)),
                        send,
                        Repeats(gate, {"mcp_server": name}),
                        server_id,
                        run_id or f"{name}-{uuid4().hex[:12]}",
                        timeout,
                    )
                    code = 0 if await relay.serve(from_client, from_server) else 1
                if code:
                    tell(f"Error: the MCP server {name} has stopped.")
            except* Exception as errors:
                tell(f"Error: the MCP server {name} could not be reached: {_first(errors)!r}")
            await to_client.aclose()
            if code:  # A thread is reading standard input, and nothing else ends it.
                await anyio.sleep(_LAST_WRITE_SECONDS)
                os._exit(code)

    anyio.run(serve)


def _server_name(command: tuple[str, ...], upstream: str | None, headers: tuple[str, ...]) -> str:
    """Only its host or its program: the rest may hold a secret."""
    if bool(command) == bool(upstream):
        raise click.UsageError("Give the server's command after --, or its address as --upstream.")
    if upstream:
        if not (
            upstream.lower().startswith(("http://", "https://")) and (host := urlsplit(upstream).hostname)
        ):
            raise click.BadParameter("it should look like https://example.com/mcp.", param_hint="--upstream")
        return host
    if headers:
        raise click.UsageError("--header goes with --upstream.")
    if not shutil.which(command[0]):
        raise click.UsageError(f"{command[0]!r} is not a program that can be run from here.")
    return os.path.basename(command[0])


def _header(text: str) -> tuple[str, str]:
    name, colon, value = os.path.expandvars(text).partition(":")
    if not (
        colon and name.strip() and (name + value.strip()).isascii() and (name + value.strip()).isprintable()
    ):
        raise click.BadParameter("it should look like 'Authorization: Bearer $TOKEN'.", param_hint="--header")
    return name.strip(), value.strip()


def _first(error: BaseException) -> BaseException:
    return _first(error.exceptions[0]) if isinstance(error, BaseExceptionGroup) else error
