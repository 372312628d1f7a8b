"""Finds the markers of a Starlette or FastAPI route before the application's router has run."""

import inspect
import re
import sys
from collections import defaultdict
from collections.abc import Iterable, Iterator
from functools import lru_cache, wraps
from itertools import accumulate
from typing import Any, NamedTuple

from starlette.exceptions import HTTPException
from starlette.middleware.base import BaseHTTPMiddleware
from starlette.routing import Match, Router
from starlette.types import Scope

from askonce.idempotency.asgi.relay import ErrorWatch
from askonce.idempotency.asgi.routes import NOWHERE, UNKNOWN, Found, layers_of
from askonce.idempotency.http.exchange import Exchange
from askonce.idempotency.http.markers import UNMARKED, Marker, marker_of
from askonce.idempotency.http.returns import watched
from askonce.idempotency.runs.foreign import is_a
from askonce.idempotency.runs.run import active

#: On the dependency that `scoped_by` makes: its twin, for a route whose handler has been guarded.
RESERVES = "_askonce_reserves"
#: Where the routes are in the ASGI scope, if a dependency is to reserve the key.
ROUTES = "askonce.routes"


class _Entry(NamedTuple):
    route: Any
    regex: re.Pattern[str] | None
    methods: frozenset[str]
    inner: "StarletteRoutes | None"
    deferred: bool


class StarletteRoutes:
    """The routes in the router's own order, with included routers flattened and mounts nested."""

    def __init__(self, app: Any, *, entered_by: Any, plain_outside: bool = True) -> None:
        self.app = app
        self._routes: list[Any] = app.routes
        self._only_routes = _only_routes(entered_by, app)
        self._plain = plain_outside and self._only_routes
        if isinstance(router := getattr(app, "router", app), Router):
            _watch_inside_middleware(router.middleware_stack)
            if not self._plain:
                router.middleware_stack = ErrorWatch.around(router.middleware_stack)
        self.build()

    def find(self, scope: Scope, path: str, host: bytes) -> Found:
        method = scope["method"]
        if len(self._routes) != self._count:
            self.build()
        found = self._cached(method, path, host) if len(path) < 500 else self._find(method, path, host)
        if isinstance(found, Found):
            return found
        if found is not None:
            return found[0].find(scope, found[1], host)
        # Only the router's own word lets a write through: a route may have joined an included router since.
        asked = _scope(method, path, host)
        if not any(route.matches(asked)[0] is Match.FULL for route in self._routes):
            # Other middleware may rewrite the path, or answer one that has no route. Then assume a write.
            return NOWHERE if self._only_routes else UNKNOWN
        self.build()
        return UNKNOWN if self._find(method, path, host) is None else self.find(scope, path, host)

    def handlers(self) -> Iterator[Any]:
        for entry in self._entries:
            yield from entry.inner.handlers() if entry.inner else [getattr(entry.route, "endpoint", None)]

    def unreadable_apps(self) -> Iterator[Any]:
        for entry in self._entries:
            if entry.inner is not None:
                yield from entry.inner.unreadable_apps()
            elif getattr(entry.route, "endpoint", None) is None:
                yield getattr(entry.route, "app", None)

    def mounts(self) -> Iterator[tuple[str, Any]]:
        """The prefix and the application of each mount."""
        for entry in self._entries:
            if entry.inner is not None:
                yield getattr(entry.route, "path", None) or "", entry.route.app

    def by_template(self, method: str, template: str) -> Marker:
        for entry in self._entries:
            if method in entry.methods and entry.route.path_format == template:
                return marker_of(entry.route.endpoint, method)
        return UNMARKED

    def build(self) -> None:
        """Read the routes, at first and whenever they turn out to have changed."""
        self._count = len(self._routes)
        self._entries = [
            _entry(route, self._plain) for route in _flatten(self._routes) if not _is_websocket(route)
        ]
        # By the folder that their path starts with, so that a request is tried against few of them.
        self._by_folder: defaultdict[str, list[int]] = defaultdict(list)
        for index, entry in enumerate(self._entries):
            fixed = entry.route.path_format.partition("{")[0] if entry.regex else ""
            self._by_folder[fixed.rpartition("/")[0]].append(index)
        self._depth = max((folder.count("/") for folder in self._by_folder), default=0) + 1
        self._cached = lru_cache(maxsize=2048)(self._find)

    def _find(self, method: str, path: str, host: bytes) -> "Found | tuple[StarletteRoutes, str] | None":
        """The route, or the mount to look in and the rest of the path."""
        folders = accumulate(path.split("/", self._depth)[:-1] or [""], "{}/{}".format)
        for index in sorted([index for folder in folders for index in self._by_folder.get(folder, ())]):
            route, regex, methods, inner, deferred = self._entries[index]
            if regex is None:  # A Host, or a kind of route that cannot be seen into.
                if not hasattr(route, "host") or route.matches(_scope(method, path, host))[0] is Match.FULL:
                    return (inner, path) if inner else UNKNOWN
            elif match := regex.match(path):
                if inner is not None:
                    return inner, "/" + match["path"]
                if not methods or method in methods or (method == "HEAD" and "GET" in methods):
                    marker = marker_of(getattr(route, "endpoint", None), method)
                    return Found(marker, deferred, may_commit_late=not self._plain or _may_commit_late(route))
        return None


