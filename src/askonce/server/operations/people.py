"""Managing people."""

from askonce.protocol.admin import AddUser, NewUser
from askonce.protocol.errors import Code, Refusal
from askonce.server.ids import new_id
from askonce.server.operations.context import Context, allow
from askonce.server.rules.callers import ADMINS, Caller, Person
from askonce.server.rules.reviewers import normal_name
from askonce.server.store import credentials, people
from askonce.server.unit import Unit
from askonce.server.writes import Reply

_INVITE_MS = 7 * 24 * 3600 * 1000


@allow(ADMINS)
async def add(context: Context[Caller], body: AddUser) -> Reply[NewUser]:
    """Add a person, and make the link with which they choose a password."""

    def run(unit: Unit, caller: Caller) -> Reply[NewUser]:
        person = Person(new_id("usr", unit.now_ms), normal_name(body.email), None, body.is_admin, True)
        if people.by_email(unit.db, person.email):
            raise Refusal(Code.ALREADY_EXISTS, f"{person.email} already has an account.")
        people.add(unit.db, person, unit.now_ms)
        invite = credentials.issue(
            unit.db, "invite", person.id, unit.now_ms, expires_at_ms=unit.now_ms + _INVITE_MS
        )
        token = credentials.issue(unit.db, "token", person.id, unit.now_ms) if body.with_token else None
        unit.log(
            caller, "user.created", {"user_id": person.id, "email": person.email, "is_admin": person.is_admin}
        )
        return Reply.of(
            NewUser(person.id, f"{context.service.settings.public_url}/invite/{invite}", token), 201
        )

    return await context.transact(run)
