"""All that a feature can add to the server. Each folder in `features/` gives one of these as `FEATURE`."""

from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from starlette.types import Receive, Scope, Send

from askonce.server.core.hooks import Hooks
from askonce.server.core.service import Service
from askonce.server.core.workers import Step
from askonce.server.http.pages.route import PageRoute, Panel
from askonce.server.http.route import Route
from askonce.server.outbox.channels import Channel


@dataclass(frozen=True, kw_only=True)
class Feature(Hooks):
    routes: Sequence[Route] = ()
    pages: Sequence[PageRoute] = ()
    #: What it adds to an Action's page.
    panels: Sequence[Panel] = ()
    #: Where its `templates/` and `static/` are.
    folder: Path | None = None
    #: By method and path, what speaks another protocol than the JSON API, and so checks its own callers.
    endpoints: Mapping[tuple[str, str], Callable[[Service, Scope, Receive, Send], Awaitable[None]]] = field(
        default_factory=dict
    )
    channels: Sequence[Channel] = ()
    workers: Sequence[Step] = ()
    #: Raises if a server could not do what its settings or its database ask of the feature.
    check: Callable[[Service], None] | None = None
