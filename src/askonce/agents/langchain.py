"""LangChain agents and LangGraph graphs: `create_agent(model, tools, middleware=[Approvals()])`."""

from collections.abc import Awaitable, Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from copy import deepcopy
from typing import Any
from uuid import UUID

from langchain.agents.middleware import AgentMiddleware
from langchain_core.callbacks import BaseCallbackHandler
from langchain_core.messages import AIMessage, BaseMessage, ToolMessage
from langchain_core.messages import ToolCall as ModelCall
from langchain_core.runnables import Runnable, RunnableConfig, RunnableLambda
from langchain_core.tools import FILTERED_ARGS, BaseTool, Tool
from langchain_core.tracers.context import register_configure_hook
from langchain_core.utils.function_calling import convert_to_openai_tool
from langchain_core.utils.pydantic import model_json_schema
from langgraph.errors import GraphInterrupt, ParentCommand
from langgraph.prebuilt.tool_node import ToolCallRequest, ToolNode
from langgraph.types import Command, Interrupt

from askonce.agents.calls import REPEATED, REWRITTEN, ToolCall, amendment_note, digest
from askonce.agents.schemas import Schema, not_taken
from askonce.agents.tool_gate import NotRun, Paused, ToolGate
from askonce.client.gate_steps import Approval

Result = ToolMessage | Command[Any]


class Approvals(ToolGate, AgentMiddleware[Any, Any, Any]):
    """With `pause_after`, an unanswered call interrupts the graph. Resume it with `invoke(None, config)`."""

    def wrap_tool_call(
        self, request: ToolCallRequest, handler: Callable[[ToolCallRequest], Result]
    ) -> Result:
        try:
            with self.run(call := self._requested(request), release_on=GraphInterrupt) as approval:
                try:
                    with _approved(request, call, approval) as approved:
                        return _noted(handler(approved), approval)
                except ParentCommand as success:
                    handover = success
        except NotRun as refusal:
            return self._refused(refusal, request.tool_call)
        raise handover

    async def awrap_tool_call(
        self, request: ToolCallRequest, handler: Callable[[ToolCallRequest], Awaitable[Result]]
    ) -> Result:
        try:
            async with self.arun(call := self._requested(request), release_on=GraphInterrupt) as approval:
                try:
                    with _approved(request, call, approval) as approved:
                        return _noted(await handler(approved), approval)
                except ParentCommand as success:
                    handover = success
        except NotRun as refusal:
            return self._refused(refusal, request.tool_call)
        raise handover

    def tool_node(self, tools: Sequence[Any], **options: Any) -> Runnable[Any, Any]:
        """A `ToolNode` for a graph of your own.

        A node that is interrupted loses the results of all its calls, so none starts until all are answered.
        """

        def check_all(state: Any, config: RunnableConfig) -> Any:
            turn = _turns(_messages(state, options.get("messages_key", "messages")))[-1:]
            calls = [
                self._call(one, tool, state, config)
                for message in turn
                for one in message.tool_calls
                if (tool := node.tools_by_name.get(one["name"]))
            ]
            may_lose_results = self.pause_after is not None and len(calls) > 1
            if may_lose_results and (paused := list(filter(None, map(self.check, calls)))):
                raise _interrupt(*paused)
            return state

        node = ToolNode(
            tools, wrap_tool_call=self.wrap_tool_call, awrap_tool_call=self.awrap_tool_call, **options
        )
        self._check_tools(node.tools_by_name.values())
        return RunnableLambda(check_all) | node

    def _refused(self, refusal: NotRun, call: ModelCall) -> ToolMessage:
        if isinstance(refusal, Paused) and self.pause_after is not None:
            raise _interrupt(refusal) from None
        return ToolMessage(str(refusal), tool_call_id=call["id"], name=call["name"], status="error")

    def _check_tools(self, tools: Iterable[BaseTool]) -> None:
        named = {*self._editable, *self._keys}
        self.check_names({tool.name: _schema(tool) if tool.name in named else {} for tool in tools})

    def _requested(self, request: ToolCallRequest) -> ToolCall:
        if request.tool is None:
            raise NotRun(f"Not run. There is no tool named {request.tool_call['name']}.", None)
        self._check_tools([*request.runtime.tools, request.tool])
        return self._call(request.tool_call, request.tool, request.state, request.runtime.config)

    def _call(self, call: ModelCall, tool: BaseTool, state: Any, config: RunnableConfig) -> ToolCall:
        """Some models number their calls afresh in each message, so the message's id is part of a call's."""
        settings = config.get("configurable", {})
        thread, checkpointer = settings.get("thread_id"), settings.get("__pregel_checkpointer", True)
        if self.pause_after is not None and (thread is None or checkpointer is None):
            raise ValueError("pause_after needs a checkpointer and a thread_id, or nothing could resume.")
        # A graph may keep its messages under any key.
        fields = state if isinstance(state, dict) else getattr(state, "__dict__", ())
        messages = [one for key in ("messages", *sorted(fields)) for one in _messages(state, key)]
        made = [(one.id, each) for one in reversed(_turns(messages)) for each in one.tool_calls]
        # An earlier middleware may have changed all but the call's id.
        alike = (turn for turn, each in made if each["id"] == call["id"])
        turn = next((turn for turn, each in made if each == call), next(alike, None))
        # Without a Run, a grant would cover every conversation.
        run = next((one.id for one in messages if one.type != "system"), None) if thread is None else thread
        ids, conversation = [thread, turn, call["id"]], None if run is None else str(run)
        return ToolCall(tool.name, call["args"], ids, conversation, schema=_schema(tool))


