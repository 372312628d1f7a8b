"""What Flask and Quart share. Neither has a hook that runs after every blueprint's `before_request`, so the
layer wraps `dispatch_request`, the step that does."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from askonce.idempotency.http.exchange import Exchange


def stand_in(exchange: Exchange, response_class: Any) -> Any:
    """What the framework gets in place of the view's response, when the layer has an answer of its own."""
    answer = exchange.answer
    assert answer is not None
    if answer.replayed:  # It has had what `after_request` functions add. The middleware sends it.
        return response_class(b"", answer.status)
    exchange.answer = None  # A refusal needs theirs, such as CORS headers.
    return response_class(answer.body, answer.status, answer.text_headers)


@contextmanager
def noting_errors(exchange: Exchange) -> Iterator[None]:
    try:
        yield
    except Exception as error:
        exchange.error = error
        raise


@contextmanager
def making_response(exchange: Exchange) -> Iterator[None]:
    try:
        yield
    except Exception as error:
        exchange.error = error
        exchange.handler_returned()
        raise


def made(exchange: Exchange, response: Any) -> Any:
    exchange.handler_returned(response.status_code)
    return response
