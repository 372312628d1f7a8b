"""The connections to a server behind the proxy."""

from typing import Any
from urllib.parse import quote, urlsplit

import httpcore2

Headers = list[tuple[bytes, bytes]]

NOT_SENT = (httpcore2.ConnectError, httpcore2.ConnectTimeout)
BROKEN = (httpcore2.NetworkError, httpcore2.TimeoutException, httpcore2.ProtocolError)
# Shorter than any common server's idle timeout: a request sent as the server hangs up has no known outcome.
_KEEP_ALIVE_SECONDS = 1


class Upstream:
    """A server and the connections to it. No cookies are kept and no proxy variables are read."""

    def __init__(self, url: str, timeout: float) -> None:
        parts = urlsplit(url.strip())
        if parts.scheme not in ("http", "https") or not parts.hostname or "@" in parts.netloc or parts.query:
            raise ValueError("expected http://host[:port][/path] or https://…, with no credentials or query")
        self._scheme, self._hostname = parts.scheme.encode(), parts.hostname.encode("idna")
        self._port = parts.port
        self.host, self.path = parts.netloc.encode("idna"), quote(parts.path, safe="/%").encode()
        self.origin = b"%b://%b" % (self._scheme, self.host)
        self._timeouts = {"timeout": {"connect": min(timeout, 10), "read": timeout, "write": timeout}}
        self._pool = httpcore2.AsyncConnectionPool(max_connections=None, keepalive_expiry=_KEEP_ALIVE_SECONDS)

    async def send(self, method: str, target: bytes, headers: Headers, body: Any) -> httpcore2.Response:
        """The caller closes the response."""
        url = httpcore2.URL(scheme=self._scheme, host=self._hostname, port=self._port, target=target)
        request = httpcore2.Request(method, url, headers=headers, content=body, extensions=self._timeouts)
        return await self._pool.handle_async_request(request)
