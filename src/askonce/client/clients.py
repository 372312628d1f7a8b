"""`Client` and `AsyncClient`: the same operations, driven two ways."""

import inspect
import ssl
from collections.abc import Callable, Coroutine
from dataclasses import replace
from functools import wraps
from typing import Any, Concatenate, ParamSpec, Self, TypeVar, Unpack

import httpx2

from askonce.client import attachments, conversation, gate_steps, handing_over, operations, runs, watches
from askonce.client.decorator import GatedCalls, Template
from askonce.client.endpoint import Endpoint
from askonce.client.fields import GateFields
from askonce.client.flow import Flow, arun, run
from askonce.client.gate import AsyncGateBlock, GateBlock
from askonce.client.retry import Retry
from askonce.client.reviewer_keys import KeyFiles, ReviewerKeys
from askonce.client.watch_blocks import AsyncWatchBlock, WatchBlock
from askonce.client.watches import WatchedRun, WatchFields

P = ParamSpec("P")
T = TypeVar("T")
Operation = Callable[Concatenate[Endpoint, P], Flow[T]]
AsyncFunction = Callable[P, Coroutine[Any, Any, T]]

_DEFAULT_RETRY = Retry()
# Each wait holds a connection, and must never keep a claim or a report from getting one.
_LIMITS = httpx2.Limits(max_connections=None, max_keepalive_connections=20)


def _sync(operation: Operation[P, T]) -> Callable[Concatenate["Client", P], T]:
    @wraps(operation)
    def method(self: "Client", /, *args: P.args, **kwargs: P.kwargs) -> T:
        return run(operation(self._api, *args, **kwargs), self._http.send)

    return method


def _async(operation: Operation[P, T]) -> Callable[Concatenate["AsyncClient", P], Coroutine[Any, Any, T]]:
    @wraps(operation)
    async def method(self: "AsyncClient", /, *args: P.args, **kwargs: P.kwargs) -> T:
        return await arun(operation(self._api, *args, **kwargs), self._http.send)

    return method


class _BaseClient:
    def __init__(
        self,
        url: str | None = None,
        key: str | None = None,
        *,
        timeout: float = 15,
        retry: Retry = _DEFAULT_RETRY,
        verify: ssl.SSLContext | None = None,
        reviewer_keys: KeyFiles | None = None,
    ) -> None:
        """`url` and `key` default to ASKONCE_URL and ASKONCE_KEY. `timeout` is for one try, in seconds.

        With `reviewer_keys`, or ASKONCE_REVIEWER_KEYS, a gate runs only what those passkeys signed.
        """
        api = Endpoint.configure(url, key, timeout, retry, verify)
        self._api = replace(api, reviewer_keys=ReviewerKeys.configured(reviewer_keys))
        self._open()

    def _open(self) -> None:
        raise NotImplementedError

    @property
    def url(self) -> str:
        return self._api.url

    @property
    def reviewer_keys(self) -> ReviewerKeys | None:
        return self._api.reviewer_keys


class Client(_BaseClient):
    """Asks people, and acts on their answers once. Threads can share one."""

    def _open(self) -> None:
        self._http = httpx2.Client(verify=self._api.tls, limits=_LIMITS)

    create = _sync(operations.create)
    get = _sync(operations.get)
    list = _sync(operations.list_actions)
    events = _sync(operations.events)
    update = _sync(operations.update)
    cancel = _sync(operations.cancel)
    revoke = _sync(operations.revoke)
    resolve = _sync(operations.resolve)
    decide = _sync(operations.decide)
    wait = _sync(operations.wait)
    ask = _sync(operations.ask)
    request = _sync(gate_steps.request)
    status = _sync(gate_steps.status)
    claim = _sync(operations.claim)
    release = _sync(operations.release)
    report_outcome = _sync(operations.report_outcome)
    show = _sync(attachments.show)
    messages = _sync(conversation.messages)
    reply = _sync(conversation.reply)
    report_control = _sync(conversation.report_control)
    comment = _sync(conversation.comment)
    ask_source = _sync(conversation.ask_source)
    on_it = _sync(conversation.on_it)
    snooze = _sync(conversation.snooze)
    press = _sync(conversation.press)
    reassign = _sync(handing_over.reassign)
    name_stand_in = _sync(handing_over.name_stand_in)
    end_stand_in = _sync(handing_over.end_stand_in)
    absences = _sync(handing_over.absences)
    whoami = _sync(operations.whoami)
    health = _sync(operations.health)
    receipt_keys = _sync(operations.receipt_keys)

    heartbeat = _sync(watches.heartbeat)
    create_watch = _sync(watches.create)
    get_watch = _sync(watches.get)
    list_watches = _sync(watches.list_all)
    watch_history = _sync(watches.history)
    update_watch = _sync(watches.update)
    pause_watch = _sync(watches.pause)
    resume_watch = _sync(watches.resume)
    skip_watch = _sync(watches.skip)
    rotate_watch_token = _sync(watches.rotate_token)
    archive_watch = _sync(watches.archive)
    start_run = _sync(runs.start)
    get_run = _sync(runs.get)
    list_runs = _sync(runs.list_some)
    report_progress = _sync(runs.report_progress)
    complete_run = _sync(runs.complete)

    def watch(self, name: str, **fields: Unpack[WatchFields]) -> WatchBlock:
        """A `with` block that reports to a Watch, made if need be. It runs even if the server is away."""
        return WatchBlock(WatchedRun(self._api, name, fields), self._http.send)

    def gate(self, title: str, *, key: str, **fields: Unpack[GateFields]) -> GateBlock:
        """A `with` block that runs once for its key, after a person approves. Otherwise entering raises."""
        return GateBlock(self._api, self._http.send, title, key, fields)

    def gated(
        self,
        title: Template,
        *,
        key: Template,
        scope: Template | None = None,
        ignore: tuple[str, ...] = (),
        **fields: Unpack[GateFields],
    ) -> Callable[[Callable[P, T]], Callable[P, T]]:
        """Put each call of a function in a gate. Its arguments, less those in `ignore`, are the subject."""

        def decorate(function: Callable[P, T]) -> Callable[P, T]:
            calls = GatedCalls(function, title, key, scope, ignore, fields, is_async=False)

            @wraps(function)
            def gated_function(*args: P.args, **kwargs: P.kwargs) -> T:
                call_title, call_key, call_fields = calls.question(args, kwargs)
                with self.gate(call_title, key=call_key, **call_fields) as approval:
                    approved = calls.approved(approval.action, call_fields, args, kwargs)
                    result = function(*approved.args, **approved.kwargs)
                    if inspect.iscoroutine(result):  # An `async def` behind another decorator.
                        result.close()
                        raise TypeError("The function returned a coroutine; gate it with AsyncClient.")
                    return result

            return gated_function

        return decorate

    def close(self) -> None:
        self._http.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


