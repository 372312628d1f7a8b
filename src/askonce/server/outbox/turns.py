"""How attempts are shared out, so that neither a receiver nor a Source can use up the others' room.

A lane is one receiver's. One named `OWNER/RECEIVER` shares its owner's allowance, since whoever chooses the
receivers can make any number of them. Any other lane is its own owner.
"""

from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterable, Mapping
from itertools import chain, zip_longest
from typing import NamedTuple, TypeVar

T = TypeVar("T")


class Allowance(NamedTuple):
    #: Past this many attempts, each receiver gets only one at a time, which leaves room for many more.
    crowded: int
    most: int


OF_AN_OWNER = Allowance(64, 128)
OF_ALL = Allowance(256, 512)
_LANES_PER_ROUND = 32


def owner_of(lane: str) -> str:
    return lane.partition("/")[0]


def in_turns(items: Iterable[T], whose: Callable[[T], Hashable]) -> list[T]:
    """Everyone's first, then everyone's second, and so on."""
    queues: defaultdict[Hashable, list[T]] = defaultdict(list)
    for item in items:
        queues[whose(item)].append(item)
    return [item for item in chain.from_iterable(zip_longest(*queues.values())) if item is not None]


def share_out(
    due_lanes: Iterable[str], running: Mapping[str, int], width_of: Callable[[str], int]
) -> dict[str, int]:
    """How many attempts to begin in each lane. An owner that has none under way always gets one."""
    by_owner: Counter[str] = Counter()
    for lane, count in running.items():
        by_owner[owner_of(lane)] += count
    total = by_owner.total()
    wanted: dict[str, int] = {}
    for lane in in_turns(due_lanes, owner_of):
        own = by_owner[owner_of(lane)]
        if own >= OF_AN_OWNER.most or (own and total >= OF_ALL.most):
            continue
        is_crowded = own >= OF_AN_OWNER.crowded or total >= OF_ALL.crowded
        if (room := (1 if is_crowded else width_of(lane)) - running.get(lane, 0)) > 0:
            wanted[lane] = room
            by_owner[owner_of(lane)] += room
            total += room
        if len(wanted) == _LANES_PER_ROUND:
            break
    return wanted
