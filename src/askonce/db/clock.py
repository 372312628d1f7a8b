"""Doubting a clock that jumps. Deadlines that pass and keys that expire cannot be taken back."""

import sys
import time

from askonce.db.errors import ClockJumpError

_JUMP_MS = 60_000
_DOUBT_MS = 60_000


def steady_ms() -> int:
    """Nobody can set this clock, and it goes on while the machine sleeps."""
    if sys.platform == "linux":
        return round(time.clock_gettime(time.CLOCK_BOOTTIME) * 1000)
    if sys.platform == "darwin":
        return round(time.clock_gettime(time.CLOCK_MONOTONIC) * 1000)
    return round(time.monotonic() * 1000)


class ClockGuard:
    """Compares each reading with a steady clock. Any thread may use it."""

    def __init__(self) -> None:
        self._lead_ms: int | None = None
        #: The lead that is in doubt, and the steady time at which it was first seen.
        self._doubted: tuple[int, int] | None = None

    def believe(self, now_ms: int) -> None:
        """Raises until a clock that has jumped is back, or has kept to its new time for a minute."""
        lead_ms = now_ms - (at_ms := steady_ms())
        if self._lead_ms is not None and abs(jump_ms := lead_ms - self._lead_ms) > _JUMP_MS:
            doubted = self._doubted
            if doubted is None or abs(lead_ms - doubted[0]) > _JUMP_MS:
                doubted = self._doubted = lead_ms, at_ms
            if at_ms - doubted[1] < _DOUBT_MS:
                raise ClockJumpError(
                    f"The database's clock has jumped {'ahead' if jump_ms > 0 else 'back'} by "
                    f"{abs(jump_ms) // 1000:,} seconds. The server waits up to a minute for it to come back. "
                    "Retry shortly, with the same Idempotency-Key."
                )
        self._lead_ms, self._doubted = lead_ms, None