def _scope(method: str, path: str, host: bytes) -> dict[str, Any]:
    return {"type": "http", "method": method, "path": path, "headers": [(b"host", host)], "query_string": b""}


def routed_app(app: Any) -> Any | None:
    """The router or application under any middleware."""
    layers = (each for each in layers_of(app) if not isinstance(each, ErrorWatch))
    routed = (each for each in layers if isinstance(getattr(each, "routes", None), list))
    return next((each for each in routed if not is_a(each, "litestar.Router")), None)


def _only_routes(entry: Any, app: Any) -> bool:
    """Whether nothing but the framework's own code lies between `entry` and the routes of `app`."""
    classes = [middleware.cls for middleware in getattr(app, "user_middleware", ())]
    while entry is not app:
        classes.append(type(entry))
        if (entry := getattr(entry, "app", None)) is None:
            return False
    router = getattr(app, "router", app)
    return getattr(router, "default", None) == getattr(router, "not_found", False) and all(
        cls.__module__.startswith(("starlette.", "fastapi."))
        and cls.__module__ != "starlette.middleware.base"
        for cls in [*classes, type(router)]
    )


def _watch_inside_middleware(app: Any) -> None:
    """That of a router or of one route. The application's own may not have been built yet."""
    for layer in layers_of(app):
        if isinstance(layer, BaseHTTPMiddleware):
            layer.app = ErrorWatch.around(layer.app)


def _flatten(routes: list[Any]) -> Iterable[Any]:
    # Recent FastAPI keeps included routers whole; earlier versions copy their routes.
    flatten = getattr(sys.modules.get("fastapi.routing"), "iter_route_contexts", iter)
    return flatten(routes)


def _is_websocket(route: Any) -> bool:
    return "WebSocket" in type(getattr(route, "original_route", route)).__name__


def _may_commit_late(route: Any) -> bool:
    """Whether any of the route's own code, such as the exit of a `yield` dependency, follows its response."""
    if (dependant := getattr(route, "dependant", None)) is not None:
        return _yields(dependant)
    return not inspect.isroutine(getattr(route, "endpoint", None))


def _yields(dependant: Any) -> bool:
    call = dependant.call
    if getattr(dependant, "scope", None) == "function":  # It ends before the response; its own may not.
        return any(map(_yields, dependant.dependencies))
    # It may be a function, a wrapper around one, or an object that is called.
    functions = [call, inspect.unwrap(call), getattr(call, "__call__", None)]  # noqa: B004
    return any(map(_yields, dependant.dependencies)) or any(
        inspect.isgeneratorfunction(each) or inspect.isasyncgenfunction(each) for each in functions
    )


def _entry(route: Any, plain: bool) -> _Entry:
    mounted = routed_app(getattr(route, "app", None)) if hasattr(route, "routes") else None
    _watch_inside_middleware(getattr(route, "app", None))
    dependant = getattr(route, "dependant", None)
    if dependant is not None:
        dependant.call = watched(dependant.call, getattr(route, "status_code", None))
    return _Entry(
        route,
        getattr(route, "path_regex", None),
        frozenset(getattr(route, "methods", None) or ()),
        StarletteRoutes(mounted, entered_by=route.app, plain_outside=plain) if mounted else None,
        dependant is not None and _guard(dependant),
    )


def _guard(dependant: Any) -> bool:
    """If a FastAPI route has a `scoped_by`, put all of the route's checks before any replay.

    Running last is not enough. A dependency that lacks a required header is skipped, the later ones still
    run, and only then is the request refused. So the answer waits until FastAPI calls the handler.
    """
    reserving = [dependency for dependency in dependant.dependencies if hasattr(dependency.call, RESERVES)]
    if all(dependency.call is getattr(dependency.call, RESERVES) for dependency in reserving):
        return bool(reserving)
    handler = dependant.call

    @wraps(handler)
    def guarded(**values: Any) -> Any:
        if isinstance(exchange := active.get(), Exchange) and exchange.withheld is not None:
            exchange.answer = exchange.withheld
            # This only keeps the handler from running. The middleware sends its own answer instead.
            raise HTTPException(exchange.answer.status)
        return handler(**values)

    dependant.call = guarded
    dependant.dependencies.sort(key=lambda dependency: hasattr(dependency.call, RESERVES))
    for dependency in reserving:
        dependency.call = getattr(dependency.call, RESERVES)
    return True
