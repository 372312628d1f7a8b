"""What a route asks of the layer: by a marker on its handler, or by a pattern on its path."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any, TypeVar

from askonce.idempotency.rules import WRITE_METHODS

H = TypeVar("H")
_ATTRIBUTE = "_askonce_marker"
_PATTERN = re.compile(r"(?:([A-Za-z]+)\s+)?([/*]\S*)")


@dataclass(frozen=True, slots=True)
class Marker:
    """A decorator for a handler, a view class or one of its methods. Stack them, or join them with `|`."""

    writes: bool | None = None  # None: as the verb says.
    optional: bool = False
    rerun: bool = False
    transactional: bool = False

    def __call__(self, handler: H) -> H:
        setattr(handler, _ATTRIBUTE, getattr(handler, _ATTRIBUTE, UNMARKED) | self)
        return handler

    def __or__(self, other: "Marker") -> "Marker":
        return Marker(
            self.writes if other.writes is None else other.writes,
            self.optional or other.optional,
            self.rerun or other.rerun,
            self.transactional or other.transactional,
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
#: It is protected when a key is sent, and runs unprotected when none is.
key_optional = Marker(optional=True)
#: If a run is abandoned, a retry runs it again instead of getting `idempotency_outcome_unknown`.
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


def marker_of(handler: Any, method: str) -> Marker:
    """The markers on a function, or on a view class and on its method for this verb."""
    while isinstance(handler, partial) and not hasattr(handler, _ATTRIBUTE):
        handler = handler.func
    # Flask and Django hang the class on the view function; Django REST Framework also names the methods.
    view = getattr(handler, "view_class", None) or getattr(handler, "cls", handler)
    name = method.lower()
    if name == "head" and not hasattr(view, name):
        name = "get"
    name = (getattr(handler, "actions", None) or {}).get(name, name)
    marker = UNMARKED
    for place in (view, handler, getattr(view, name, None)):
        if found := getattr(place, _ATTRIBUTE, None):
            marker |= found
    return marker


class Patterns:
    """`{"/v1/reports/*": read_only, "GET /confirm/{token}": data_write}`. The first match counts.

    `*` is any text and `{name}` is one segment. A trailing slash makes no difference.
    """

    def __init__(self, patterns: Mapping[str, Marker | str]) -> None:
        self._entries: list[tuple[str, re.Pattern[str], Marker]] = []
        for pattern, given in patterns.items():
            marker = MARKERS.get(given) if isinstance(given, str) else given
            if not (parts := _PATTERN.fullmatch(pattern.strip())):
                raise ValueError(f"{pattern!r} is not a route pattern, such as 'POST /v1/reports/*'.")
            if not isinstance(marker, Marker):
                raise TypeError(f"The route {pattern!r} needs one of {', '.join(MARKERS)}; got {given!r}.")
            pieces = re.split(r"(\*|\{[^/}]*\})", parts[2].removesuffix("/"))
            pieces[::2] = map(re.escape, pieces[::2])
            pieces[1::2] = [".*" if piece == "*" else "[^/]+" for piece in pieces[1::2]]
            regex = re.compile("".join(pieces) + "/?", re.DOTALL)
            self._entries.append(((parts[1] or "").upper(), regex, marker))

    def over(self, marker: Marker, method: str, path: str) -> Marker:
        """The handler's marker, on top of that of the first pattern that matches."""
        for verb, regex, found in self._entries:
            if (not verb or verb == method or (verb, method) == ("GET", "HEAD")) and regex.fullmatch(path):
                return found | marker
        return marker
