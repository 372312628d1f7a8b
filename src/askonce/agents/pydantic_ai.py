"""Pydantic AI: `Agent(model, tools=tools, capabilities=[Approvals()])`."""

import json
from copy import copy
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

from pydantic_ai import (
    AbstractToolset,
    ApprovalRequired,
    CallDeferred,
    DeferredToolRequests,
    DeferredToolResults,
    FunctionToolset,
    ModelResponse,
    RunContext,
    ToolCallPart,
    ToolDefinition,
    ToolReturn,
    ToolsetTool,
    WrapperToolset,
)
from pydantic_ai.capabilities import AbstractCapability, CapabilityOrdering, WrapToolExecuteHandler
from pydantic_ai.exceptions import ToolFailed
from pydantic_ai.messages import INVALID_JSON_KEY

from askonce.agents.calls import REPEATED, REWRITTEN, ToolCall, amendment_note
from askonce.agents.defaults import completed
from askonce.agents.schemas import Schema
from askonce.agents.tool_gate import NotRun, Paused, ToolGate

# In a pause's metadata.
_BEFORE = "before_askonce"


@dataclass
class _Seen:
    """A call on both sides of its tool's validator. People are asked about the first, and the second runs."""

    given: dict[str, Any]
    validated: tuple[dict[str, Any], str] | None = None
    has_run: bool = False


class Approvals(ToolGate, AbstractCapability[Any]):
    """With `pause_after`, an unanswered call ends the run with `DeferredToolRequests`."""

    def get_ordering(self) -> CapabilityOrdering:
        """Inside even those that ask to be innermost, so that no hook comes between these and the tool."""
        return CapabilityOrdering(position="innermost", wrapped_by=[AbstractCapability])

    @cached_property
    def _seen(self) -> dict[str | None, _Seen]:
        """By the call's id."""
        return {}

    async def for_run(self, ctx: RunContext[Any]) -> Self:
        own = copy(self)
        own._seen = {}
        return own

    def get_wrapper_toolset(self, toolset: AbstractToolset[Any]) -> AbstractToolset[Any]:
        return _AsApproved(toolset, self._seen)

    def resume(self, requests: DeferredToolRequests) -> DeferredToolResults:
        """Sends each call that paused here back to its gate, which alone can approve it."""
        ours = {call_id: details for call_id, details in requests.metadata.items() if _BEFORE in details}
        return requests.build_results(approvals=dict.fromkeys(ours, True), metadata=ours)

    async def before_tool_validate(
        self,
        ctx: RunContext[Any],
        *,
        call: ToolCallPart,
        tool_def: ToolDefinition,
        args: str | dict[str, Any],
    ) -> str | dict[str, Any]:
        """Gives the tool the defaults that the gate will ask about."""
        given = replace(call, args=args).args_as_dict()
        self._seen[call.tool_call_id] = _Seen(given)
        full = completed(tool_def.parameters_json_schema, given).arguments
        if full == given or INVALID_JSON_KEY in given:
            return args
        return json.dumps(full) if isinstance(args, str) else full  # Strict types read the two differently.

    async def on_tool_validate_error(
        self, ctx: RunContext[Any], *, call: ToolCallPart, error: Exception, **_: Any
    ) -> dict[str, Any]:
        """What another capability puts in an invalid call's place does not come from what was given."""
        self._seen.pop(call.tool_call_id, None)
        raise error

    async def after_tool_validate(
        self, ctx: RunContext[Any], *, call: ToolCallPart, args: dict[str, Any], **_: Any
    ) -> dict[str, Any]:
        if seen := self._seen.get(call.tool_call_id):
            seen.validated = _snapshot(args)
        return args

    async def wrap_tool_execute(
        self,
        ctx: RunContext[Any],
        *,
        call: ToolCallPart,
        tool_def: ToolDefinition,
        args: dict[str, Any],
        handler: WrapToolExecuteHandler,
    ) -> Any:
        ctx = _as_before_the_pause(ctx)
        self.check_names(_schemas(ctx))
        call = replace(call, args=_unchanged(self._seen.get(call.tool_call_id), args).given)
        try:
            async with self.arun(_call(ctx, call, tool_def), release_on=ApprovalRequired) as approval:
                if note := amendment_note(approval.action):
                    args = await _validated(ctx, replace(call, args=approval.subject))
                    if _unchanged(self._seen.get(call.tool_call_id), args).given != approval.subject:
                        raise ToolFailed(REWRITTEN)
                try:
                    result = await handler(args)
                    return _noted(result, note) if note else result
                except CallDeferred as success:  # The tool has started work whose result comes later.
                    deferral = success
        except NotRun as refusal:
            if isinstance(refusal, Paused) and self.pause_after is not None:
                before = [ctx.tool_call_approved, ctx.tool_call_metadata]
                raise ApprovalRequired({**refusal.details, _BEFORE: before}) from None
            raise ToolFailed(str(refusal)) from None
        raise deferral


