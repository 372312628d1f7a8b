"""A person's lists of Actions, and their place in one."""

from collections.abc import Collection
from heapq import nlargest
from itertools import islice
from typing import Literal, get_args

from msgspec import Struct
from msgspec.structs import astuple, replace

from askonce.db import Connection
from askonce.protocol.fields import Count, Environment, Input, Name, Priority, ShortText
from askonce.protocol.requests import ActionQuery
from askonce.server.core import directory
from askonce.server.core.callers import PEOPLE, PersonCaller, Source
from askonce.server.core.context import Context, allow
from askonce.server.core.lookups import Lookups
from askonce.server.features.actions.rules.approvals import marked_withdrawal
from askonce.server.features.actions.rules.reviewers import FROM_VOTING, SNOOZED, may_see_source
from askonce.server.features.actions.rules.state import ActionRecord
from askonce.server.features.actions.rules.voting import present_voting
from askonce.server.features.actions.store import stranded
from askonce.server.features.actions.store.listing import DECIDED_BY_PEOPLE, Filter
from askonce.server.features.actions.store.outlines import outlines
from askonce.server.features.inbox import store

View = Literal["mine", "open", "unknown", "history"]
Result = Literal["approved", "rejected", "answered", "not_answered", "cancelled", "expired"]

PAGE_SIZE = 50
#: Counting stops here.
MANY = 1000
_ELSEWHERE = 10
_COUNTED: tuple[View, ...] = ("mine", "open", "unknown")
_MOST_URGENT_FIRST: tuple[Priority, ...] = get_args(Priority)[::-1]


class ListQuery(Input):
    view: View = "mine"
    environment: Environment = "live"
    search: ShortText = ""
    source: Name | None = None
    priority: Priority | None = None
    #: For the history.
    result: Result | None = None
    #: The id of the last entry on the page before, and what it was sorted by.
    after: Name | None = None
    after_priority: Priority | None = None
    after_closing: Count | None = None

    @property
    def is_filtered(self) -> bool:
        return bool(self.search or self.source or self.priority or self.result)

    def from_the_top(self) -> "ListQuery":
        return replace(self, after=None, after_priority=None, after_closing=None)

    def following(self, action: ActionRecord) -> "ListQuery":
        """The part of this list that comes after an Action, which need not be in it any more."""
        if self.view != "history":
            return replace(self, after=action.id, after_priority=action.content.priority)
        return replace(self, after=action.id, after_closing=action.closing and action.closing.at_ms)


class Fold(Struct, frozen=True):
    """One line in place of a Source's entries, which would bury everyone else's."""

    source: Source
    count: int
    urgent: int


class Listing(Struct, frozen=True):
    #: Outlines, like all Actions here.
    entries: list[ActionRecord]
    has_more: bool
    folds: list[Fold]
    #: What a search that this list cannot answer finds in the others.
    elsewhere: list[ActionRecord]
    #: Why nobody can approve them, by their ids.
    stranded: dict[str, str]
    #: Whatever the filter.
    counts: dict[View, int]
    #: How many pass the filter.
    count: int
    sources: dict[str, Source]
    #: The ids and names of those to filter by, which leaves out other people's private ones.
    choices: list[tuple[str, str]]
    #: Whether the person can see no Action at all in this environment.
    is_unused: bool


class Position(Struct, frozen=True):
    count: int
    next: ActionRecord | None
    source: Source | None


@allow(PEOPLE)
async def list_entries(context: Context[PersonCaller], query: ListQuery) -> Listing:
    """Open Actions come most urgent first and then newest first; closed ones, the last to close first."""

    def read(db: Connection, caller: PersonCaller) -> Listing:
        finder = _Finder(db, caller, query.environment)
        folded = finder.folded(query)
        folds = [finder.fold(query, source_id) for source_id in folded]
        ids = finder.ids(query, PAGE_SIZE + 1, folded)
        is_empty = not (ids or folds or query.after)
        counts = {view: finder.count(ListQuery(view, query.environment)) for view in _COUNTED}
        entries = as_listed(db, ids[:PAGE_SIZE])
        anywhere = Filter(finder.lookups, caller, query.environment)
        is_unused = is_empty and not anywhere.count(db, 1)
        anywhere.narrow(db, ActionQuery(search=query.search))
        return Listing(
            entries=entries,
            has_more=len(ids) > PAGE_SIZE,
            folds=folds,
            elsewhere=as_listed(db, anywhere.ids(db, _ELSEWHERE)) if is_empty and query.search else [],
            stranded={action.id: why for action, why in stranded.among(db, entries)},
            counts=counts,
            count=finder.count(query) if query.is_filtered and not is_empty else 0,
            sources=finder.sources,
            choices=[
                (one.id, one.name) for one in finder.sources.values() if may_see_source(caller, one.policy)
            ],
            is_unused=is_unused,
        )

    return await context.read(read)


