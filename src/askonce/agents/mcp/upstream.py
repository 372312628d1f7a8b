"""The server behind the proxy: a command, or a URL."""

import os
from collections.abc import AsyncIterator, Mapping, Sequence
from contextlib import asynccontextmanager
from typing import Any

import httpx2
from mcp.client.stdio import StdioServerParameters, stdio_client
from mcp.client.streamable_http import streamable_http_client
from mcp.shared import inbound
from mcp.shared.message import ClientMessageMetadata, SessionMessage
from mcp.types import PROTOCOL_VERSION_META_KEY, JSONRPCMessage, JSONRPCRequest, JSONRPCResponse

from askonce.agents.mcp.relay import Incoming, Send


@asynccontextmanager
async def started(command: Sequence[str]) -> AsyncIterator[tuple[Incoming, Send]]:
    """Without the key, with which a tool could ask and cancel in the Source's name."""
    environment = {name: value for name, value in os.environ.items() if name != "ASKONCE_KEY"}
    server = StdioServerParameters(command=command[0], args=list(command[1:]), env=environment)
    async with stdio_client(server) as (incoming, outgoing):
        yield incoming, lambda message: outgoing.send(SessionMessage(message))


@asynccontextmanager
async def connected(url: str, headers: Mapping[str, str]) -> AsyncIterator[tuple[Incoming, Send]]:
    mirror = _Mirror()
    async with (
        httpx2.AsyncClient(headers=headers, timeout=httpx2.Timeout(30, read=None)) as http,
        streamable_http_client(url, http_client=http) as (incoming, outgoing),
    ):

        async def heard() -> AsyncIterator[SessionMessage | Exception]:
            async for item in incoming:
                if isinstance(item, SessionMessage):
                    mirror.learn(item.message)
                yield item

        async def send(message: JSONRPCMessage) -> None:
            await outgoing.send(
                SessionMessage(message, ClientMessageMetadata(headers=mirror.headers(message)))
            )

        yield heard(), send


class _Mirror:
    """Over HTTP, parts of a message are repeated in its headers. A client on standard input sends none."""

    def __init__(self) -> None:
        self._agreed_version: str | None = None
        self._schemas: dict[str, Any] = {}
        self._asked: dict[str | int, str] = {}

    def learn(self, message: JSONRPCMessage) -> None:
        if isinstance(message, JSONRPCResponse):
            method = self._asked.pop(message.id, None)
            if method == "initialize":
                self._agreed_version = message.result.get("protocolVersion")
            elif method == "tools/list":
                self._schemas |= {tool["name"]: tool.get("inputSchema") for tool in message.result["tools"]}

    def headers(self, message: JSONRPCMessage) -> dict[str, str]:
        method, params = getattr(message, "method", ""), getattr(message, "params", None) or {}
        if isinstance(message, JSONRPCRequest) and method in ("initialize", "tools/list"):
            self._asked[message.id] = method
        if not (version := (params.get("_meta") or {}).get(PROTOCOL_VERSION_META_KEY)):
            return {inbound.MCP_PROTOCOL_VERSION_HEADER: self._agreed_version} if self._agreed_version else {}
        headers = {inbound.MCP_PROTOCOL_VERSION_HEADER: version, inbound.MCP_METHOD_HEADER: method}
        if isinstance(name := params.get(inbound.NAME_BEARING_METHODS.get(method)), str):
            headers[inbound.MCP_NAME_HEADER] = inbound.encode_header_value(name)
        if method == "tools/call" and (schema := self._schemas.get(params["name"])):
            headers |= inbound.mcp_param_headers(
                inbound.x_mcp_header_map(schema), params.get("arguments") or {}
            )
        return headers
