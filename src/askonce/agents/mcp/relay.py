"""Passes messages between a client and a server, and holds each tool call until it is approved."""

import itertools
import logging
from collections.abc import AsyncIterable, Awaitable, Callable
from dataclasses import dataclass, field
from typing import Any
from uuid import uuid4

import anyio
from anyio.abc import TaskGroup
from mcp.shared.message import SessionMessage
from mcp.types import (
    CONNECTION_CLOSED,
    INVALID_PARAMS,
    METHOD_NOT_FOUND,
    ErrorData,
    JSONRPCError,
    JSONRPCMessage,
    JSONRPCNotification,
    JSONRPCRequest,
    JSONRPCResponse,
)

from askonce.agents.calls import ToolCall, amendment_note
from askonce.agents.defaults import completed
from askonce.agents.mcp.repeats import Repeats
from askonce.agents.schemas import Schema
from askonce.agents.tool_gate import NotRun, Paused
from askonce.client.errors import AskonceError
from askonce.client.gate_steps import Approval

Send = Callable[[JSONRPCMessage], Awaitable[None]]
Incoming = AsyncIterable[SessionMessage | Exception]
Answer = JSONRPCResponse | JSONRPCError

logger = logging.getLogger("askonce.agents")

_PROGRESS_SECONDS = 5
# Most clients give up after 60 seconds, and not all of them say so.
_SILENT_WAIT_SECONDS = 50
# How long a call that is running may still answer, once its client has left.
_LAST_WORD_SECONDS = 1.5


class _NoAnswer(BaseException):
    """Leaves the gate's block so that it reports nothing: the tool may have run, or may be running."""


@dataclass
class _Held:
    """A tool call, from its arrival until its answer. Or a request of the proxy's own."""

    waiting: anyio.CancelScope = field(default_factory=anyio.CancelScope)
    running: anyio.CancelScope = field(default_factory=anyio.CancelScope)
    is_forwarded: bool = False
    answered: anyio.Event = field(default_factory=anyio.Event)
    answer: Answer | None = None

    def give_up(self) -> None:
        self.waiting.cancel()
        self.running.deadline = anyio.current_time() + _LAST_WORD_SECONDS


