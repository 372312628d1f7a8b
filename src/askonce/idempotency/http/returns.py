"""Notes how a handler has ended, in frameworks that make the response out of the layer's sight.

An application may answer an error in rendering with a 400, or name it in `release_on`. The work is done by
then, so neither may free the key. And the handler's own error may be a bug, though it is answered with 400.
"""

from collections.abc import Awaitable, Callable, Iterable
from functools import lru_cache, wraps
from inspect import iscoroutine, iscoroutinefunction, isroutine, unwrap
from typing import Any

from askonce.idempotency.http.exchange import Exchange
from askonce.idempotency.runs.run import active

_WATCHED = "_askonce_watched"
StatusOf = Callable[[Any], int | None]


def watched(
    handler: Callable[..., Any], usual_status: int | None, own_status: StatusOf | None = None
) -> Callable[..., Any]:
    """The handler, sync or async, as the framework is to call it.

    `own_status` reads a status from a result that is not a response.
    """
    if getattr(handler, _WATCHED, False):
        return handler
    # From a plain function, a coroutine is a mistake that nobody will await.
    is_plain = all(isroutine(each) and not iscoroutinefunction(each) for each in (handler, unwrap(handler)))

    def note(exchange: Exchange, result: Any, given: Iterable[Any]) -> Any:
        status = (own_status and own_status(result)) or _status(result, given)
        exchange.handler_returned(status or usual_status or 200)
        return result

    async def note_later(exchange: Exchange, result: Awaitable[Any], given: Iterable[Any]) -> Any:
        try:
            return note(exchange, await result, given)
        except Exception as error:
            exchange.error = error
            raise

    @wraps(handler)
    def call(*args: Any, **kwargs: Any) -> Any:
        if not isinstance(exchange := active.get(), Exchange):
            return handler(*args, **kwargs)
        try:
            result = handler(*args, **kwargs)
        except Exception as error:
            exchange.error = error
            raise
        later = not is_plain and iscoroutine(result)
        return (note_later if later else note)(exchange, result, kwargs.values())

    setattr(call, _WATCHED, True)
    return call


def watch_errors(view_class: Any) -> None:
    """REST framework answers a view's error within the view, which it makes anew for each request."""
    if getattr(view_class.handle_exception, _WATCHED, False):
        return
    own = vars(view_class).get("handle_exception")

    def handle_exception(view: Any, exc: Exception) -> Any:
        if isinstance(exchange := active.get(), Exchange):
            exchange.note_error(exc)
        # Without one of its own, what comes next depends on the other bases of the view's class.
        return own(view, exc) if own else super(view_class, view).handle_exception(exc)

    setattr(handle_exception, _WATCHED, True)
    view_class.handle_exception = handle_exception


def _status(result: Any, given: Iterable[Any]) -> int | None:
    """On the response that it returned, or on one that it was given to fill in."""
    for value in (result, *given):
        if _is_response(type(value)):  # type: ignore[arg-type]
            return value.status_code  # type: ignore[no-any-return]
    return None


@lru_cache(maxsize=1024)
def _is_response(kind: Any) -> bool:
    """Of any framework. A model of the application's may have a `status_code` too."""
    return hasattr(kind, "set_cookie")
