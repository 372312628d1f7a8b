"""Agents' tool calls behind askonce: one gate, and an adapter for each framework, the hook and the proxy."""

from askonce.agents.calls import ToolCall
from askonce.agents.tool_gate import NotRun, Paused, ToolGate

__all__ = ["NotRun", "Paused", "ToolCall", "ToolGate"]
