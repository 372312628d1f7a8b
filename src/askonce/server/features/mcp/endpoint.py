"""Serving `/mcp`. The MCP library takes over a second to import, so it is loaded for the first agent."""

import asyncio
from importlib import import_module

from starlette.types import Message, Receive, Scope, Send

from askonce.extras import MissingExtraError
from askonce.protocol.decoding import parse_json
from askonce.protocol.errors import Code, Refusal
from askonce.protocol.fields import MAX_REQUEST_BYTES
from askonce.server.core.callers import SOURCES
from askonce.server.core.context import Context
from askonce.server.core.service import Service
from askonce.server.http.endpoint import authenticate, read_body


async def serve(service: Service, scope: Scope, receive: Receive, send: Send) -> None:
    headers = dict(scope["headers"])
    own = service.settings.public_url
    if headers.get(b"origin", own.encode()).lower() != own.encode():
        raise Refusal(
            Code.FORBIDDEN, f"A page of another origin may not call this; send no Origin, or {own}."
        )
    caller = await authenticate(service, headers.get(b"authorization", b""), SOURCES)
    body = await read_body(receive, headers.get(b"content-length"), MAX_REQUEST_BYTES)
    parse_json(body)  # The library's own parser would round a number, or drop a repeated key.
    try:
        transport = await asyncio.to_thread(import_module, f"{__package__}.transport")
    except MissingExtraError as error:
        raise Refusal(Code.NOT_FOUND, str(error)) from None
    unread: list[Message] = [{"type": "http.request", "body": body}]

    async def receive_again() -> Message:
        return unread.pop() if unread else await receive()

    await transport.serve({**scope, "askonce": Context(service, caller)}, receive_again, send)
