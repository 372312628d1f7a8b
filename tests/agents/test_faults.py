"""A fault is held back only for a call that it would cancel, and not for ever."""

import asyncio
from contextvars import Context

import pytest

from askonce import Unauthorized
from askonce.agents import ToolCall, ToolGate, tool_gate
from askonce.agents.mcp.repeats import Repeats

RUNNING, FAULTY = ToolCall("Read", {}, [1], "chat"), ToolCall("lookup", {}, [2], "chat")


@pytest.fixture
def gate(box, monkeypatch):
    def send(request, send=box.client._http.send):
        if b"lookup" in request.content:
            request.headers["authorization"] = "Bearer revoked"
        return send(request)

    monkeypatch.setattr(box.client._http, "send", send)
    return ToolGate(box.client)


async def enter(block):
    async with block:
        pass


def raises_while_another_runs(gate, start):
    async def use():
        async with gate.arun(RUNNING):
            with pytest.raises(Unauthorized):
                await asyncio.wait_for(start(asyncio.get_running_loop()), 10)

    asyncio.run(use())


def test_the_mcp_proxy_tells_of_a_fault_at_once(gate):
    block = Repeats(gate, {}).run(FAULTY, 1)
    raises_while_another_runs(gate, lambda loop: loop.create_task(enter(block), context=Context()))


def test_a_call_on_another_thread_does_not_wait_for_the_tool_that_made_it(gate):
    block = gate.arun(FAULTY)
    raises_while_another_runs(gate, lambda loop: loop.run_in_executor(None, asyncio.run, enter(block)))


def test_a_fault_does_not_wait_for_ever(gate, monkeypatch):
    monkeypatch.setattr(tool_gate, "_SPARING_SECONDS", 0.1)
    block = gate.arun(FAULTY)
    raises_while_another_runs(gate, lambda loop: loop.create_task(enter(block), context=Context()))
