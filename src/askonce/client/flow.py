"""Logic that is written once and runs both sync and async.

A flow is a generator that does no I/O. It yields a request and gets the response back (or has the
network error raised inside it), or it yields a number of seconds to pause, or something of the
caller's to await.
"""

import inspect
import time
from collections.abc import Awaitable, Callable, Generator
from typing import Any, TypeVar

from httpx2 import Request, Response, TransportError

T = TypeVar("T")
Flow = Generator[Request | float | Awaitable[Any], Any, T]


def result_of(returned: object) -> Flow[object]:
    """What a caller's function gave, which with `AsyncClient` may be an `async def` one."""
    return (yield returned) if inspect.isawaitable(returned) else returned


def run(
    flow: Flow[T], send: Callable[[Request], Response], pause: Callable[[float], object] = time.sleep
) -> T:
    result: object = None
    while True:
        try:
            step = _resume(flow, result)
        except StopIteration as end:
            value: T = end.value
            return value
        if inspect.isawaitable(step):
            raise TypeError("An `async def` function needs AsyncClient.")
        try:
            result = send(step) if isinstance(step, Request) else pause(step)
        except TransportError as error:
            result = error


async def arun(flow: Flow[T], send: Callable[[Request], Awaitable[Response]]) -> T:
    from anyio import sleep  # Sync callers, the CLI among them, never pay for this import.

    result: object = None
    while True:
        try:
            step = _resume(flow, result)
        except StopIteration as end:
            value: T = end.value
            return value
        if inspect.isawaitable(step):
            result = await step
            continue
        try:
            result = await (send(step) if isinstance(step, Request) else sleep(step))
        except TransportError as error:
            result = error


def _resume(flow: Flow[T], result: object) -> Request | float | Awaitable[Any]:
    return flow.throw(result) if isinstance(result, TransportError) else flow.send(result)
