"""A row of the page table, and a part of the Action page that a later feature adds."""

from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple

from starlette.responses import Response

from askonce.server.core.callers import Person, Role
from askonce.server.core.lookups import Lookups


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


@dataclass(frozen=True)
class Panel:
    """Its template sees the page's values, and what `read` gave as `panel`. `data-live` parts stay fresh."""

    #: The id of the element at which the page opens after one of its forms.
    name: str
    #: Between what is asked and the answer, just under the answer, under the details, or above the timeline.
    place: Literal["before", "side", "foot", "after"]
    template: str
    #: Given the reader and the Action, which they may see, in the page's own read.
    read: Callable[[Lookups, Person, Any], object] | None = None
    #: Like `read`, for what can change with no event of the Action. Each poll calls it, so it must be cheap.
    watch: Callable[[Lookups, Person, Any], object] | None = None
    #: A form goes to the Action's address, and its field `do` picks one of these, which is called with the
    #: `PageRequest` and the Action's id. It may return a notice, and then the page opens at the top; or a
    #: response of its own.
    forms: Mapping[str, Callable[..., Awaitable[str | Response | None]]] = field(default_factory=dict)
    stylesheet: str | None = None
