"""The OpenAI Agents SDK: `Agent(name, tools=Approvals().gated(tools))`."""

import json
import weakref
from collections.abc import Iterable
from contextlib import suppress
from copy import copy
from typing import Any, TypeVar
from uuid import uuid4

from agents import FunctionTool, RunContextWrapper, RunState, Tool, get_current_trace
from agents.tool import (
    ToolOriginType,
    get_function_tool_origin,
    set_function_tool_failure_error_function,
    with_function_tool_failure_error_handler,
)
from agents.tool_context import ToolContext

from askonce.agents.calls import ToolCall, amendment_note
from askonce.agents.tool_gate import NotRun, ToolGate

State = TypeVar("State", bound=RunState[Any, Any])

_untraced_runs: dict[int, str] = {}


class Approvals(ToolGate):
    """With `pause_after`, an unanswered call is one of the run's `interruptions`."""

    _pausing: frozenset[str] = frozenset()

    def gated(self, tools: Iterable[Tool]) -> list[Tool]:
        return [self._gated(tool) for tool in tools]

    async def resume(self, state: State) -> State:
        """The state, with each call that people have since answered let through to its gate."""
        for item in state.get_interruptions():
            if (name := item.qualified_name) in self._pausing and item.call_id:
                with suppress(TypeError, ValueError):  # Arguments that cannot be read fail in the call.
                    if await self.acheck(
                        self._call(name, json.loads(item.arguments or "{}"), item.call_id, None)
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
        name = tool.qualified_name
        # The SDK turns an exception into a result, which must happen outside the gate: it is no success.
        raising = set_function_tool_failure_error_function(copy(tool), None)

        async def invoke(context: ToolContext[Any], text: str) -> Any:
            call = self._call(name, json.loads(text or "{}"), context.tool_call_id, context)
            try:
                async with self.arun(call, timeout=None) as approval:
                    result = await raising.on_invoke_tool(context, json.dumps(approval.subject))
            except NotRun as refusal:
                return str(refusal)
            note = amendment_note(approval.action)
            is_text = isinstance(result, str | int | float | dict | None) and not tool.output_json_schema
            return f"{result}\n\n{note}" if note and is_text else result

        async def needs_approval(context: RunContextWrapper[Any], arguments: dict[str, Any], id: str) -> bool:
            return bool(await self.acheck(self._call(name, arguments, id, context))) and name in self._pausing

        gated = copy(tool)
        gated.on_invoke_tool = with_function_tool_failure_error_handler(invoke, lambda *_: None)
        # A tool's time-out is not meant for people, so such a tool waits for them here.
        if not tool.needs_approval and (self.pause_after is not None or tool.timeout_seconds):
            gated.needs_approval = needs_approval
            self._pausing |= {name} if self.pause_after is not None else set()
        return copy(gated)  # Which binds the handler of exceptions to the tool.

    def _call(self, name: str, arguments: Any, id: str, context: RunContextWrapper[Any] | None) -> ToolCall:
        """Some models number their calls afresh in each run. But a saved state does not name its run."""
        if context is None:
            return ToolCall(name, arguments, [id, arguments])
        config, trace = getattr(context, "run_config", None), get_current_trace()
        traced = (trace and trace.export()) or {}
        run = traced.get("id") or _untraced_run(context)
        may_be_resumed = name in self._pausing or context.is_tool_approved(name, id) is not None
        conversation = (config and config.group_id) or traced.get("group_id") or run
        return ToolCall(name, arguments, [id, arguments, *[run] * (not may_be_resumed)], str(conversation))


def _untraced_run(context: RunContextWrapper[Any]) -> str:
    """With tracing off, all that a run's calls share is its usage."""
    if (usage := id(context.usage)) not in _untraced_runs:
        _untraced_runs[usage] = str(uuid4())
        weakref.finalize(context.usage, _untraced_runs.pop, usage)
    return _untraced_runs[usage]
