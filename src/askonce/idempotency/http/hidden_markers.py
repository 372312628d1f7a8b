"""A marker is honoured or refused at start-up, never ignored.

The layer reads markers from the routes of the frameworks that it knows. Here it looks for any others: behind
a decorator that dropped them, or in an application whose routes it cannot read.
"""

import gc
import logging
from collections.abc import Iterable, Iterator
from contextlib import suppress
from types import FrameType, FunctionType, ModuleType
from typing import Any

from askonce.idempotency.errors import SetupError
from askonce.idempotency.http.markers import ATTRIBUTE, Marker, places_of
from askonce.idempotency.runs.foreign import loaded

_VERBS = ("GET", "HEAD", "POST", "PUT", "PATCH", "DELETE")
# These lead to everything in the process.
_NOT_PART_OF_AN_APPLICATION = (ModuleType, FrameType, logging.Logger, BaseException)
_DEEPEST_DECORATORS, _DEEPEST_ROUTER, _MOST_OBJECTS = 3, 12, 200_000


def check_markers(handlers: Iterable[Any], unreadable_apps: Iterable[Any]) -> list[Marker]:
    """The markers that the handlers show. Raises if there is one that they do not."""
    if not Marker.in_use:
        return []
    places = [place for handler in handlers for verb in _VERBS for place in places_of(handler, verb) if place]
    shown = {id(inner) for place in places if hasattr(place, ATTRIBUTE) for inner in _wrapped_by(place)}
    for found in _reachable(places, _DEEPEST_DECORATORS, functions_only=True):
        if id(found) not in shown:
            raise SetupError(
                f"The idempotency marker on {found.__qualname__} is hidden by a decorator around it. Put the "
                "marker above that decorator, or have the decorator use functools.wraps."
            )
    for found in _reachable(list(unreadable_apps), _DEEPEST_ROUTER, functions_only=False):
        if id(found) not in shown:
            raise SetupError(
                f"The idempotency marker on {found.__qualname__} cannot be honoured: the layer cannot read "
                "the routes of its application. Put the layer directly around that application, or replace "
                'the marker with a pattern, such as routes={"/search": read_only}.'
            )
    return [marker for place in places if isinstance(marker := getattr(place, ATTRIBUTE, None), Marker)]


def _wrapped_by(place: Any) -> Iterator[Any]:
    """A marked handler, and what it stands for."""
    for _ in range(100):
        yield place
        if (place := getattr(place, "__func__", None) or getattr(place, "__wrapped__", None)) is None:
            return


def _reachable(level: list[Any], depth: int, *, functions_only: bool) -> Iterator[Any]:
    """The marked functions and classes within `depth` references of these objects."""
    seen: dict[int, Any] = {}  # Holds them, so that no id is used again.
    for _ in range(depth + 1):
        following = []
        for each in level:
            kind = type(each)  # Not `isinstance`, which would wake lazy proxies.
            if id(each) in seen or not gc.is_tracked(each) or issubclass(kind, _NOT_PART_OF_AN_APPLICATION):
                continue
            seen[id(each)] = each
            if issubclass(kind, FunctionType | type) and ATTRIBUTE in vars(each):
                yield each
            if kind is FunctionType:
                for cell in each.__closure__ or ():
                    with suppress(ValueError):  # Not assigned yet.
                        following.append(cell.cell_contents)
            elif not functions_only and len(seen) < _MOST_OBJECTS:
                following += _parts_of(each)
        level = [each for each in following if type(each) is FunctionType or not functions_only]


def _parts_of(each: Any) -> list[Any]:
    if issubclass(type(each), type):
        return [part for part in vars(each).values() if type(part) is FunctionType]
    if issubclass(type(each), loaded("django.core.handlers.base.BaseHandler") or ()):
        return [loaded("django.urls.get_resolver")().url_patterns]  # It knows its routes only by name.
    return gc.get_referents(each)
