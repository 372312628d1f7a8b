"""A person passes questions on: one Action to other people, or all of theirs to a stand-in."""

from collections.abc import Sequence
from datetime import datetime

from askonce.client.addresses import change, path_of
from askonce.client.endpoint import Data, Endpoint, given
from askonce.client.flow import Flow
from askonce.protocol.groups import Absence
from askonce.protocol.responses import Action, Page

_OWN = "/v1/me/stand-in"


def reassign(
    api: Endpoint,
    action: Action | str,
    to: str | Sequence[str],
    *,
    reason: str = "",
    idempotency_key: str | None = None,
) -> Flow[Action]:
    """Pass an open Action to these email addresses, ids or groups. Its votes are kept."""
    body = {"to": [to] if isinstance(to, str) else list(to), "reason": reason}
    return change(api, "POST", path_of(action) + "/reassignment", body, idempotency_key)


def name_stand_in(
    api: Endpoint, stand_in: str, *, ends_at: datetime, starts_at: datetime | None = None
) -> Flow[Absence]:
    """Name who decides in your place for a span of time. It replaces an earlier one."""
    body = given({"stand_in": stand_in, "starts_at": starts_at, "ends_at": ends_at})
    return (yield from api.call("PUT", _OWN, Data[Absence], body=body)).data


def end_stand_in(api: Endpoint) -> Flow[Absence]:
    """End your absence now. What your stand-in has decided stands."""
    return (yield from api.call("DELETE", _OWN, Data[Absence])).data


def absences(api: Endpoint) -> Flow[list[Absence]]:
    """Yours, and those in which you stand in, now or later."""
    return (yield from api.call("GET", "/v1/me/absences", Page[Absence])).data
