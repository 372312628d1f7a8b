"""Groups and stand-ins."""

from askonce.protocol.fields import from_ms
from tests.support.accounts import write
from tests.support.server import data, unique


def new_group(admin, *members):
    """Its name, as reviewers are named."""
    body = {"name": unique("team"), "members": [member.email for member in members]}
    return "group:" + data(write(admin, "POST", "groups", body), 201)["name"]


def change_group(admin, group, *, add=(), remove=()):
    body = {"add": [one.id for one in add], "remove": [one.id for one in remove]}
    return data(write(admin, "PATCH", f"groups/{group}", body))


def set_policy(admin, source, **policy):
    return write(admin, "PATCH", f"sources/{source.id}", {"policy": policy})


def go_away(server, person, stand_in, *, after=0, until=3600):
    now_ms = server.service.database.read(lambda db: db.now_ms())
    starts_at, ends_at = (from_ms(now_ms + seconds * 1000).isoformat() for seconds in (after, until))
    body = {"stand_in": stand_in.email, "starts_at": starts_at, "ends_at": ends_at}
    return person.request("PUT", "/v1/me/stand-in", body)


def quorum(count):
    return {"mode": "quorum", "required_approvals": count}
