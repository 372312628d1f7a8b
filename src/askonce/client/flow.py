"""Logic that is written once and runs both sync and async.

A flow is a generator that does no I/O. It yields a request and gets the response back (or has the
network error raised inside it), or it yields a number of seconds to pause.
"""

import time
from collections.abc import Awaitable, Callable, Generator
from typing import Any, TypeVar

from httpx2 import Request, Response, TransportError

T = TypeVar("T")
Flow = Generator[Request | float, Any, T]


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
        try:
            result = await (send(step) if isinstance(step, Request) else sleep(step))
        except TransportError as error:
            result = error


def _resume(flow: Flow[T], result: object) -> Request | float:
    return flow.throw(result) if isinstance(result, TransportError) else flow.send(result)
