"""Calls that have no id which outlasts a retry, as in MCP.

Identical calls are numbered, and each number is a gate. A call joins the latest if that is open or unspent,
and otherwise asks the next. Numbers have no gaps and the server keeps gates for good, so any process can find
the latest, and two that race arrive at the same gate.
"""

from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager
from dataclasses import replace
from typing import NamedTuple
from uuid import uuid4

from askonce.agents.calls import ToolCall
from askonce.agents.tool_gate import NotRun, ToolGate, require_fitting
from askonce.client.fields import Json
from askonce.client.gate_steps import Approval
from askonce.protocol.durations import Duration
from askonce.protocol.responses import Action

_OPEN = ("pending", "approved")
_ENDINGS = {
    "done": "ran before",
    "failed": "ran before, and failed",
    "running": "is already running",
    "outcome_unknown": "was started before, and nobody knows how it ended",
    "rejected": "was rejected before",
}
_REMEMBERED = 10_000
# In the metadata, where the first request's stands.
_ASKER = "asked_by_call"


class _Turn(NamedTuple):
    """One of a call's numbered gates."""

    number: int = 1
    remark: str = ""
    #: A call from this process waited here, and has yet to hear the answer, even if that is a no.
    is_awaited: bool = False

    def of(self, call: ToolCall) -> ToolCall:
        return replace(call, ids=[*call.ids, self.number], remark=self.remark)

    def after(self, state: str, action: Action | None) -> "_Turn":
        return _Turn(self.number + 1, _remark(state, action))


class Repeats:
    def __init__(self, gate: ToolGate, metadata: Json) -> None:
        self.gate, self._metadata = gate, metadata
        #: By a call's key, the turn to try first.
        self._turns: dict[str, _Turn] = {}

    @asynccontextmanager
    async def run(self, call: ToolCall, patience: Duration | None) -> AsyncIterator[Approval]:
        async with AsyncExitStack() as held:
            turn, approval = await self._enter(held, call, patience)
            self._remember(call, turn.after("running", approval.action))
            yield approval
        self._remember(
            call, turn if approval.is_released else turn.after(approval.action.state, approval.action)
        )

    async def _enter(
        self, held: AsyncExitStack, call: ToolCall, patience: Duration | None
    ) -> tuple[_Turn, Approval]:
        require_fitting(call)  # Or its refusal would be taken for an earlier call's ending.
        turn, asker = self._turns.get(call.key, _Turn()), str(uuid4())
        wait: Duration | None = 0  # A single look first, so that an absent server is told in seconds.
        while True:
            entering = self.gate.arun(
                turn.of(call), spares_others=False, timeout=wait, metadata={**self._metadata, _ASKER: asker}
            )
            try:
                return turn, await held.enter_async_context(entering)
            except NotRun as refusal:
                action = refusal.action
                if action and action.state == "pending":
                    self._remember(call, turn := turn._replace(is_awaited=True))
                    if wait == patience:
                        raise
                    wait = patience
                elif action and (turn.is_awaited or action.metadata.get(_ASKER) == asker):
                    self._remember(call, turn.after(action.state, action))
                    raise NotRun(str(refusal), action) from None
                elif (latest := await self._find(call, turn)) != turn:  # That was an earlier call's ending.
                    turn = latest
                else:
                    raise

    async def _find(self, call: ToolCall, tried: _Turn) -> _Turn:
        """The turn to join or to ask. It doubles its stride until it is past the latest, then halves it."""
        if (latest := await self.gate.look(tried.of(call))) is None:
            return tried
        known, stride, absent = tried.number, 1, 0
        while absent != known + 1:
            number = (known + absent) // 2 if absent else known + stride
            if found := await self.gate.look(_Turn(number).of(call)):
                known, latest, stride = number, found, stride * 2
            else:
                absent = number
        if latest.action and latest.state in _OPEN:
            return _Turn(known, latest.action.description)
        return _Turn(known).after(latest.state, latest.action)

    def _remember(self, call: ToolCall, turn: _Turn) -> None:
        self._turns[call.key] = turn
        if len(self._turns) > _REMEMBERED:
            del self._turns[next(iter(self._turns))]


def _remark(state: str, action: Action | None) -> str:
    ending = _ENDINGS.get(state, "was asked before, and did not run")
    return f"**This same call {ending}.**" + (f" See <{action.review_url}>." if action else "")
