"""The guarded HTTP client: httpcore alone, which follows no redirect, keeps no cookie and uses no proxy."""

import asyncio
import socket
import ssl
from collections.abc import Iterable, Mapping
from functools import cache
from ipaddress import ip_address
from typing import Any

import httpcore2

from askonce.server.core.settings import Allowed
from askonce.server.outbox.addresses import SETTING, known_addresses, parse_callback, permits
from askonce.server.outbox.causes import network_cause
from askonce.server.outbox.pacing import SENT, SendResult
from askonce.server.outbox.threads import on_own_thread

#: For the whole exchange, so that a receiver cannot stretch it by answering slowly.
TIMEOUT_SECONDS = 15
_CONNECT_SECONDS = 5
_MAX_RESPONSE_BYTES = 64 * 1024

_ssl_context = cache(httpcore2.default_ssl_context)


class _Unreachable(Exception):
    """Its message is safe to show."""


class GuardedClient:
    """The connections to one host."""

    def __init__(self, allowed: Allowed) -> None:
        self._pool = httpcore2.AsyncConnectionPool(
            _ssl_context(), max_connections=None, keepalive_expiry=2, network_backend=_GuardedBackend(allowed)
        )

    async def post(self, url: str, body: bytes, signatures: Mapping[str, str]) -> SendResult:
        callback = parse_callback(url)
        headers = {"Host": callback.authority, "User-Agent": "askonce", "Content-Type": "application/json"}
        headers |= signatures
        if callback.authorization:
            headers["Authorization"] = callback.authorization
        where = httpcore2.URL(
            scheme=callback.scheme, host=callback.host, port=callback.port, target=callback.target
        )
        result = None
        try:
            async with (
                asyncio.timeout(TIMEOUT_SECONDS),
                self._pool.stream("POST", where, headers=list(headers.items()), content=body) as response,
            ):
                result = _judge(response)
                await _discard_body(response)
                return result
        except (
            _Unreachable,
            TimeoutError,
            httpcore2.NetworkError,
            httpcore2.ProtocolError,
            ssl.SSLError,
        ) as error:
            return result or SendResult("failed", _explain(error))

    async def close(self) -> None:
        await self._pool.aclose()


class _GuardedBackend(httpcore2.AnyIOBackend):
    """Connects to the very address that it has checked, so a name cannot change its answer in between."""

    def __init__(self, allowed: Allowed) -> None:
        self._allowed = allowed

    async def connect_tcp(
        self,
        host: str,
        port: int,
        timeout: float | None = None,  # noqa: ASYNC109
        local_address: str | None = None,
        socket_options: Iterable[Any] | None = None,
    ) -> httpcore2.AsyncNetworkStream:
        try:
            addresses = known_addresses(host) or [
                ip_address(found[4][0])
                for found in await on_own_thread(
                    lambda: socket.getaddrinfo(host, port, type=socket.SOCK_STREAM)
                )
            ]
        except OSError:
            raise _Unreachable("The host name was not found.") from None
        permitted = [address for address in addresses if permits(self._allowed, host, address)]
        if not permitted:
            raise _Unreachable(f"The host's address is not public, and not in {SETTING}.")
        for address in permitted:
            try:
                return await super().connect_tcp(str(address), port, _CONNECT_SECONDS)
            except (httpcore2.ConnectError, httpcore2.ConnectTimeout) as error:
                cause = network_cause(error)
        raise _Unreachable(cause or "Could not connect.")


def _judge(response: httpcore2.Response) -> SendResult:
    if 200 <= response.status < 300:
        return SENT
    note = "; redirects are not followed" if 300 <= response.status < 400 else ""
    asked = next((value for name, value in response.headers if name.lower() == b"retry-after"), b"")
    return SendResult("failed", f"HTTP {response.status}{note}.", int(asked[:9]) if asked.isdigit() else 0)


async def _discard_body(response: httpcore2.Response) -> None:
    """Reading a short body to its end lets the connection be used again."""
    size = 0
    async for chunk in response.aiter_stream():
        if (size := size + len(chunk)) > _MAX_RESPONSE_BYTES:
            break


def _explain(error: Exception) -> str:
    if isinstance(error, _Unreachable):
        return str(error)
    if isinstance(error, TimeoutError):
        return f"No answer within {TIMEOUT_SECONDS} seconds."
    if isinstance(error, httpcore2.ConnectError):
        return network_cause(error) or "The TLS handshake failed."
    return "The connection ended without an HTTP answer."
