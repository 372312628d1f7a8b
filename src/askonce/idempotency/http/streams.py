"""Records a response that an application gives as an iterator: WSGI, and Django's streaming responses."""

import time
from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import suppress

from askonce.idempotency.http.exchange import Exchange


class _Recorded:
    """Where a commit may follow the last chunk, the application is run to its end before that chunk goes on.

    A class, because a generator that is closed or dropped before its first step runs none of its code.
    """

    def __init__(self, exchange: Exchange) -> None:
        self._exchange = exchange

    def close(self) -> None:
        if self._exchange.running:
            self._exchange.stop(None)
            self._exchange.post()

    def __del__(self) -> None:
        # Dropped unclosed, its lease would be renewed while the process lives. No hook is safe to call here.
        exchange = self._exchange
        if exchange.running and exchange.hold:
            exchange.stop(None)
            exchange.client.housekeeper.deliver(exchange.hold)


class RecordedChunks(_Recorded):
    """Passes chunks on, and ends the key before the one that completes the response."""

    def __init__(self, exchange: Exchange, chunks: Iterator[bytes], then: Callable[[], object]) -> None:
        super().__init__(exchange)
        self._chunks, self._then = chunks, then

    def __iter__(self) -> Iterator[bytes]:
        return self

    def __next__(self) -> bytes:
        exchange = self._exchange
        try:
            chunk = next(self._chunks, None)
            ended = exchange.running and exchange.add(chunk or b"", last=chunk is None)
            if ended and exchange.pending is not None:
                any(self._chunks)  # Only empty chunks may follow.
                self._close_application()
                exchange.stop(None)
        except BaseException as error:
            exchange.raised(error)
            raise
        if ended:
            exchange.finish()
            exchange.raise_mistake()
        if chunk is None:
            raise StopIteration
        return chunk

    def close(self) -> None:
        """If the client has gone, go on for up to one lease, so that its retry gets the whole response."""
        exchange = self._exchange
        give_up_at = time.monotonic() + exchange.settings.lease_ms / 1000
        try:
            with suppress(StopIteration):
                while exchange.running and not exchange.overflowed and time.monotonic() < give_up_at:
                    next(self)
        finally:
            try:
                self._close_application()
            finally:
                super().close()

    def _close_application(self) -> None:
        then, self._then, self._chunks = self._then, lambda: None, iter(())
        then()


class AsyncRecordedChunks(_Recorded):
    def __init__(self, exchange: Exchange, chunks: AsyncIterator[bytes]) -> None:
        super().__init__(exchange)
        self._chunks = chunks

    def __aiter__(self) -> AsyncIterator[bytes]:
        return self

    async def __anext__(self) -> bytes:
        exchange = self._exchange
        try:
            chunk = await anext(self._chunks, None)
            ended = exchange.running and exchange.add(chunk or b"", last=chunk is None)
            if ended and exchange.pending is not None:
                async for more in self._chunks:
                    if more:
                        break
                exchange.stop(None)
        except BaseException as error:
            await exchange.araised(error)
            raise
        if ended:
            await exchange.afinish()
            exchange.raise_mistake()
        if chunk is None:
            raise StopAsyncIteration
        return chunk
