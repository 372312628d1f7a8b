"""Work that waits in a line for each owner, so that owners take turns however much each has queued."""

from collections import OrderedDict, deque
from collections.abc import Hashable
from itertools import islice
from typing import Generic, TypeVar

T = TypeVar("T")


def is_within_share(held: int, free: int) -> bool:
    """Whether one owner may hold this much of something, leaving `free` of it.

    Alone it can take three quarters, and a second owner three quarters of the rest, so some is always left.
    """
    return held <= 3 * free


class _Line(deque[T]):
    #: How many of it a batch may take, once a batch has had no room for all that it took.
    most: int | None = None
    was_cut = False


class Lines(Generic[T]):
    """For one thread at a time."""

    def __init__(self) -> None:
        self._lines: OrderedDict[Hashable, _Line[T]] = OrderedDict()
        self._offered: list[tuple[Hashable, int]] = []
        self._count = 0

    def __len__(self) -> int:
        return self._count

    def count_of(self, owner: Hashable) -> int:
        return len(self._lines.get(owner, ()))

    def add(self, owner: Hashable, item: T) -> None:
        if (line := self._lines.get(owner)) is None:
            line = self._lines[owner] = _Line()
        line.append(item)
        self._count += 1

    def offer(self, most: int) -> list[T]:
        """The next batch, with an equal share for each owner. It stays in line until it is `served`."""
        batch: list[T] = []
        self._offered = []
        share = most // min(len(self._lines), most)
        for owner, line in islice(self._lines.items(), most):
            if batch and line.was_cut:
                break  # Its work is heavy. It goes first in the next batch, instead of holding this one up.
            count = min(len(line), share, line.most or share)
            batch += islice(line, count)
            self._offered.append((owner, count))
        return batch

    def served(self, count: int) -> None:
        """The first `count` of the batch are done. Their owners go to the back; the rest stay in front."""
        self._count -= count
        for owner, offered in self._offered:
            if not (done := min(count, offered)):
                break
            count -= done
            line = self._lines.pop(owner)
            for _ in range(done):
                line.popleft()
            line.was_cut = done < offered
            line.most = done if line.was_cut else line.most and 2 * done
            if line:
                self._lines[owner] = line
