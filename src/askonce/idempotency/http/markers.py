"""What a route asks of the layer: by a marker on its handler, or by a pattern on its path."""

import inspect
import re
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any, ClassVar, TypeVar

from askonce.idempotency.http.key_sources import KeySource
from askonce.idempotency.rules.failures import Failures, ReleaseOn
from askonce.idempotency.rules.keys import WRITE_METHODS
from askonce.idempotency.runs.foreign import is_a
from askonce.idempotency.runs.scopes import Scope

H = TypeVar("H")
#: Where a handler keeps its marker.
ATTRIBUTE = "_askonce_marker"
_PATTERN = re.compile(r"(?:([A-Za-z]+)\s+)?([/*]\S*)")
_NOTHING = ReleaseOn()


@dataclass(frozen=True, slots=True)
class Marker:
    """A decorator for a handler, a view class or one of its methods. Stack them, or join them with `|`."""

    writes: bool | None = None  # None: as the verb says.
    optional: bool = False
    rerun: bool = False
    transactional: bool = False
    release_on: ReleaseOn = _NOTHING
    key_source: KeySource | None = None
    #: Whether any handler in this process has been marked.
    in_use: ClassVar[bool] = False

    def __call__(self, handler: H) -> H:
        Marker.in_use = True
        target: Any = handler
        if is_a(handler, "litestar.handlers.BaseRouteHandler"):
            target = target.fn  # Litestar copies its handler objects, but not their functions.
        setattr(target, ATTRIBUTE, getattr(target, ATTRIBUTE, UNMARKED) | self)
        return handler

    def __or__(self, other: "Marker") -> "Marker":
        if other is UNMARKED or self is UNMARKED:
            return self if other is UNMARKED else other
        return Marker(
            self.writes if other.writes is None else other.writes,
            self.optional or other.optional,
            self.rerun or other.rerun,
            self.transactional or other.transactional,
            self.release_on | other.release_on,
            other.key_source or self.key_source,
        )

    def covers(self, method: str) -> bool:
        """Whether the layer looks at a request's key."""
        if self.writes is None or method == "OPTIONS":  # A browser's preflight cannot carry a key.
            return method in WRITE_METHODS
        return self.writes


UNMARKED = Marker()
#: It changes nothing, whatever its verb: no key is needed or looked at.
read_only = Marker(writes=False)
#: It changes something, whatever its verb: a key is needed.
data_write = Marker(writes=True)
#: It is protected when a known caller sends a key, and otherwise runs unprotected.
key_optional = Marker(optional=True)
#: Its work is safe to repeat, so after any failure or crash a retry runs it again.
rerun_if_abandoned = Marker(rerun=True)
#: It records its response in its own transaction, with `current().record`.
transactional = Marker(transactional=True)
#: For settings files and command lines.
MARKERS = {
    "data_write": data_write,
    "key_optional": key_optional,
    "rerun_if_abandoned": rerun_if_abandoned,
    "transactional": transactional,
    "read_only": read_only,
}


def release_on(first: Failures, /, *more: int | type[Exception]) -> Marker:
    """These statuses and exceptions leave nothing behind, so they free the key."""
    return Marker(release_on=ReleaseOn.parse(first) | ReleaseOn.parse(more))


def key_from(
    source: str, *, scope: Scope | Callable[[Any], Any] = None, ignore_query: Collection[str] = ()
) -> Marker:
    """The key is in `"header:NAME"` or `"body:FIELD"`, and a redelivery may differ in headers and body.

    `scope` stands in for the application's: a function that verifies the sender, or the sender's name.
    `ignore_query` names the query's parameters that may differ too.
    """
    return Marker(key_source=KeySource.parse(source, scope, ignore_query))


def marker_of(handler: Any, method: str) -> Marker:
    """The markers on a function, or on a view class and on its method for this verb."""
    marker = UNMARKED
    for place in places_of(handler, method):
        if isinstance(found := getattr(place, ATTRIBUTE, None), Marker):
            marker |= found
    return marker


def places_of(handler: Any, method: str) -> tuple[Any, ...]:
    """Where the markers for this verb may be, the most particular last."""
    while isinstance(handler, partial) and not hasattr(handler, ATTRIBUTE):
        handler = handler.func
    # Flask and Django hang the class on the view function; Django REST Framework also names the methods.
    view = getattr(handler, "view_class", None) or getattr(handler, "cls", handler)
    name = method.lower()
    if name == "head" and not hasattr(view, name):
        name = "get"
    name = (getattr(handler, "actions", None) or {}).get(name, name)
    function = getattr(view, name, None)
    if function and getattr(view, "__qualname__", "") == "WrappedAPIView":  # What `@api_view` makes.
        return view, handler, free_variables(function).get("func")
    return view, handler, function


def free_variables(function: Any) -> dict[str, Any]:
    """What a closure holds. Some frameworks leave no other way from a view to its handler."""
    function = inspect.unwrap(function)
    if not inspect.isfunction(function):
        return {}
    found = {}
    for name, cell in zip(function.__code__.co_freevars, function.__closure__ or (), strict=True):
        try:
            found[name] = cell.cell_contents
        except ValueError:  # Not assigned yet.
            continue
    return found


class Patterns:
    """`{"/v1/reports/*": read_only, "GET /confirm/{token}": data_write}`. The first match counts.

    `*` and `{name:path}` are any text, and `{name}` is one segment. A trailing slash makes no difference.
    """

    def __init__(self, patterns: Mapping[str, Marker | str]) -> None:
        self._entries: list[tuple[str, re.Pattern[str], Marker]] = []
        for pattern, given in patterns.items():
            marker = MARKERS.get(given) if isinstance(given, str) else given
            if not (parts := _PATTERN.fullmatch(pattern.strip())):
                raise ValueError(f"{pattern!r} is not a route pattern, such as 'POST /v1/reports/*'.")
            if re.search("<.*>", pattern):
                raise ValueError(
                    f"The route pattern {pattern!r} would match nothing. "
                    "In place of <...>, write {name} for one segment, or * for any text."
                )
            if not isinstance(marker, Marker):
                raise TypeError(f"The route {pattern!r} needs one of {', '.join(MARKERS)}; got {given!r}.")
            pieces = re.split(r"(\*|\{[^/}]*\})", parts[2].removesuffix("/"))
            pieces[::2] = map(re.escape, pieces[::2])
            pieces[1::2] = [".*" if piece.endswith(("*", ":path}")) else "[^/]+" for piece in pieces[1::2]]
            regex = re.compile("".join(pieces) + "/?", re.DOTALL)
            self._entries.append(((parts[1] or "").upper(), regex, marker))

    @property
    def markers(self) -> list[Marker]:
        return [marker for _, _, marker in self._entries]

    def over(self, marker: Marker, method: str, path: str) -> Marker:
        """The handler's marker, on top of that of the first pattern that matches."""
        for verb, regex, found in self._entries:
            if (not verb or verb == method or (verb, method) == ("GET", "HEAD")) and regex.fullmatch(path):
                return found | marker
        return marker
