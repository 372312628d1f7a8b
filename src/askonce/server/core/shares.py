"""What the requests in hand share, so that no caller can starve the others.

A request takes room for its body as that arrives, a turn before the body is decoded, and a place once it
starts to wait for a signal. Each is taken where it is needed, through `current`, so no operation can forget.
"""

import asyncio
import time
from collections import Counter, defaultdict, deque
from collections.abc import Awaitable, Callable
from contextvars import ContextVar

from askonce.db.lines import is_within_share
from askonce.protocol.errors import Code, Refusal
from askonce.protocol.fields import MAX_REQUEST_BYTES

#: Most bodies are smaller, and are bounded well enough by their number.
FREE_BODY_BYTES = 1024
BODIES_BYTES = 48 * 1024 * 1024
_NAMELESS_BODIES_BYTES = 24 * 1024 * 1024
_COMPANY_SECONDS = 1.0
_REST_FACTOR = 2
_LONGEST_REST_SECONDS = 2.0


class Room:
    def __init__(self, size: int, of_what: str, cause: str) -> None:
        self.used = 0
        self._size = size
        self._held: Counter[str] = Counter()
        self._refusal = f"The server holds too many {of_what} of this caller's. Retry shortly."
        self._cause = cause

    def take(self, owner: str, amount: int) -> None:
        if not is_within_share(self._held[owner] + amount, self._size - self.used - amount):
            raise Refusal(Code.UNAVAILABLE, self._refusal, cause=self._cause)
        self._held[owner] += amount
        self.used += amount

    def give_back(self, owner: str, amount: int) -> None:
        self.used -= amount
        self._held[owner] -= amount
        if not self._held[owner]:
            del self._held[owner]


class Turns:
    """Each owner has at most `most` of something at a time, and waits in a line of its own for more."""

    def __init__(self, most: int) -> None:
        self._most = most
        self._held: Counter[str] = Counter()
        self._lines: defaultdict[str, deque[tuple[int, asyncio.Future[None]]]] = defaultdict(deque)

    async def take(self, owner: str, amount: int) -> None:
        if owner not in self._lines and self._fits(owner, amount):
            self._held[owner] += amount
            return
        turn: asyncio.Future[None] = asyncio.get_running_loop().create_future()
        self._lines[owner].append((amount, turn))
        try:
            await turn
        except asyncio.CancelledError:
            if not turn.cancelled():  # Its turn came just too late.
                self.give_back(owner, amount)
            raise

    def give_back(self, owner: str, amount: int) -> None:
        self._held[owner] -= amount
        line = self._lines[owner]
        while line and self._fits(owner, line[0][0]):
            wanted, turn = line.popleft()
            if not turn.cancelled():
                self._held[owner] += wanted
                turn.set_result(None)
        if not line:
            del self._lines[owner]
        if not self._held[owner]:
            del self._held[owner]

    def _fits(self, owner: str, amount: int) -> bool:
        return not (held := self._held.get(owner)) or held + amount <= self._most


class Shares:
    """One server's."""

    def __init__(self, max_polls: int) -> None:
        self.polls = Room(max_polls, "long polls", "too_many_polls")
        self.bodies = Room(BODIES_BYTES, "large requests", "too_many_bodies")
        #: Apart, since callers with no credential can pass for any number of owners.
        self.nameless_bodies = Room(_NAMELESS_BODIES_BYTES, "large requests", "too_many_bodies")
        #: At having bodies decoded, since decoded JSON can take thirty times its size.
        self.turns = Turns(MAX_REQUEST_BYTES)
        self.latest_owner = ""
        self.owner_changed_at = 0.0


class Share:
    """One request's. `hang_up` ends when its client has gone."""

    owner = ""
    has_waited = is_abandoned = _is_over = False
    _body_bytes = _turn_bytes = 0
    _turn_at = 0.0
    _wake: Callable[[], None]
    _watcher: asyncio.Task[None]

    def __init__(self, shares: Shares, hang_up: Callable[[], Awaitable[None]]) -> None:
        self._shares = shares
        self._bodies = shares.bodies
        self._hang_up = hang_up

    def belongs_to(self, owner: str, *, has_credential: bool = True) -> None:
        """Once the caller is known, and before anything is taken."""
        if not (self._body_bytes or self.has_waited):
            self.owner = owner
            self._bodies = self._shares.bodies if has_credential else self._shares.nameless_bodies
        if owner != self._shares.latest_owner:
            self._shares.latest_owner, self._shares.owner_changed_at = owner, time.monotonic()

    def hold_body(self, size: int) -> None:
        if size > max(self._body_bytes, FREE_BODY_BYTES):
            self._bodies.take(self.owner, size - self._body_bytes)
            self._body_bytes = size

    async def take_turn(self) -> None:
        if self._body_bytes and not self._turn_bytes:
            await self._shares.turns.take(self.owner, self._body_bytes)
            self._turn_bytes, self._turn_at = self._body_bytes, time.monotonic()

    def begin_waiting(self, wake: Callable[[], None]) -> None:
        if self._is_over:
            return  # This is a task that the request left behind.
        self._wake = wake
        if not self.has_waited:
            self._shares.polls.take(self.owner, 1)
            self.has_waited = True
            self._watcher = asyncio.create_task(self._watch())
            self._end_turn(0)
        self.require_client()

    def require_client(self) -> None:
        if self.is_abandoned and not self._is_over:
            raise Refusal(Code.UNAVAILABLE, "The connection closed during the wait.")

    def give_back(self) -> None:
        self._is_over = True
        if self.has_waited:
            self._watcher.cancel()
            self._shares.polls.give_back(self.owner, 1)
        if self._body_bytes:
            self._bodies.give_back(self.owner, self._body_bytes)
            # While others are about, a caller's large requests leave them most of the time.
            now = time.monotonic()
            has_company = self._shares.owner_changed_at > self._turn_at - _COMPANY_SECONDS
            self._end_turn(has_company * min(_REST_FACTOR * (now - self._turn_at), _LONGEST_REST_SECONDS))

    def _end_turn(self, after_seconds: float) -> None:
        if self._turn_bytes:
            give_back = self._shares.turns.give_back
            asyncio.get_running_loop().call_later(after_seconds, give_back, self.owner, self._turn_bytes)
            self._turn_bytes = 0

    async def _watch(self) -> None:
        await self._hang_up()
        self.is_abandoned = True
        self._wake()


#: The share of the request in hand. Workers and `askonce admin` have none.
current: ContextVar[Share | None] = ContextVar("share", default=None)
