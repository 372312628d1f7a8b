"""httpx2 transports that make retries safe against any API that honours `Idempotency-Key`."""

from collections.abc import AsyncIterator, Iterator
from contextlib import ExitStack
from tempfile import SpooledTemporaryFile
from typing import cast

from httpx2 import (
    AsyncBaseTransport,
    AsyncByteStream,
    AsyncHTTPTransport,
    BaseTransport,
    ByteStream,
    HTTPTransport,
    Request,
    Response,
    SyncByteStream,
)

from askonce.client.flow import arun, run
from askonce.client.retry import Retry, retrying

__all__ = ["AsyncRetryTransport", "Retry", "RetryTransport"]

_MAX_BYTES_IN_MEMORY = 8 * 1024 * 1024
_DEFAULT = Retry()


class RetryTransport(BaseTransport):
    """Gives each write one key, and retries network errors, 429, 5xx and "in progress" under it."""

    def __init__(self, transport: BaseTransport | None = None, *, retry: Retry = _DEFAULT) -> None:
        self._transport = transport or HTTPTransport()
        self._retry = retry

    def handle_request(self, request: Request) -> Response:
        with ExitStack() as cleanup:
            if not isinstance(request.stream, ByteStream):
                upload = cleanup.enter_context(_Upload(request))
                for chunk in cast(SyncByteStream, upload.original):
                    upload.file.write(chunk)
            return run(retrying(request, self._retry), self._send)

    def _send(self, request: Request) -> Response:
        response = self._transport.handle_request(request)
        if not _is_read_here(response):
            return response
        try:
            return _whole(response, b"".join(cast(SyncByteStream, response.stream)))
        finally:
            response.close()

    def close(self) -> None:
        self._transport.close()


class AsyncRetryTransport(AsyncBaseTransport):
    """`RetryTransport` for `httpx2.AsyncClient`."""

    def __init__(self, transport: AsyncBaseTransport | None = None, *, retry: Retry = _DEFAULT) -> None:
        self._transport = transport or AsyncHTTPTransport()
        self._retry = retry

    async def handle_async_request(self, request: Request) -> Response:
        with ExitStack() as cleanup:
            if not isinstance(request.stream, ByteStream):
                upload = cleanup.enter_context(_Upload(request))
                async for chunk in cast(AsyncByteStream, upload.original):
                    upload.file.write(chunk)
            return await arun(retrying(request, self._retry), self._send)

    async def _send(self, request: Request) -> Response:
        response = await self._transport.handle_async_request(request)
        if not _is_read_here(response):
            return response
        try:
            return _whole(response, b"".join([part async for part in cast(AsyncByteStream, response.stream)]))
        finally:
            await response.aclose()

    async def aclose(self) -> None:
        await self._transport.aclose()


class _Upload(SyncByteStream, AsyncByteStream):
    """Stands in for a body that can be read only once, so that every try sends the same bytes."""

    def __init__(self, request: Request) -> None:
        self._request = request
        self.original = request.stream

    def __enter__(self) -> "_Upload":
        self.file = SpooledTemporaryFile(_MAX_BYTES_IN_MEMORY)
        self._request.stream = self
        return self

    def __exit__(self, *_: object) -> None:
        self._request.stream = self.original
        self.file.close()

    def __iter__(self) -> Iterator[bytes]:
        self.file.seek(0)
        while chunk := self.file.read(256 * 1024):
            yield chunk

    async def __aiter__(self) -> AsyncIterator[bytes]:
        for chunk in self:
            yield chunk


def _is_read_here(response: Response) -> bool:
    """A body that breaks off can be retried only if it is read here. Streams and downloads are not."""
    length = response.headers.get("Content-Length", "")
    return response.is_error or (length.isdecimal() and int(length) <= _MAX_BYTES_IN_MEMORY)


def _whole(response: Response, raw_body: bytes) -> Response:
    """Still unread, as the client expects: that is when it decodes the body and sets `elapsed`."""
    return Response(
        response.status_code,
        headers=response.headers,
        stream=ByteStream(raw_body),
        extensions=response.extensions,
    )
