"""The part of an Action's page from which it is passed to other people."""

from msgspec.structs import replace
from starlette.responses import Response

from askonce.protocol.errors import Code, Refusal
from askonce.protocol.requests import Reassign
from askonce.server.core.callers import Person
from askonce.server.core.lookups import Lookups
from askonce.server.features.accounts.rules.people import split_names
from askonce.server.features.actions.operations import actions
from askonce.server.features.actions.rules.reassigning import may_reassign
from askonce.server.features.actions.rules.reviewers import eligible_people
from askonce.server.features.actions.rules.state import ActionRecord
from askonce.server.features.inbox.reading import read_action
from askonce.server.http.pages.forms import parse
from askonce.server.http.pages.request import PageRequest
from askonce.server.http.pages.route import Panel

_MOST_SUGGESTED = 200


def _suggestions(present: Lookups, reader: Person, action: ActionRecord) -> list[str]:
    """The groups and people that it could go to. None, unless the reader may reassign it."""
    policy = present.source(action.source_id).policy
    if action.status != "open" or not may_reassign(reader, action, policy):
        return []
    unnamed = replace(
        action, reviewers=(), reassigned_to=(), content=replace(action.content, assignee_user_id=None)
    )
    circle = eligible_people(unnamed, policy, present.people())
    if [person.id for person in circle] == [reader.id] and eligible_people(action, policy, circle):
        return []
    groups = sorted({name for person in circle for name in person.groups})
    return [*groups, *(person.email for person in circle)][:_MOST_SUGGESTED]


async def _reassign(request: PageRequest, action_id: str) -> str | Response:
    given = {"to": split_names(request.form.get("to")), "reason": request.form.text("why")}
    body = parse(request, Reassign, given)
    await actions.reassign(request.context, action_id, body)
    notice = f"It is now for {', '.join(body.to)}."
    try:
        await read_action(request.context, action_id)
    except Refusal as refusal:
        if refusal.code is not Code.NOT_FOUND:
            raise
        return request.redirect("/", notice=f"{notice} It is restricted, so you no longer see it.")
    return notice


PANEL = Panel("reassign", "foot", "inbox/action/reassign.html", _suggestions, forms={"reassign": _reassign})