@dataclass
class Relay:
    to_client: Send
    to_server: Send
    repeats: Repeats
    #: Tells this server's calls from the same calls to another.
    server_id: str
    run_id: str
    timeout: float | None
    _held: dict[str | int | None, _Held] = field(default_factory=dict)
    _is_closing: bool = False
    #: The client's requests for the list of tools, and what the answers have said so far.
    _listings: set[str | int | None] = field(default_factory=set)
    _schemas: dict[str, Schema] = field(default_factory=dict)

    async def serve(self, from_client: Incoming, from_server: Incoming) -> bool:
        """Until either side closes. Returns whether that was the client."""
        closed, by_client = anyio.Event(), []

        async def listen(incoming: Incoming, hear: Callable[[JSONRPCMessage], Awaitable[None]]) -> None:
            async for item in incoming:
                if isinstance(item, SessionMessage):  # What cannot be read is not passed on.
                    await hear(item.message)
            by_client.append(incoming is from_client)
            closed.set()

        async with anyio.create_task_group() as listeners:
            listeners.start_soon(listen, from_server, self._hear_server)
            async with anyio.create_task_group() as calls:
                listeners.start_soon(listen, from_client, lambda message: self._hear_client(message, calls))
                await closed.wait()
                self._is_closing = True
                for held in self._held.values():
                    held.give_up()
            listeners.cancel_scope.cancel()
        return by_client[0]

    async def _hear_client(self, message: JSONRPCMessage, calls: TaskGroup) -> None:
        if isinstance(message, JSONRPCRequest | JSONRPCNotification) and message.method == "tools/call":
            # Sent as a notification, it could never be told of a refusal.
            if isinstance(message, JSONRPCRequest) and not (message.id in self._held or self._is_closing):
                self._held[message.id] = _Held()
                calls.start_soon(self._call, message, self._held[message.id])
            return
        if isinstance(message, JSONRPCNotification) and message.method == "notifications/cancelled":
            cancelled = (message.params or {}).get("requestId")
            if isinstance(cancelled, str | int) and (held := self._held.get(cancelled)):
                held.give_up()
                if not held.is_forwarded:
                    return
        if isinstance(message, JSONRPCRequest) and message.method == "tools/list":
            self._listings.add(message.id)
        await self.to_server(message)

    async def _hear_server(self, message: JSONRPCMessage) -> None:
        if isinstance(message, Answer) and (held := self._held.get(message.id)):
            held.answer = message
            held.answered.set()
            return
        if isinstance(message, Answer) and message.id in self._listings:
            self._listings.remove(message.id)
            if isinstance(message, JSONRPCResponse):
                self._learn(message.result)
        elif (
            isinstance(message, JSONRPCNotification) and message.method == "notifications/tools/list_changed"
        ):
            self._schemas.clear()
        await self.to_client(message)

    def _learn(self, listing: dict[str, Any]) -> None:
        """A server may have tools that it does not list, so a call to an unknown one is still asked about."""
        for tool in tools if isinstance(tools := listing.get("tools"), list) else ():
            match tool:
                case {"name": str(name), "inputSchema": dict(schema)}:
                    self._schemas[name] = schema
        try:
            self.repeats.gate.check_names(self._schemas, are_all=not listing.get("nextCursor"))
        except ValueError as mistake:
            logger.warning("%s", mistake)

    async def _look_up(self, name: str, meta: dict[str, Any]) -> ErrorData | None:
        """A client may call a tool that it has not listed here, and the tool's defaults are in the list."""
        params: dict[str, Any] = {"_meta": meta} if meta else {}
        cursors: list[object] = []
        while name not in self._schemas:
            request = JSONRPCRequest(jsonrpc="2.0", id=str(uuid4()), method="tools/list", params=params)
            held = self._held[request.id] = _Held()
            await self.to_server(request)
            await held.answered.wait()
            del self._held[request.id]  # Not if cancelled: a late answer is still not for the client.
            if isinstance(held.answer, JSONRPCError):
                return None if held.answer.error.code == METHOD_NOT_FOUND else held.answer.error
            assert held.answer
            self._learn(held.answer.result)
            if not (cursor := held.answer.result.get("nextCursor")) or cursor in cursors:
                break
            cursors.append(cursor)
            params = {**params, "cursor": cursor}
        return None

    async def _call(self, request: JSONRPCRequest, held: _Held) -> None:
        with held.waiting:
            await self._gated(request, held)
        del self._held[request.id]
        if held.answer:
            await self.to_client(held.answer)

    async def _gated(self, request: JSONRPCRequest, held: _Held) -> None:
        params = request.params or {}
        name, arguments, meta = params.get("name"), params.get("arguments"), params.get("_meta")
        if not (isinstance(name, str) and isinstance(arguments, dict | None)):
            problem = ErrorData(
                code=INVALID_PARAMS, message="A tool call needs a name, and its arguments as an object."
            )
            held.answer = JSONRPCError(jsonrpc="2.0", id=request.id, error=problem)
            return
        meta = dict(meta) if isinstance(meta, dict) else {}
        token = meta.pop("progressToken", None)
        if unlisted := await self._look_up(name, meta):
            held.answer = _failure(
                request, f"Not run, since the server did not list its tools. {unlisted.message}"
            )
            return
        arguments, schema = arguments or {}, self._schemas.get(name, {})
        # The same call whether a default is given or left out, and another once the default has changed.
        ids = [self.server_id, *completed(schema, arguments)]
        call = ToolCall(name, arguments, ids, self.run_id, schema=schema)
        timeout = _SILENT_WAIT_SECONDS if self.timeout is None and token is None else self.timeout
        async with anyio.create_task_group() as beside:
            if token is not None:
                beside.start_soon(self._keep_alive, token, held)
            try:
                with anyio.CancelScope() as asking:
                    async with self.repeats.run(call, timeout) as approval:
                        asking.shield = True  # Whatever happens now has to be reported.
                        await self._run(request, held, approval)
            except _NoAnswer:
                pass
            except Paused as paused:
                again = "A person must approve it. Make exactly the same call again to keep waiting."
                held.answer = _failure(request, f"{paused}\n{again}")
            except NotRun as refusal:
                held.answer = _failure(request, str(refusal))
            except AskonceError as error:
                held.answer = _failure(request, f"Not run, since askonce could not approve it. {error}")
            beside.cancel_scope.cancel()

    async def _run(self, request: JSONRPCRequest, held: _Held, approval: Approval) -> None:
        if held.waiting.cancel_called:  # While the claim was on its way.
            approval.is_released = True
            return
        params, note = request.params or {}, amendment_note(approval.action)
        if note or approval.subject != (params.get("arguments") or {}):
            request.params = {**params, "arguments": approval.subject}
        held.is_forwarded = True
        with held.running:
            await self.to_server(request)
            await held.answered.wait()
        answer = held.answer
        if answer is None or (isinstance(answer, JSONRPCError) and answer.error.code == CONNECTION_CLOSED):
            raise _NoAnswer
        if isinstance(answer, JSONRPCError):
            approval.has_failed, approval.reason_code = True, f"error_{answer.error.code}"
        elif answer.result.get("resultType") == "input_required":
            approval.is_released = True  # The client makes the same call again, with that input.
        else:
            approval.has_failed = bool(answer.result.get("isError"))
            if note and isinstance(content := answer.result.get("content"), list):
                content.append({"type": "text", "text": note})

    async def _keep_alive(self, token: object, held: _Held) -> None:
        """Progress has to rise, so this leaves the tool all the room that it may want."""
        for count in itertools.count(1):
            await anyio.sleep(1 if count == 1 else _PROGRESS_SECONDS)
            if held.is_forwarded:
                return
            params = {"progressToken": token, "progress": count / 1e9, "message": "Waiting for approval"}
            await self.to_client(
                JSONRPCNotification(jsonrpc="2.0", method="notifications/progress", params=params)
            )


def _failure(request: JSONRPCRequest, text: str) -> Answer:
    result: dict[str, Any] = {
        "content": [{"type": "text", "text": text}],
        "isError": True,
        "resultType": "complete",
    }
    return JSONRPCResponse(jsonrpc="2.0", id=request.id, result=result)
