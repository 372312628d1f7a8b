"""What the inbox shows a person. Nothing here changes an Action."""

import time
from typing import Literal, get_args

from msgspec import Struct
from msgspec.structs import replace

from askonce.db import Connection
from askonce.protocol.content import Content
from askonce.protocol.errors import Code, Refusal
from askonce.protocol.fields import Environment, Input, Name, Priority, ShortText
from askonce.protocol.requests import ActionQuery
from askonce.protocol.responses import Event
from askonce.server.core import directory
from askonce.server.core.callers import PEOPLE, Person, PersonCaller, Source
from askonce.server.core.context import Context, allow
from askonce.server.features.actions.rules.reviewers import FROM_APPROVING, VOTED, may_see, named_people
from askonce.server.features.actions.rules.state import ActionRecord
from askonce.server.features.actions.store import actions, events
from askonce.server.features.actions.store.listing import Filter
from askonce.server.features.inbox import store
from askonce.server.features.inbox.store import ListEntry

View = Literal["mine", "open", "unknown", "history"]
Closed = Literal["resolved", "cancelled", "expired"]

PAGE_SIZE = 50
#: Counting stops here.
MANY = 100
_COUNTED: tuple[View, ...] = ("mine", "open", "unknown")
_TIMELINE_STEPS = 100


class ListQuery(Input):
    view: View = "mine"
    environment: Environment = "live"
    search: ShortText = ""
    source: Name | None = None
    priority: Priority | None = None
    #: For the history.
    status: Closed | None = None
    #: The id and the priority of the last entry on the page before.
    after: Name | None = None
    after_priority: Priority | None = None


class Listing(Struct, frozen=True):
    entries: list[ListEntry]
    has_more: bool
    counts: dict[View, int]
    sources: dict[str, Source]
    #: Whether the person can see no Action at all in this environment.
    is_unused: bool


class Reading(Struct, frozen=True):
    """An Action, with what it takes to read it."""

    action: ActionRecord
    source: Source
    #: The latest, without identical repeats.
    events: list[Event]
    named: list[Person]
    #: Whether the Action has been revised since the version that the reader names.
    is_revised: bool
    #: That version's content, if the reader may see it.
    earlier: Content | None


@allow(PEOPLE)
async def list_entries(context: Context[PersonCaller], query: ListQuery) -> Listing:
    """Open Actions come most urgent first, and otherwise all come newest first."""

    def read(db: Connection, caller: PersonCaller) -> Listing:
        known = directory.sources(db)

        def in_view(view: View, source_id: str | None = None) -> Filter:
            matching = Filter(caller, query.environment, source_id)
            if view == "unknown":
                matching.narrow(db, ActionQuery(execution="outcome_unknown"))
            else:
                matching.statuses = get_args(Closed) if view == "history" else ("open",)
            if view == "mine":
                for bar in (*FROM_APPROVING, VOTED):
                    matching.leave_out(bar, caller.person, known)
            return matching

        found: list[ListEntry] = []
        for part in _parts(query):
            if len(found) <= PAGE_SIZE:
                matching = in_view(query.view, query.source)
                matching.narrow(db, part)
                found += store.entries(db, matching, PAGE_SIZE + 1 - len(found))
        return Listing(
            entries=found[:PAGE_SIZE],
            has_more=len(found) > PAGE_SIZE,
            counts={view: in_view(view).count(db, MANY) for view in _COUNTED},
            sources={source.id: source for source in known},
            is_unused=not (found or Filter(caller, query.environment).count(db, 1)),
        )

    return await context.read(read)


@allow(PEOPLE)
async def read_action(context: Context[PersonCaller], action_id: str, since: int | None = None) -> Reading:
    """`since` is the version that the person was reading."""

    def read(db: Connection, caller: PersonCaller) -> Reading:
        action = _visible(db, caller, action_id)
        source = directory.source(db, action.source_id)
        assert source is not None
        named = named_people(action)
        steps = events.latest_without_repeats(db, action_id, _TIMELINE_STEPS)
        is_revised = since is not None and 0 < since < action.unchanged_since_version
        return Reading(
            action=replace(action, callback_urls=()),
            source=source,
            # A commit may have come between the two reads.
            events=[event for event in steps if event.sequence <= action.event_count],
            named=[person for person in directory.people(db) if person.id in named] if named else [],
            is_revised=is_revised,
            earlier=_earlier(db, caller.person, action, since, steps) if since and is_revised else None,
        )

    return await context.read(read)


@allow(PEOPLE)
async def has_moved_on(context: Context[PersonCaller], action_id: str, event_count: int, wait: float) -> bool:
    """Whether anything has happened since that event. If not, wait up to `wait` seconds for it."""
    signals, answer_by = context.service.signals, time.monotonic() + wait

    def read(db: Connection, caller: PersonCaller) -> bool:
        return _visible(db, caller, action_id).event_count != event_count

    with signals.subscribe(action_id) as subscription:
        while not await context.read(read):
            if (left := answer_by - time.monotonic()) <= 0 or signals.draining:
                return False
            await subscription.wait(left)
    return True


def _visible(db: Connection, caller: PersonCaller, action_id: str) -> ActionRecord:
    if (action := actions.get(db, action_id)) and may_see(caller.person, action):
        return action
    raise Refusal(Code.NOT_FOUND, "There is no such Action, or it is restricted to other people.")


def _earlier(
    db: Connection, person: Person, action: ActionRecord, version: int, steps: list[Event]
) -> Content | None:
    """Past lists of reviewers are not kept, so a restricted version is shown only if the list is the same."""
    content = actions.content_at(db, action, version)
    if content is None or content.visibility != "restricted":
        return content
    later = [step for step in steps if step.action_version > version]
    is_same_list = len(later) < len(steps) and not any(
        "reviewers" in step.data.get("changed", ()) for step in later
    )
    was_reviewer = is_same_list and any(one.user_id == person.id for one in action.reviewers)
    return content if person.is_admin or person.id == content.assignee_user_id or was_reviewer else None


def _parts(query: ListQuery) -> list[ActionQuery]:
    """The searches whose results, one after another, make the list. Each can follow an index."""
    whole = ActionQuery(search=query.search, priority=query.priority, cursor=query.after)
    if query.view == "history":
        return [replace(whole, status=query.status)]
    if query.view == "unknown" or query.priority:
        return [whole]
    first, *rest = store.MOST_URGENT_FIRST[store.MOST_URGENT_FIRST.index(query.after_priority or "urgent") :]
    return [replace(whole, priority=first), *(replace(whole, priority=one, cursor=None) for one in rest)]
