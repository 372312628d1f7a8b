"""When a delivery is tried again, and how often a paced lane may be written to."""

from msgspec import Struct

from askonce.protocol.notifications import DeliveryStatus

RETRY_FOR_MS = 24 * 3600 * 1000
#: A paced lane takes `BURST` messages at once, and then one in each of these.
MESSAGE_INTERVAL_MS = 60_000
BURST = 5

_FIRST_DELAY_MS = 1000
_LONGEST_DELAY_MS = 3600 * 1000


class SendResult(Struct, frozen=True):
    """What came of one attempt. `detail` is shown to people, so it never quotes a URL or a response."""

    status: DeliveryStatus
    detail: str | None = None
    retry_after_seconds: int = 0
    #: A failure that trying again would make worse.
    is_final: bool = False
    #: For the log of a message to people: its subject's title, and what it said of that subject.
    title: str | None = None
    text: str | None = None


SENT = SendResult("sent")


def retry_at_ms(
    result: SendResult, attempts: int, retry_until_ms: int, now_ms: int, chance: float
) -> int | None:
    """The time of the next attempt, if there is one. `chance`, from 0 to 1, spreads a backlog out."""
    if result.status != "failed" or result.is_final or now_ms >= retry_until_ms:
        return None
    backoff_ms = min(_FIRST_DELAY_MS << min(attempts - 1, 20), _LONGEST_DELAY_MS) * (1 - chance / 4)
    asked_ms = min(result.retry_after_seconds * 1000, _LONGEST_DELAY_MS)
    return min(now_ms + max(round(backoff_ms), asked_ms), retry_until_ms)


def messages_allowed(busy_until_ms: int, now_ms: int) -> int:
    return max(0, BURST + min(now_ms - busy_until_ms, 0) // MESSAGE_INTERVAL_MS)


def busy_with_one_to_spare_ms(now_ms: int) -> int:
    return now_ms + (BURST - 1) * MESSAGE_INTERVAL_MS


def next_message_at_ms(busy_until_ms: int) -> int:
    return busy_until_ms - (BURST - 1) * MESSAGE_INTERVAL_MS