class AsyncClient(_BaseClient):
    """`Client` for async code."""

    def _open(self) -> None:
        self._http = httpx2.AsyncClient(verify=self._api.tls, limits=_LIMITS)

    create = _async(operations.create)
    get = _async(operations.get)
    list = _async(operations.list_actions)
    events = _async(operations.events)
    update = _async(operations.update)
    cancel = _async(operations.cancel)
    revoke = _async(operations.revoke)
    resolve = _async(operations.resolve)
    decide = _async(operations.decide)
    wait = _async(operations.wait)
    ask = _async(operations.ask)
    request = _async(gate_steps.request)
    status = _async(gate_steps.status)
    claim = _async(operations.claim)
    release = _async(operations.release)
    report_outcome = _async(operations.report_outcome)
    show = _async(attachments.show)
    messages = _async(conversation.messages)
    reply = _async(conversation.reply)
    report_control = _async(conversation.report_control)
    comment = _async(conversation.comment)
    ask_source = _async(conversation.ask_source)
    on_it = _async(conversation.on_it)
    snooze = _async(conversation.snooze)
    press = _async(conversation.press)
    reassign = _async(handing_over.reassign)
    name_stand_in = _async(handing_over.name_stand_in)
    end_stand_in = _async(handing_over.end_stand_in)
    absences = _async(handing_over.absences)
    whoami = _async(operations.whoami)
    health = _async(operations.health)
    receipt_keys = _async(operations.receipt_keys)

    heartbeat = _async(watches.heartbeat)
    create_watch = _async(watches.create)
    get_watch = _async(watches.get)
    list_watches = _async(watches.list_all)
    watch_history = _async(watches.history)
    update_watch = _async(watches.update)
    pause_watch = _async(watches.pause)
    resume_watch = _async(watches.resume)
    skip_watch = _async(watches.skip)
    rotate_watch_token = _async(watches.rotate_token)
    archive_watch = _async(watches.archive)
    start_run = _async(runs.start)
    get_run = _async(runs.get)
    list_runs = _async(runs.list_some)
    report_progress = _async(runs.report_progress)
    complete_run = _async(runs.complete)

    def watch(self, name: str, **fields: Unpack[WatchFields]) -> AsyncWatchBlock:
        """`Client.watch`, for `async with`."""
        return AsyncWatchBlock(WatchedRun(self._api, name, fields), self._http.send)

    def gate(self, title: str, *, key: str, **fields: Unpack[GateFields]) -> AsyncGateBlock:
        """`Client.gate`, for `async with`."""
        return AsyncGateBlock(self._api, self._http.send, title, key, fields)

    def gated(
        self,
        title: Template,
        *,
        key: Template,
        scope: Template | None = None,
        ignore: tuple[str, ...] = (),
        **fields: Unpack[GateFields],
    ) -> Callable[[AsyncFunction[P, T]], AsyncFunction[P, T]]:
        """`Client.gated`, for an `async def` function."""

        def decorate(function: AsyncFunction[P, T]) -> AsyncFunction[P, T]:
            calls = GatedCalls(function, title, key, scope, ignore, fields, is_async=True)

            @wraps(function)
            async def gated_function(*args: P.args, **kwargs: P.kwargs) -> T:
                call_title, call_key, call_fields = calls.question(args, kwargs)
                async with self.gate(call_title, key=call_key, **call_fields) as approval:
                    approved = calls.approved(approval.action, call_fields, args, kwargs)
                    return await function(*approved.args, **approved.kwargs)

            return gated_function

        return decorate

    async def close(self) -> None:
        await self._http.aclose()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()
