"""One connection to the upstream, which carries one request at a time and never sends one again.

The answer is read while the request is still being written, since a server may refuse an upload early or
echo it as it comes. Each direction stops when the far side of it does, so neither fills memory.
"""

import asyncio
import selectors
import time
from contextlib import suppress
from errno import ECONNRESET
from socket import SO_ERROR, SOL_SOCKET, socket
from ssl import SSLContext
from typing import cast

from askonce.idempotency.proxy.errors import NotSentError, SilentError, UpstreamError
from askonce.idempotency.proxy.messages import AnswerParser, Upload

# Shorter than any common server's idle timeout: a request sent as the server hangs up has no known outcome.
_KEEP_ALIVE_SECONDS = 1
_READ_AHEAD_BYTES = 256 * 1024
# Either looks at one socket without a descriptor of its own. Windows has only the second.
_Selector = getattr(selectors, "PollSelector", selectors.SelectSelector)


class Connection(asyncio.Protocol):
    _answer: AnswerParser | None = None
    #: Why the connection has ended. It does not count against an answer that was complete by then.
    _error: Exception | None = None
    _uploading: asyncio.Task[None] | None = None
    _waiting_for_client = False
    #: A second handle on the socket during an upload. A server may refuse it and hang up at once; the next
    #: write then fails, and the transport closes its own handle with the refusal unread.
    _spare: socket | None = None
    _waiter: asyncio.Future[None] | None = None
    _answered_at = 0.0

    def __init__(self, timeout: float) -> None:
        self._timeout = timeout
        self._loop = asyncio.get_running_loop()
        self._writable = asyncio.Event()
        self._writable.set()
        self._selector = _Selector()

    async def start_tls(self, context: SSLContext, hostname: str) -> None:
        secured = await self._loop.start_tls(self._tcp, self, context, server_hostname=hostname)
        assert secured is not None
        self._transport = secured

    @property
    def expired(self) -> bool:
        # From the answer's start: the server may have been idle for as long as our client took to read it.
        return time.monotonic() - self._answered_at > _KEEP_ALIVE_SECONDS

    def can_be_reused(self) -> bool:
        """An idle socket with something to read has been closed, though the loop has not heard yet."""
        return not (self.expired or self._transport.is_closing() or self._selector.select(0))

    async def request(self, method: str, start: bytes, upload: Upload | None) -> AnswerParser:
        """Write `start` and the rest of `upload`, and wait for the answer's headers."""
        if self._error or self._transport.is_closing():
            raise NotSentError("it hung up before the request")
        answer = self._answer = AnswerParser(method)
        if upload and not upload.finished:
            if self._transport is self._tcp:
                self._spare = self._socket.dup()
            self._uploading = self._loop.create_task(self._upload(upload))
        self._transport.write(start)
        while not answer.status:
            await self._progress()
        self._answered_at = time.monotonic()
        return answer

    async def read(self) -> bytes:
        """The next part of the answer's body. It is empty only after the end of a whole one."""
        assert self._answer is not None
        while not self._answer.buffered:
            if self.finished:
                return b""
            await self._progress()
        if self._answer.buffered > _READ_AHEAD_BYTES and not self._tcp.is_closing():
            self._tcp.resume_reading()
        return self._answer.take()

    @property
    def finished(self) -> bool:
        """A server that accepts a request early still wants the rest of it. One that refuses does not."""
        answer = self._answer
        assert answer is not None
        return answer.complete and (not self._uploading or answer.status >= 400 or self._error is not None)

    async def uploaded(self) -> None:
        if self._uploading:
            await asyncio.wait([self._uploading])

    def release(self) -> bool:
        """End the request, however far it got. Returns whether the connection stays open for another."""
        answer, self._answer = self._answer, None
        if answer:
            answer.close()
        self._close_spare()
        if not answer or not answer.complete or self._uploading or self._error:
            self.abort()
        elif self._transport.get_write_buffer_size() or self._tcp.get_write_buffer_size():
            # It answered before the request's last bytes had left.
            self._transport.close()
            self._loop.call_later(self._timeout, self.abort)
        elif answer.reusable and answer.buffered <= _READ_AHEAD_BYTES:
            return True
        else:
            self._transport.close()
        return False

    def abort(self, error: Exception | None = None) -> None:
        if not self._error:
            self._end(error or UpstreamError("the connection was closed"))
            self._transport.abort()

    def _end(self, error: Exception) -> None:
        self._error = self._error or error
        self._close_spare()
        if self._uploading:
            self._uploading.cancel()
        self._wake()

    def _close_spare(self) -> None:
        if self._spare:
            self._spare.close()
            self._spare = None

    async def _upload(self, upload: Upload) -> None:
        try:
            while not upload.finished:
                await self._writable.wait()
                self._waiting_for_client = True
                piece = await upload.next_piece()
                self._waiting_for_client = False
                if self._transport.is_closing():
                    return
                self._transport.write(piece)
                self._wake()
            self._uploading = None
        except Exception as error:
            self.abort(error)

    async def _progress(self) -> None:
        """Wait until bytes have moved in either direction."""
        if self._error:
            raise self._error
        self._waiter = self._loop.create_future()
        timer = self._loop.call_later(self._timeout, self._time_out)
        try:
            await self._waiter
        finally:
            timer.cancel()

    def _time_out(self) -> None:
        if self._waiting_for_client:  # That silence is not the upstream's.
            self._wake()
        elif self._waiter and not self._waiter.done():
            self.abort(SilentError(f"it was silent for {self._timeout:g} s"))

    def _wake(self) -> None:
        if self._waiter and not self._waiter.done():
            self._waiter.set_result(None)

    # What follows is called by the transport.

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._transport = self._tcp = cast(asyncio.Transport, transport)
        self._socket = transport.get_extra_info("socket")
        self._selector.register(self._socket.fileno(), selectors.EVENT_READ)

    def data_received(self, data: bytes) -> None:
        if self._answer is None:
            return self.abort()
        try:
            self._answer.feed(data)
        except UpstreamError as error:
            return self.abort(error)
        if self._answer.buffered > _READ_AHEAD_BYTES:
            # Below TLS, which would read on, and drop what it has not yet handed over if the server closed.
            self._tcp.pause_reading()
        return self._wake()

    def eof_received(self) -> None:
        # Older uvloops report a reset that comes together with data as an orderly end.
        if self._answer and not self._error and self._socket.getsockopt(SOL_SOCKET, SO_ERROR) != ECONNRESET:
            self._answer.feed_eof()
        self.abort(UpstreamError("it hung up"))

    def connection_lost(self, exc: Exception | None) -> None:
        with suppress(OSError, UpstreamError):
            while self._spare and self._answer and (data := self._spare.recv(_READ_AHEAD_BYTES)):
                self._answer.feed(data)
        self._end(UpstreamError(f"the connection broke: {exc or 'it closed without ending TLS'}"))

    def pause_writing(self) -> None:
        self._writable.clear()

    def resume_writing(self) -> None:
        self._writable.set()
        self._wake()
