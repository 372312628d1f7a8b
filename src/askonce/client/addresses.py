"""Where an Action is in the API, and the two kinds of call that most operations share."""

import re
from typing import Any, TypeVar

from askonce.client.endpoint import Data, Endpoint
from askonce.client.errors import invalid
from askonce.client.flow import Flow
from askonce.protocol.responses import Action, Page

T = TypeVar("T")


def path_of(action: Action | str, under: str = "/v1/actions") -> str:
    action_id = action.id if isinstance(action, Action) else action.strip()
    if not re.fullmatch(r"[\w-]{1,64}", action_id, re.ASCII):
        raise invalid(f"{action_id[:80]!r} is not an Action's id, which looks like act_….")
    return f"{under}/{action_id}"


def read_path(api: Endpoint, action: Action | str) -> str:
    return path_of(action) if api.is_person else path_of(action, "/v1/source/actions")


def change(
    api: Endpoint, method: str, path: str, body: object, idempotency_key: str | None = None
) -> Flow[Action]:
    return (yield from api.call(method, path, Data[Action], body=body, idempotency_key=idempotency_key)).data


def all_pages(api: Endpoint, path: str, kind: type[Page[T]], page_size: int = 100) -> Flow[list[T]]:
    found: list[T] = []
    query: dict[str, Any] = {"limit": page_size}
    while True:
        page = yield from api.call("GET", path, kind, query=query)
        found += page.data
        if not page.next_cursor:
            return found
        query["cursor"] = page.next_cursor
