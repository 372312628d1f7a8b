"""For FastAPI: a scope that comes from a dependency, and the header in the generated documentation."""

from collections.abc import Callable
from typing import Annotated, Any

from fastapi import Depends, FastAPI
from starlette.requests import HTTPConnection

from askonce.idempotency.asgi import EXCHANGE, ROUTES, IdempotencyMiddleware
from askonce.idempotency.asgi_routes import RESERVES, RouteTable, routed_app
from askonce.idempotency.exchange import Exchange
from askonce.idempotency.routes import Patterns
from askonce.idempotency.rules import MAX_KEY_LENGTH

_HEADER = {
    "name": "Idempotency-Key",
    "in": "header",
    "description": "A new UUID for each operation. A retry with the same one gets the first response.",
    "schema": {"type": "string", "minLength": 1, "maxLength": MAX_KEY_LENGTH},
}
_METHODS = {"get", "head", "post", "put", "patch", "delete", "options", "trace"}


def scoped_by(caller: Callable[..., Any], identity: Callable[[Any], Any] | None = None) -> Any:
    """A dependency that reserves the key after `caller`, and the route's other dependencies, have passed.

    The scope is what `caller` returns, or `identity` of that: `scoped_by(current_user, lambda u: u.id)`.
    Put it in the `dependencies` of an application, a router or a route.
    """

    def dependency(*, guarded: bool) -> Callable[..., Any]:
        async def reserve(connection: HTTPConnection, who: Annotated[Any, Depends(caller)]) -> None:
            if (exchange := _exchange(connection)) is None:
                return
            await exchange.areserve(identity(who) if identity else who)
            exchange.withheld, exchange.answer = exchange.answer, None
            if not guarded:  # FastAPI has rebuilt the route, because its router changed.
                connection.scope[ROUTES].build()
                if exchange.withheld is not None:
                    raise RuntimeError(f"{exchange.operation} has just changed. Send the request again.")

        return reserve

    declared, twin = dependency(guarded=False), dependency(guarded=True)
    for reserve in (declared, twin):
        setattr(reserve, RESERVES, twin)
    return Depends(declared)


def _exchange(connection: HTTPConnection) -> Exchange | None:
    if connection.scope["type"] != "http":
        return None
    if EXCHANGE not in connection.scope:
        raise RuntimeError("scoped_by needs IdempotencyMiddleware: app.add_middleware(...) it.")
    exchange: Exchange | None = connection.scope[EXCHANGE]
    if exchange is not None and exchange.lease is not None:
        raise RuntimeError(f"{exchange.operation} has two idempotency scopes. Keep one scoped_by(...).")
    return exchange


def document_keys(app: FastAPI) -> None:
    """Show the header in `app.openapi()` before the application has started, as when exporting its schema."""
    for middleware in app.user_middleware:
        if middleware.cls is IdempotencyMiddleware:  # type: ignore[comparison-overlap]
            routes: Any = middleware.kwargs.get("routes", {})
            document(app, Patterns(routes))


def document(app: Any, patterns: Patterns, prefix: str = "") -> None:
    """Add the header to the schemas of `app` and of the applications mounted in it."""
    if (app := routed_app(app)) is None:
        return
    for path, mounted in RouteTable(app, entered_by=app).mounts():
        document(mounted, patterns, prefix + path)
    if not isinstance(app, FastAPI):
        return
    generate = app.openapi

    def openapi() -> dict[str, Any]:
        schema = generate()
        table = RouteTable(app, entered_by=app)
        for path, operations in schema.get("paths", {}).items():
            for method in _METHODS.intersection(operations):
                verb = method.upper()
                marker = patterns.over(table.by_template(verb, path), verb, prefix + path)
                if marker.covers(verb):
                    _add_header(operations[method], required=not marker.optional)
        return schema

    app.openapi = openapi  # type: ignore[method-assign]


def _add_header(operation: dict[str, Any], *, required: bool) -> None:
    parameters = operation.setdefault("parameters", [])
    for parameter in parameters:
        if parameter.get("in") == "header" and parameter["name"].lower() == "idempotency-key":
            parameter["required"] = required or parameter.get("required", False)
            return
    parameters.append(_HEADER | {"required": required})
