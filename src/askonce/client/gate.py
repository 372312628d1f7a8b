"""The gate as a `with` block: an approval before it, a lease during it, and a report after it."""

import threading
import time
from collections.abc import Awaitable, Callable
from contextlib import closing
from contextvars import ContextVar
from dataclasses import replace
from functools import partial
from typing import Generic, TypeVar

import httpx2

from askonce.client.endpoint import Endpoint
from askonce.client.errors import AlreadyDone, ApiError, NotUnderstood, Unavailable
from askonce.client.fields import GateFields
from askonce.client.flow import Flow, arun, run
from askonce.client.gate_steps import Approval, hold, obtain, release, report
from askonce.client.patience import logger
from askonce.client.threads import in_background

Sent = TypeVar("Sent")

_current: ContextVar[Approval | None] = ContextVar("askonce.approval", default=None)


def current_approval() -> Approval:
    """The approval of the innermost gate that this code is running in."""
    if approval := _current.get():
        return approval
    raise LookupError("current_approval() was called outside a gate.")


class _BaseBlock(Generic[Sent]):
    def __init__(
        self, api: Endpoint, send: Callable[[httpx2.Request], Sent], title: str, key: str, fields: GateFields
    ) -> None:
        self._api, self._send = api, send
        self._obtain = partial(obtain, api, title, key, **fields)
        self._release_on = fields.get("release_on", ())

    def _begin(self, approval: Approval) -> Approval:
        """Reached once at most, whoever shares this object: the server lets one worker in."""
        self._approval, self._outer = approval, _current.get()
        self._started = time.monotonic()
        self._finished, self._renewing = threading.Event(), threading.Lock()
        in_background(lambda: _keep_lease(self._api, approval, self._finished, self._renewing), "lease")
        _current.set(approval)
        return approval

    def _end(self, error: BaseException | None) -> Flow[None]:
        _current.set(self._outer)
        self._approval.is_released |= isinstance(error, self._release_on)
        try:
            if self._approval.is_released:
                self._finished.set()  # A renewal that came after the release would claim again.
                while self._renewing.locked():
                    yield 0.01
                yield from release(self._api, self._approval)
            else:
                yield from report(self._api, self._approval, error, time.monotonic() - self._started)
        finally:
            self._finished.set()
        if isinstance(error, AlreadyDone):  # Our caller would take it to mean that this work is done.
            raise RuntimeError(
                f"The block of {self._approval.action.id} was cut short by another gate's AlreadyDone. "
                "Catch that inside the block."
            ) from error


class GateBlock(_BaseBlock[httpx2.Response]):
    def __enter__(self) -> Approval:
        return self._begin(run(self._obtain(), self._send))

    def __exit__(self, _type: object, error: BaseException | None, _traceback: object) -> None:
        with closing(self._end(error)) as ending:
            run(ending, self._send)


class AsyncGateBlock(_BaseBlock[Awaitable[httpx2.Response]]):
    async def __aenter__(self) -> Approval:
        return self._begin(await arun(self._obtain(), self._send))

    async def __aexit__(self, _type: object, error: BaseException | None, _traceback: object) -> None:
        with closing(self._end(error)) as ending:
            await arun(ending, self._send)


def _keep_lease(
    api: Endpoint, approval: Approval, finished: threading.Event, renewing: threading.Lock
) -> None:
    """On a thread with its own connection, so that work which blocks an event loop keeps its lease.

    Losing the lease never stops the work: nobody else is given it, and a late report still counts.
    """
    interval = approval.lease_seconds / 4
    api = replace(api, timeout=max(interval, 5), retry=replace(api.retry, max_seconds=interval))
    if finished.wait(interval):
        return
    with httpx2.Client(verify=api.tls) as http:
        while not finished.is_set():
            try:
                with renewing:
                    if not finished.is_set():
                        run(hold(api, approval), http.send)
            except (Unavailable, NotUnderstood) as error:
                logger.warning(
                    "The lease on %s was not renewed; the work goes on. %s", approval.action.id, error
                )
            except ApiError:
                return  # There is an outcome, or the key is revoked. The report will say so.
            finished.wait(interval)
