"""Finding the open Actions that nobody can approve, or that a change would leave so."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import islice
from typing import NamedTuple

from askonce.db import Connection
from askonce.protocol.sources import SourcePolicy
from askonce.server.core import directory
from askonce.server.core.callers import OPERATOR, Person
from askonce.server.core.lookups import Lookups
from askonce.server.features.actions.rules.state import ActionRecord
from askonce.server.features.actions.rules.stranding import Circle
from askonce.server.features.actions.store.listing import Filter
from askonce.server.features.actions.store.outlines import outlines

_SHOWN = 50


class Stranded(NamedTuple):
    total: int
    #: The outlines of some, each with its reason.
    first: list[tuple[ActionRecord, str]]


def among(db: Connection, actions: Iterable[ActionRecord]) -> Iterator[tuple[ActionRecord, str]]:
    """Those of these Actions that are stranded now."""
    now = Circle({one.id: one.policy for one in directory.sources(db)}, directory.people(db))
    return ((action, why) for action in actions if (why := now.why_stranded(action)))


def stranded_by(
    db: Connection,
    *,
    policies: Mapping[str, SourcePolicy] | None = None,
    people: Sequence[Person] | None = None,
) -> Stranded:
    """The live Actions that can be approved now, but not under these Sources' policies or by these people."""
    known, everyone = {one.id: one.policy for one in directory.sources(db)}, directory.people(db)
    now, then = Circle(known, everyone), Circle(known | dict(policies or {}), people or everyone)
    source_ids: Sequence[str | None] = [None] if people else list(policies or ())
    action_ids = [one for source_id in source_ids for one in _open_ids(db, source_id)]
    found = (
        (action, why)
        for action in outlines(db, action_ids)
        if (why := then.why_stranded(action)) and not now.why_stranded(action)
    )
    first = list(islice(found, _SHOWN))
    return Stranded(len(first) + sum(1 for _ in found), first)


def _open_ids(db: Connection, source_id: str | None) -> list[str]:
    matching = Filter(Lookups(db), OPERATOR, "live", source_id)
    matching.statuses = ("open",)
    return matching.ids(db)
