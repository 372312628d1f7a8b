"""A caller's time-out, which holds both ways: no call outlasts it, and no outage ends it early."""

import logging
import math
import time
from collections.abc import Callable
from dataclasses import replace
from typing import TypeVar

from askonce.client.endpoint import Endpoint
from askonce.client.errors import Unavailable, Unreadable, invalid, is_passing
from askonce.client.flow import Flow
from askonce.protocol.durations import Duration, in_seconds

T = TypeVar("T")

logger = logging.getLogger("askonce.client")

# Under the 30 seconds after which many load balancers drop a silent connection.
_POLL_SECONDS = 25
# What a try that starts just before the time-out still gets for its answer.
_LAST_TRY_SECONDS = 2


class Patience:
    """A `timeout` of None waits for ever, and one of 0 takes a single look, with the usual retries."""

    def __init__(self, api: Endpoint, timeout: Duration | None) -> None:
        self._api = api
        self._seconds = math.inf if timeout is None else in_seconds(timeout)
        if math.isnan(self._seconds):
            raise invalid("timeout: is not a number.")
        self._give_up_at = time.monotonic() + self._seconds

    @property
    def left(self) -> float:
        return max(0, self._give_up_at - time.monotonic())

    @property
    def is_timed(self) -> bool:
        return 0 < self._seconds < math.inf

    def send(self, call: Callable[[Endpoint], Flow[T]]) -> Flow[T]:
        """With no time-out this has only the usual retries, or a mistyped address would hang for ever."""
        return call(self._api) if self._seconds == math.inf else self._insist(lambda api, _: call(api), 0)

    def poll(self, look: Callable[[Endpoint, int], Flow[T]], *, hold: bool) -> Flow[T]:
        """One answer, however long the server is away. `look` is told how long the server may hold it."""
        return self._insist(look, _POLL_SECONDS if hold else 0)

    def pace(self, since: float) -> Flow[None]:
        """After a held look that brought no news. A server that is shutting down holds nothing."""
        if time.monotonic() - since < 0.5:
            yield min(self._api.retry.first_pause, self.left)

    def _insist(self, call: Callable[[Endpoint, int], Flow[T]], hold_seconds: int) -> Flow[T]:
        """An unreadable success ends it at once. Any other unreadable answer is borne for
        `retry.max_seconds`, since some gateways say 404 while the server behind them restarts.
        """
        if self._seconds <= 0:
            return (yield from call(self._api, 0))
        retry, failures, last_away = self._api.retry, 0, time.monotonic()
        while True:
            held = math.ceil(min(hold_seconds, self.left))
            timeout = min(self._api.timeout, max(self.left - held, _LAST_TRY_SECONDS))
            try:
                one_try = replace(self._api, timeout=timeout, retry=replace(retry, attempts=1))
                return (yield from call(one_try, held))
            except Unavailable as error:
                if not isinstance(error, Unreadable) or is_passing(error.details["status"]):
                    last_away = time.monotonic()
                elif error.details["status"] < 300 or time.monotonic() >= last_away + retry.max_seconds:
                    raise
                if not self.left:
                    raise
                if not failures:
                    logger.warning("%s Still waiting.", error)
                pause = retry.pause(failures) + error.retry_after
            yield min(pause, self.left)
            failures += 1
