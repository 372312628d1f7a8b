"""A row of the page table."""

from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple

from starlette.responses import Response

from askonce.server.core.callers import Role


class Tab(NamedTuple):
    """A link to the page, for those who may open it."""

    menu: Literal["main", "admin", "account"]
    #: A menu is sorted by this.
    place: int
    label: str


@dataclass(frozen=True)
class PageRoute:
    method: Literal["GET", "POST"]
    path: str
    #: Called with the `PageRequest`, and the path's parameters by name.
    handler: Callable[..., Awaitable[Response]]
    #: `PEOPLE`, `ADMINS`, or `EVERYONE` for a page that needs no session.
    roles: frozenset[Role]
    tabs: Sequence[Tab] = ()

    @property
    def is_public(self) -> bool:
        return Role.NOBODY in self.roles

    @property
    def needs_key(self) -> bool:
        """Signed-out visitors have no scope of their own to keep keys in."""
        return self.method == "POST" and not self.is_public