@allow(PEOPLE)
async def place_in(context: Context[PersonCaller], query: ListQuery, action: ActionRecord) -> Position:
    """After a list's last Action comes its first. A folded Source's come once the others are done."""

    def read(db: Connection, caller: PersonCaller) -> Position:
        finder, top = _Finder(db, caller, query.environment), query.from_the_top()
        folded = finder.folded(top)
        searches = [
            (part, without)
            for without in ([folded, []] if folded else [folded])
            for part in (top.following(action), top)
        ]
        found = (
            one for part, without in searches for one in finder.ids(part, 2, without) if one != action.id
        )
        next_ids = list(islice(found, 1))
        return Position(
            finder.count(top), next(outlines(db, next_ids), None), finder.sources.get(query.source or "")
        )

    return await context.read(read)


def as_listed(db: Connection, action_ids: list[str]) -> list[ActionRecord]:
    """Outlines with their votes and their approval as people, policy and time now have them."""
    present = Lookups(db)
    return [
        replace(
            action,
            voting=present_voting(action, present),
            withdrawal=marked_withdrawal(action, present),
        )
        for action in outlines(db, action_ids)
    ]


class _Finder:
    """Each busy Source is searched apart, so that finding the others' Actions reads none of its own."""

    def __init__(self, db: Connection, caller: PersonCaller, environment: Environment) -> None:
        self._db, self._caller = db, caller
        self.lookups = Lookups(db)
        self.sources = {source.id: source for source in self.lookups.once(directory.sources)}
        open_counts = store.open_counts(db, environment, PAGE_SIZE + 1)
        self._busy = [one for one in self.sources if open_counts.get(one, 0) > PAGE_SIZE]
        self._quiet = [one for one, count in open_counts.items() if count <= PAGE_SIZE]
        #: Each with the figure at which counting would have stopped.
        self._counts: dict[tuple[object, ...], tuple[int, int]] = {}

    def ids(self, query: ListQuery, limit: int, folded: Collection[str] = ()) -> list[str]:
        busy = [one for one, count in self._busy_counts(query).items() if count and one not in folded]
        found: list[str] = []
        for part in _parts(query):
            if room := limit - len(found):
                filters = [self._filter(one) for one in (part, *(replace(part, source=one) for one in busy))]
                newest = [one for matching in filters for one in matching.ids(self._db, room)]
                found += nlargest(room, newest) if busy else newest
        return found

    def count(self, query: ListQuery) -> int:
        total = self._count_up_to(MANY, query)
        for one in self._busy if self._may_fold(query) else ():
            if total < MANY:
                total += self._count_up_to(MANY, replace(query, source=one))
        return min(MANY, total)

    def folded(self, query: ListQuery) -> list[str]:
        """The Sources whose entries would bury the others'."""
        floods = [one for one, count in self._busy_counts(query).items() if count > PAGE_SIZE]
        return floods if len(floods) != 1 or self.ids(query.from_the_top(), 1, floods) else []

    def fold(self, query: ListQuery, source_id: str) -> Fold:
        its = replace(query, source=source_id)
        urgent = 0 if query.priority else self.count(replace(its, priority="urgent"))
        return Fold(self.sources[source_id], self.count(its), urgent)

    def _busy_counts(self, query: ListQuery) -> dict[str, int]:
        """Each only as far as shows whether it fills a page."""
        busy = self._busy if self._may_fold(query) else []
        return {one: self._count_up_to(PAGE_SIZE + 1, replace(query, source=one)) for one in busy}

    def _count_up_to(self, most: int, query: ListQuery) -> int:
        count, counted_to = self._counts.get(key := astuple(query := query.from_the_top()), (0, 0))
        if count == counted_to < most:
            self._counts[key] = (count := self._filter(query).count(self._db, most)), most
        return min(count, most)

    def _may_fold(self, query: ListQuery) -> bool:
        return bool(self._busy) and query.view in ("mine", "open") and not query.source

    def _filter(self, query: ListQuery) -> Filter:
        """Without the busy Sources, unless it names one."""
        matching = Filter(self.lookups, self._caller, query.environment, query.source)
        narrowed = ActionQuery(search=query.search, priority=query.priority, cursor=query.after)
        if query.view == "history":
            narrowed.cursor = None
            matching.closed(
                (query.after_closing, query.after) if query.after and query.after_closing else None
            )
            if query.result:
                matching.add(
                    "status = ?" if query.result in ("cancelled", "expired") else "verdict = ?", query.result
                )
        elif query.view == "unknown":
            narrowed.execution = "outcome_unknown"
            matching.add(DECIDED_BY_PEOPLE)
        else:
            narrowed.status = "open"
        matching.narrow(self._db, narrowed)
        if query.view == "mine":
            matching.past(FROM_VOTING, self._caller.person)
            matching.leave_out([SNOOZED], self._caller.person)
            # A search is quicker in the index that holds the text.
            if query.source in self._busy and not query.search:
                matching.addressed_to(self._caller.person, self.sources[query.source])
        if self._may_fold(query):
            matching.open_among(self._quiet)
        return matching


def _parts(query: ListQuery) -> list[ListQuery]:
    """The searches whose results, one after another, make the list. Each can follow an index."""
    if query.view not in ("mine", "open") or query.priority:
        return [query]
    first, *rest = _MOST_URGENT_FIRST[_MOST_URGENT_FIRST.index(query.after_priority or "urgent") :]
    return [replace(query, priority=first), *(replace(query, priority=one, after=None) for one in rest)]
