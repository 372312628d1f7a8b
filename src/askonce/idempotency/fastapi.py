"""For FastAPI: a scope that comes from a dependency, and the header in the generated documentation."""

from collections.abc import Callable
from typing import Annotated, Any

from fastapi import Depends, FastAPI
from starlette.requests import HTTPConnection

from askonce.idempotency.asgi.middleware import IdempotencyMiddleware
from askonce.idempotency.asgi.openapi import document
from askonce.idempotency.asgi.starlette import RESERVES, ROUTES
from askonce.idempotency.http.exchange import EXCHANGE, Exchange
from askonce.idempotency.http.settings import HTTPSettings


def scoped_by(caller: Callable[..., Any], identity: Callable[[Any], Any] | None = None) -> Any:
    """A dependency that reserves the key after `caller`, and the route's other dependencies, have passed.

    The scope is what `caller` returns, or `identity` of that: `scoped_by(current_user, lambda u: u.id)`.
    Put it in the `dependencies` of an application, a router or a route.
    """

    def dependency(*, guarded: bool) -> Callable[..., Any]:
        async def reserve(connection: HTTPConnection, who: Annotated[Any, Depends(caller)]) -> None:
            if (exchange := _exchange(connection)) is None:
                return
            await exchange.areserve(identity if identity and who is not None else lambda who: who, who)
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
    if exchange is None or exchange.key is None or exchange.route_scope:
        return None
    if exchange.hold is not None:
        raise RuntimeError(f"{exchange.operation} has two idempotency scopes. Keep one scoped_by(...).")
    return exchange


def document_keys(app: FastAPI) -> None:
    """Show the header in `app.openapi()` before the application has started, as when exporting its schema."""
    for middleware in app.user_middleware:
        if middleware.cls is IdempotencyMiddleware:  # type: ignore[comparison-overlap]
            options: Any = {name: value for name, value in middleware.kwargs.items() if name != "tune_gc"}
            document(app, HTTPSettings(**options))
