"""What askonce's own absence excuses. Nobody can report to a server that is away."""

from msgspec import Struct

_FURTHER_GRACE_MS = 5 * 60_000


class Outage(Struct, frozen=True):
    """The latest time during which no server ran."""

    from_ms: int = 0
    until_ms: int = 0

    def excuses_until_ms(self, awaited_since_ms: int, grace_ms: int, excused_until_ms: int) -> int:
        """The grace counts from the server's return, or this is 0.

        It is given in full only once, or a nightly restart would put a longer one off for ever.
        """
        if self.until_ms <= awaited_since_ms:
            return 0
        is_first = excused_until_ms <= awaited_since_ms
        return self.until_ms + (grace_ms if is_first else min(grace_ms, _FURTHER_GRACE_MS))
