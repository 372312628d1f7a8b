"""What a feature tells the outbox: how the deliveries in its lanes are gathered and sent."""

from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

from askonce.server.core.service import Service
from askonce.server.outbox.pacing import SendResult
from askonce.server.outbox.store import Parcel

if TYPE_CHECKING:
    from askonce.server.outbox.client import GuardedClient

#: The HTTP client of a lane, whose connections stay open while the lane is busy.
ClientOf = Callable[[str], "GuardedClient"]
#: Sends one parcel, and gives a result for each of its deliveries.
Send = Callable[[], Awaitable[list[SendResult]]]


@dataclass(frozen=True)
class Channel:
    #: The names of its lanes are this, an underscore, and whatever tells its receivers apart: see `turns`.
    name: str
    #: Given the parcels of one round, so that one read can serve them all. Gives a `Send` for each.
    prepare: Callable[[Service, Sequence[Parcel], ClientOf], Sequence[Send]]
    #: How many attempts one receiver gets at a time.
    at_once: int = 1
    #: For a channel that people read: a lane's rate is limited, and what has piled up goes in one parcel.
    is_paced: bool = False
    #: For what a person has just asked for, and is waiting to see.
    ignores_hold: bool = False
