"""The OpenAI Agents SDK: `Agent(name, tools=Approvals().gated(tools))`."""

import inspect
import json
from collections.abc import Iterable, Mapping
from contextlib import AsyncExitStack, suppress
from copy import copy
from typing import Any, TypeVar, cast
from uuid import uuid4

from agents import Agent, FunctionTool, RunContextWrapper, RunState, Tool, ToolApprovalItem, get_current_trace
from agents.exceptions import UserError
from agents.tool import (
    ToolOriginType,
    get_function_tool_origin,
    set_function_tool_failure_error_function,
    with_function_tool_failure_error_handler,
)
from agents.tool_context import ToolContext

from askonce.agents.calls import ToolCall, amendment_note
from askonce.agents.schemas import Schema
from askonce.agents.tool_gate import NotRun, ToolGate
from askonce.client.errors import AskonceError

State = TypeVar("State", bound=RunState[Any, Any])

_RUN_NOTE = "askonce_run"
_NOBODY: Agent[Any] = Agent(_RUN_NOTE)


class _GateFault(UserError):
    """Of the set-up or the server. It is for the application, though the SDK would only tell the model."""


class Approvals(ToolGate):
    """With `pause_after`, an unanswered call is one of the run's `interruptions`."""

    _pausing: frozenset[str] = frozenset()
    _schemas: Mapping[str, Schema] = {}

    def gated(self, tools: Iterable[Tool]) -> list[Tool]:
        gated: list[Tool] = [self._gated(tool) for tool in tools]
        self.check_names(self._schemas, are_all=False)  # Another agent's may follow.
        return gated

    async def resume(self, state: State) -> State:
        """The state, with each call that people have since answered let through to its gate."""
        saved = state.to_json(context_serializer=lambda _: {})
        for item in state.get_interruptions():
            if (name := item.qualified_name) in self._pausing and item.call_id:
                with suppress(TypeError, ValueError):  # Arguments that cannot be read fail in the call.
                    arguments, run = json.loads(item.arguments or "{}"), _run_that_paused(saved, item)
                    if run and await self.acheck(
                        self._call(name, arguments, item.call_id, run, self._schemas[name])
                    ):
                        continue
                state.approve(item)
        return state

    def _gated(self, tool: Tool) -> FunctionTool:
        origin = get_function_tool_origin(tool) if isinstance(tool, FunctionTool) else None
        if not isinstance(tool, FunctionTool) or (origin and origin.type == ToolOriginType.AGENT_AS_TOOL):
            raise TypeError(
                f"{tool.name} is not a function, so its runs cannot be gated. List it beside the gated "
                "tools; if it is an agent, gate that agent's own tools."
            )
        name, schema, asks_itself = tool.qualified_name, tool.params_json_schema, tool.needs_approval
        self._schemas = {**self._schemas, name: schema}
        # The SDK turns an exception into a result, which must happen outside the gate: it is no success.
        raising = set_function_tool_failure_error_function(copy(tool), None)

        async def invoke(context: ToolContext[Any], text: str) -> Any:
            group = context.run_config.group_id if context.run_config else None
            call = self._call(
                name, json.loads(text or "{}"), context.tool_call_id, _run_of(context), schema, group
            )
            async with AsyncExitStack() as held:
                try:
                    self.check_names(self._schemas)
                    approval = await held.enter_async_context(self.arun(call, timeout=None))
                except NotRun as refusal:
                    return str(refusal)
                except (AskonceError, ValueError) as error:
                    raise _GateFault(str(error)) from error
                result = await raising.on_invoke_tool(context, json.dumps(approval.subject))
            note = amendment_note(approval.action)
            is_text = isinstance(result, str | int | float | dict | None) and not tool.output_json_schema
            return f"{result}\n\n{note}" if note and is_text else result

        # A tool's time-out is not meant for people, so such a tool waits for them here.
        waits_here = self.pause_after is not None or bool(tool.timeout_seconds)

        async def needs_approval(context: RunContextWrapper[Any], arguments: dict[str, Any], id: str) -> bool:
            self.check_names(self._schemas)
            run = _run_of(context)  # Before any pause, so that it is saved.
            if asks_itself:
                said = asks_itself(context, arguments, id) if callable(asks_itself) else True
                return await said if inspect.isawaitable(said) else said
            return (
                waits_here
                and bool(await self.acheck(self._call(name, arguments, id, run, schema)))
                and name in self._pausing
            )

        gated = copy(tool)
        gated.on_invoke_tool = with_function_tool_failure_error_handler(invoke, _raise_gate_fault)
        if asks_itself or waits_here:
            gated.needs_approval = needs_approval
        if self.pause_after is not None and not asks_itself:
            self._pausing |= {name}
        return copy(gated)  # Which binds the handler of exceptions to the tool.

    def _call(
        self, name: str, arguments: Any, id: str, run: str, schema: Schema, group: str | None = None
    ) -> ToolCall:
        """Some models number their calls afresh in each run, so the run is part of a call's id."""
        trace = get_current_trace()
        traced = (trace and trace.export()) or {}
        conversation = group or traced.get("group_id") or traced.get("id") or run
        return ToolCall(name, arguments, [run, id, arguments], conversation, schema=schema)


def _raise_gate_fault(_tool: FunctionTool, error: Exception, _arguments: str) -> None:
    if isinstance(error, _GateFault):
        raise error


def _run_of(context: RunContextWrapper[Any]) -> str:
    """A name for this run that outlasts a pause.

    The SDK gives a run none: a trace may be off, or span many runs. What it always saves and restores is its
    decisions about tools, so the name is kept as the reason for rejecting a tool that does not exist.
    """
    if not (run := context.get_rejection_message(_RUN_NOTE, _RUN_NOTE)):
        item = ToolApprovalItem(_NOBODY, {"name": _RUN_NOTE})
        context.reject_tool(item, always_reject=True, rejection_message=(run := str(uuid4())))
    return run


def _run_that_paused(saved: dict[str, Any], item: ToolApprovalItem) -> str | None:
    """An agent that is another's tool has a run of its own, saved within its caller's."""
    for call in (saved.get("last_processed_response") or {}).get("functions", ()):
        made = call["tool_call"]
        if nested := call.get("agent_run_state"):
            if run := _run_that_paused(nested, item):
                return run
        elif (made["call_id"], made["name"], made["arguments"]) == (item.call_id, item.name, item.arguments):
            return cast(
                str | None, saved["context"]["approvals"].get(_RUN_NOTE, {}).get("sticky_rejection_message")
            )
    return None