@dataclass
class _AsApproved(WrapperToolset[Any]):
    """The last stop before the tool, after every hook and every other capability's toolset."""

    seen: dict[str | None, _Seen]

    async def call_tool(
        self, name: str, tool_args: dict[str, Any], ctx: RunContext[Any], tool: ToolsetTool[Any]
    ) -> Any:
        seen = _unchanged(self.seen.get(ctx.tool_call_id), tool_args)
        if seen.has_run:
            raise ToolFailed(REPEATED)
        seen.has_run = True
        return await super().call_tool(name, tool_args, _as_before_the_pause(ctx), tool)


def _schemas(ctx: RunContext[Any]) -> dict[str, Schema]:
    """Of this step's tools, and of the functions that `prepare` or a filter withholds from it."""
    assert ctx.tool_manager
    toolsets: list[AbstractToolset[Any]] = []
    ctx.tool_manager.toolset.apply(toolsets.append)
    # One that is offered under another name must not count: a key under its own name would never apply.
    offered = {id(tool.args_validator) for tool in (ctx.tool_manager.tools or {}).values()}
    withheld: dict[str, Schema] = {
        name: {}  # Its arguments are checked when it is offered, since `prepare` may change them.
        for toolset in toolsets
        if isinstance(toolset, FunctionToolset)
        for name, tool in toolset.tools.items()
        if id(tool.function_schema.validator) not in offered
    }
    return withheld | {name: tool.parameters_json_schema for name, tool in ctx.tools.items()}


def _snapshot(args: dict[str, Any]) -> tuple[dict[str, Any], str]:
    """The text shows a change made in place. A deep copy of a value may fail, or be unequal to it."""
    return dict(args), repr(sorted(args.items()))


def _unchanged(seen: _Seen | None, args: dict[str, Any]) -> _Seen:
    if seen is None or seen.validated != _snapshot(args):
        raise ToolFailed(REWRITTEN)
    return seen


def _as_before_the_pause(ctx: RunContext[Any]) -> RunContext[Any]:
    """To the framework, resuming is an approval. A tool must not take that for the one that it asks for."""
    if not (isinstance(ctx.tool_call_metadata, dict) and _BEFORE in ctx.tool_call_metadata):
        return ctx
    is_approved, metadata = ctx.tool_call_metadata[_BEFORE]
    return replace(ctx, tool_call_approved=is_approved, tool_call_metadata=metadata)


def _call(ctx: RunContext[Any], call: ToolCallPart, tool: ToolDefinition) -> ToolCall:
    """Some models number their calls afresh in each response, so a call's id is counted too."""
    uses = sum(
        part.tool_call_id == call.tool_call_id
        for message in ctx.messages
        if isinstance(message, ModelResponse)
        for part in message.tool_calls
    )
    ids = [ctx.conversation_id, call.tool_call_id, uses]
    return ToolCall(
        call.tool_name, call.args_as_dict(), ids, ctx.conversation_id, schema=tool.parameters_json_schema
    )


async def _validated(ctx: RunContext[Any], call: ToolCallPart) -> dict[str, Any]:
    assert ctx.tool_manager
    checked = await ctx.tool_manager.validate_tool_call(call, approved=ctx.tool_call_approved)
    if problem := checked.validation_error or checked.deferral:
        raise problem
    return checked.validated_args or {}


def _noted(result: Any, note: str) -> ToolReturn[Any]:
    full = result if isinstance(result, ToolReturn) else ToolReturn(result)
    content = [full.content] if isinstance(full.content, str) else full.content or []
    return replace(full, content=[*content, note])
