"""Waking requests and workers when a commit, in this process or another, concerns them.

A signal only says "look again": whoever wakes reads the database. So a spurious one is harmless, and after
any gap in listening everyone is woken.
"""

import asyncio
import logging
import threading
from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing, contextmanager, suppress

from askonce.db import Database, DatabaseError
from askonce.server.core import shares

_RECONNECT_SECONDS = 1

log = logging.getLogger(__name__)


class Subscription:
    """Open it before reading, so that a commit between the read and the wait is not missed."""

    def __init__(self, *, is_onlooker: bool) -> None:
        #: It only shows what happens, and will not act on it.
        self.is_onlooker = is_onlooker
        self._woken = asyncio.Event()

    def wake(self) -> None:
        self._woken.set()

    async def wait(self, seconds: float) -> None:
        """Return at the next signal, or at once if one came since the last wait, or after `seconds`.

        A request that finds no place to wait in, or whose client has gone, is refused.
        """
        if share := shares.current.get():
            share.begin_waiting(self.wake)
        timer = asyncio.get_running_loop().call_later(seconds, self.wake)
        try:
            await self._woken.wait()
        finally:
            timer.cancel()
        self._woken.clear()
        if share:
            share.require_client()


class Signals:
    def __init__(self, database: Database) -> None:
        #: The server is stopping: answer now instead of waiting.
        self.draining = False
        self._database = database
        self._subscriptions: dict[str, set[Subscription]] = {}
        self._loop: asyncio.AbstractEventLoop | None = None

    @property
    def subscribers(self) -> int:
        return sum(map(len, self._subscriptions.values()))

    def topics(self, *, onlookers: bool = True) -> list[str]:
        return [
            topic
            for topic, subscriptions in self._subscriptions.items()
            if onlookers or not all(one.is_onlooker for one in subscriptions)
        ]

    @contextmanager
    def subscribe(self, topic: str, *, is_onlooker: bool = False) -> Iterator[Subscription]:
        subscription = Subscription(is_onlooker=is_onlooker)
        subscriptions = self._subscriptions.setdefault(topic, set())
        subscriptions.add(subscription)
        try:
            yield subscription
        finally:
            subscriptions.remove(subscription)
            if not subscriptions:
                del self._subscriptions[topic]

    def publish(self, topics: Sequence[str] | None) -> None:
        """From any thread: wake those who subscribe to these topics, or everyone."""
        if self._loop:
            with suppress(RuntimeError):  # The loop has closed.
                self._loop.call_soon_threadsafe(self._wake, topics)

    def drain(self) -> None:
        """From any thread or a signal handler: end every wait, now and from now on."""
        self.draining = True
        self.publish(None)

    def start(self) -> None:
        self._loop = asyncio.get_running_loop()
        threading.Thread(target=self._listen, name="askonce-listener", daemon=True).start()

    def _wake(self, topics: Iterable[str] | None) -> None:
        for topic in self._subscriptions if topics is None else topics:
            for subscription in self._subscriptions.get(topic, ()):
                subscription.wake()

    def _listen(self) -> None:
        while not self.draining:
            try:
                with closing(self._database.connect(writes=False)) as connection:
                    signals = connection.listen()
                    next(signals)
                    self.publish(None)
                    while not self.draining:
                        if topics := next(signals):
                            self.publish(topics)
            except DatabaseError as error:
                if not self.draining:
                    log.warning("Not listening for other servers' changes: %s", error)
                    threading.Event().wait(_RECONNECT_SECONDS)
