"""When an absence begins, telling its stand-in of the questions that are already waiting."""

from askonce.server.core.callers import OPERATOR, Caller, as_person
from askonce.server.core.commit import Commit
from askonce.server.core.context import Context
from askonce.server.core.replies import Reply
from askonce.server.core.service import Service
from askonce.server.features.absences import store as absences
from askonce.server.features.actions.rules.reviewers import FROM_VOTING, free_seat
from askonce.server.features.actions.store.listing import Filter
from askonce.server.features.actions.store.outlines import outlines
from askonce.server.features.notifications.queueing import tell
from askonce.server.features.notifications.store import destinations

_EVERY_SECONDS = 5.0
_MOST_TOLD = 1000


async def tell_stand_ins(service: Service) -> float:
    def run(commit: Commit, caller: Caller) -> Reply[None]:
        for span in absences.take_hand_overs(commit.db, commit.now_ms):
            _hand_over(commit, span)
        return Reply.of(None)

    if await service.read(lambda db: absences.is_hand_over_due(db, db.now_ms())):
        await Context(service, OPERATOR).transact(run, lock="hand-overs")
    return _EVERY_SECONDS


def _hand_over(commit: Commit, span: absences.Span) -> None:
    everyone = commit.once(destinations.audiences)
    theirs = [one for one in everyone if one.person and one.person.id == span.stand_in_id]
    if not (theirs and (stand_in := theirs[0].person)):
        return
    waiting = Filter(commit, as_person(stand_in, None), "live")
    waiting.statuses = ("open",)
    waiting.past(FROM_VOTING, stand_in)
    handed = []
    for action in outlines(commit.db, waiting.ids(commit.db, _MOST_TOLD)):
        owner = free_seat(stand_in, action, commit.source(action.source_id).policy)
        if owner and owner.id == span.person_id:
            handed.append(action)
    tell(commit, "handed_over", handed, theirs, commit.now_ms)
