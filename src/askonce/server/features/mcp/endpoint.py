"""MCP at `/mcp`, for agents that hold a Source key."""

import asyncio
from importlib import import_module

from starlette.types import ASGIApp, Message, Receive, Scope, Send

from askonce.extras import MissingExtraError
from askonce.protocol.decoding import parse_json
from askonce.protocol.errors import Code, Refusal
from askonce.protocol.fields import MAX_REQUEST_BYTES
from askonce.server.core.callers import SOURCES
from askonce.server.core.context import Context
from askonce.server.core.service import Service
from askonce.server.http.endpoint import as_refusal, authenticate, read_body, send_refusal


class McpEndpoint:
    """The MCP library takes over a second to import, so it is loaded for the first agent that calls."""

    def __init__(self, service: Service) -> None:
        self._service = service
        self._wanted = asyncio.Event()
        self._ready = asyncio.Event()
        self._app: ASGIApp | Refusal = Refusal(
            Code.UNAVAILABLE, "MCP did not start; the server's log says why."
        )

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        try:
            headers = dict(scope["headers"])
            caller = await authenticate(self._service, headers.get(b"authorization", b""), SOURCES)
            body = await read_body(receive, headers.get(b"content-length"), MAX_REQUEST_BYTES)
            parse_json(body)  # The library's own parser would round a number, or drop a repeated key.
        except Exception as error:
            return await send_refusal(send, as_refusal(error))
        self._wanted.set()
        await self._ready.wait()
        if isinstance(self._app, Refusal):
            return await send_refusal(send, self._app)
        unread: list[Message] = [{"type": "http.request", "body": body}]

        async def receive_again() -> Message:
            return unread.pop() if unread else await receive()

        return await self._app({**scope, "askonce": Context(self._service, caller)}, receive_again, send)

    async def run(self) -> None:
        """Hold the library's task group open, from the first call until this task is cancelled."""
        await self._wanted.wait()
        try:
            transport = await asyncio.to_thread(import_module, f"{__package__}.transport")
            async with transport.serving() as self._app:
                self._ready.set()
                await asyncio.Future()
        except MissingExtraError as error:
            self._app = Refusal(Code.NOT_FOUND, str(error))
        finally:
            self._ready.set()