def _schema(tool: BaseTool) -> Schema:
    """What the model is shown cuts recursive types short, and does not say that a class takes extras."""
    shown = dict(convert_to_openai_tool(tool)["function"].get("parameters", {}))
    if tool.args_schema or not isinstance(tool, Tool):  # A bare `Tool` takes one text, under any name.
        own: Any = tool.tool_call_schema
        whole = own if isinstance(own, dict) else model_json_schema(own)
        shown |= {word: said for word, said in whole.items() if word != "$ref"}
    takes_extras = getattr(tool.args_schema, "model_config", {}).get("extra") == "allow"
    return shown | {"additionalProperties": True} if takes_extras else shown


def _messages(state: Any, key: str) -> list[BaseMessage]:
    held = state.get(key) if isinstance(state, dict) else getattr(state, key, state)
    return [one for one in held if isinstance(one, BaseMessage)] if isinstance(held, list | tuple) else []


def _turns(messages: list[BaseMessage]) -> list[AIMessage]:
    return [one for one in messages if isinstance(one, AIMessage)]


def _interrupt(*paused: Paused) -> GraphInterrupt:
    """`interrupt()` would use up a resume value, and hand it to the tool's own `interrupt()` later."""
    return GraphInterrupt([Interrupt(one.details, digest(one.details)) for one in paused])


class _Guard(BaseCallbackHandler):
    """Stops a call that a later middleware changes or repeats. Only a callback comes after all middleware."""

    raise_error = run_inline = True

    def __init__(self, call_id: str | None, call: ToolCall, approval: Approval) -> None:
        self._call_id, self._call, self._approval = call_id, call, approval
        #: While the approved tool runs, what it calls is its own affair.
        self._running: UUID | None = None
        #: Once it has run, what a retry gets.
        self._ending: BaseException | None = None

    def on_tool_start(self, serialized: dict[str, Any], input_str: str, *, run_id: UUID, **run: Any) -> None:
        if self._running or run.get("tool_call_id") != self._call_id:
            return
        if self._ending:
            raise self._ending
        is_same = self._shown(run.get("inputs") or {}) == self._shown(self._approval.subject)
        if not is_same or serialized["name"] != self._call.name:
            raise NotRun(REWRITTEN, self._approval.action)
        self._running = run_id

    def on_tool_end(self, output: Any, *, run_id: UUID, **_: Any) -> None:
        self.on_tool_error(RuntimeError(REPEATED), run_id=run_id)

    def on_tool_error(self, error: BaseException, *, run_id: UUID, **_: Any) -> None:
        if run_id == self._running:
            self._running, self._ending = None, error

    def _shown(self, arguments: dict[str, Any]) -> dict[str, Any]:
        """Without those that the framework injects, or keeps from callbacks."""
        return {
            name: value
            for name, value in arguments.items()
            if name not in FILTERED_ARGS and not not_taken(self._call.name, self._call.schema, [name])
        }


_guard: ContextVar[BaseCallbackHandler | None] = ContextVar("askonce_guard", default=None)
register_configure_hook(_guard, inheritable=False)


@contextmanager
def _approved(request: ToolCallRequest, call: ToolCall, approval: Approval) -> Iterator[ToolCallRequest]:
    token = _guard.set(_Guard(request.tool_call["id"], call, approval))
    try:
        yield request.override(tool_call={**request.tool_call, "args": deepcopy(approval.subject)})
    finally:
        _guard.reset(token)


def _noted(result: Result, approval: Approval) -> Result:
    if isinstance(result, ToolMessage):
        approval.has_failed = result.status == "error"
        if note := amendment_note(approval.action):
            said = result.content
            result.content = f"{said}\n\n{note}" if isinstance(said, str) else [*said, note]
    return result
