"""The tool gate: a call is asked about under its own id, and the approval is claimed around its real run."""

import json
import logging
import math
import threading
from collections.abc import AsyncIterator, Collection, Iterable, Iterator, Mapping
from contextlib import AsyncExitStack, ExitStack, asynccontextmanager, contextmanager, nullcontext, suppress
from contextvars import ContextVar
from typing import Any, Unpack, cast

from httpx2 import Request, Response

from askonce.agents import schemas
from askonce.agents.calls import ToolCall, question, why_not_run, why_work_not_run
from askonce.agents.defaults import completed
from askonce.agents.keys import as_anywhere, misfits, names_in, unknown_formats, unusable, work_key
from askonce.client import gate_steps
from askonce.client.clients import Client
from askonce.client.endpoint import Data
from askonce.client.errors import (
    AskonceError,
    AttemptRefused,
    DoNotRun,
    IdempotencyKeyReused,
    NotFound,
    RunningElsewhere,
    StillOpen,
    ValidationError,
)
from askonce.client.fields import GateFields
from askonce.client.flow import Flow, arun, run
from askonce.client.gate import AsyncGateBlock, GateBlock
from askonce.client.gate_steps import Approval
from askonce.protocol.durations import Duration
from askonce.protocol.requests import ReportOutcome
from askonce.protocol.responses import Action, GateStatus, Outcome

logger = logging.getLogger("askonce.agents")

_SET_BY_THE_CALL = {"subject", "context", "decision_class", "dedupe_key", "attempt", "timeout"}
# How long an error is held back, so that the calls beside it can end.
_SPARING_SECONDS = 30
_within_a_call = ContextVar("askonce.within_a_call", default=False)


class NotRun(DoNotRun):
    """The call must not run. The message is for the model, in place of the tool's result."""


class Paused(NotRun):
    """People have not answered yet, or another worker has the call. Enter the gate again later."""

    @property
    def details(self) -> dict[str, str]:
        """For the framework to keep with its paused state."""
        assert self.action
        return {"action_id": self.action.id, "title": self.action.title, "review_url": self.action.review_url}


class ToolGate:
    """Threads and event loops can share one."""

    def __init__(
        self,
        client: Client | None = None,
        *,
        pause_after: Duration | None = None,
        editable: Mapping[str, Collection[str]] | None = None,
        keys: Mapping[str, str] | None = None,
        attempts: Mapping[str, int] | None = None,
        late_tools: Collection[str] = (),
        **fields: Any,
    ) -> None:
        """A call waits for its answer, or for `pause_after` at most. `fields` go into every question.

        `keys`, as in `{"refund": "refund-{order}"}`, names work that happens once in all conversations.
        `attempts`, as in `{"refund-1841": 2}`, asks about such work afresh after a no or a failure.
        `late_tools` names tools that the agent gets only as it runs, which would be taken for typos.
        """
        if any(isinstance(names, str) for names in dict(editable or {}).values()):
            raise TypeError('editable: give each tool a list of arguments, as in {"refund": ["cents"]}.')
        if unknown := fields.keys() - (GateFields.__optional_keys__ - _SET_BY_THE_CALL):
            raise TypeError(f"A tool gate does not take `{min(unknown)}`.")
        self._keys, self._attempts = dict(keys or {}), {} if attempts is None else attempts
        self._key_names = {tool: names_in(template) for tool, template in self._keys.items()}
        for tool, names in self._key_names.items():
            if both := set(names) & set((editable or {}).get(tool, ())):
                raise ValueError(
                    f"`{min(both)}` is in the key of {tool}, so it cannot be editable: "
                    "an edit would move the call to other work."
                )
        self.client = client or Client()
        self.pause_after = pause_after
        self._editable = editable or {}
        self._late_tools = set(late_tools)
        self._fields = cast(GateFields, fields)
        self._warned: set[str] = set()
        #: The thread and conversation of each async call that has been claimed and not yet reported.
        self._running: dict[object, tuple[int, str | None]] = {}

    def check_names(self, tools: Mapping[str, schemas.Schema], *, are_all: bool = True) -> None:
        """Refuse names in `editable` and `keys` that these tools' schemas lack, or that cannot be in a key.

        An unknown tool may be another agent's, so it only warns. But in `keys`, a typo would repeat work.
        """
        mistakes = [
            *schemas.unknown_arguments("editable", self._editable, tools),
            *schemas.unknown_arguments("keys", self._key_names, tools),
            *unknown_formats(self._key_names, tools),
        ]
        if are_all:
            known = {*tools, *self._late_tools}
            self._warn(schemas.unknown_tools("editable", self._editable, known))
            mistakes += schemas.unknown_tools("keys", self._keys, known)
        if mistakes:
            raise ValueError(" ".join(mistakes))

    @contextmanager
    def run(self, call: ToolCall, **fields: Unpack[GateFields]) -> Iterator[Approval]:
        """The block is to run the tool with `approval.subject`. Otherwise entering raises `NotRun`."""
        with ExitStack() as held:
            with self._explained(call):
                block = GateBlock(self.client._api, self.client._http.send, *self._question(call, fields))
                approval = held.enter_context(block)
            _require_whole_edits(call, approval)
            yield approval

    @asynccontextmanager
    async def arun(
        self, call: ToolCall, *, spares_others: bool = True, **fields: Unpack[GateFields]
    ) -> AsyncIterator[Approval]:
        """A fault waits for the conversation's running calls. If it cancels none, unset `spares_others`."""
        async with AsyncExitStack() as held:
            held.callback(self._running.pop, token := object(), None)
            async with self._sparing_others(call) if spares_others else nullcontext():
                with self._explained(call):
                    block = AsyncGateBlock(self.client._api, self._send, *self._question(call, fields))
                    approval = await held.enter_async_context(block)
            self._running[token] = threading.get_ident(), call.conversation
            held.callback(_within_a_call.set, _within_a_call.get())
            _within_a_call.set(True)
            _require_whole_edits(call, approval)
            yield approval

    def check(self, call: ToolCall) -> Paused | None:
        """Ask and wait as `run` does, and say whether it would pause. Nothing is spent."""
        return run(self._check(call), self.client._http.send)

    async def acheck(self, call: ToolCall) -> Paused | None:
        async with self._sparing_others(call):
            return await arun(self._check(call), self._send)

    def take(self, call: ToolCall, **fields: Unpack[GateFields]) -> Approval:
        """Claim a call that another process will run, with no lease kept and no report."""
        with self._explained(call):
            title, key, fields = self._question(call, fields)
            return run(gate_steps.obtain(self.client._api, title, key, **fields), self.client._http.send)

    def report(self, action_id: str, outcome: ReportOutcome) -> None:
        """For a call that was taken."""
        path = f"/v1/actions/{action_id}/outcome"
        run(self.client._api.call("POST", path, Data[Outcome], body=outcome), self.client._http.send)

    async def look(self, call: ToolCall) -> GateStatus | None:
        """How a call stands, if it has been asked about."""
        with suppress(NotFound):
            return await arun(gate_steps.status(self.client._api, self._key(call)), self._send)
        return None

    def _check(self, call: ToolCall) -> Flow[Paused | None]:
        try:
            with self._explained(call):
                title, key, fields = self._question(call, {})
                yield from gate_steps.await_approval(self.client._api, title, key, **fields)
        except NotRun as refusal:
            return refusal if isinstance(refusal, Paused) else None
        return None

    def _question(self, call: ToolCall, more: GateFields) -> tuple[str, str, GateFields]:
        require_fitting(call)
        if self._editable and not call.schema:
            self._warn(schemas.near_misses(self._editable, call.name, call.arguments))
        key, has_key = self._key(call), call.name in self._keys
        title, asked = question(as_anywhere(call) if has_key else call, self._editable.get(call.name, ()))
        if has_key:
            asked["attempt"] = self._attempts.get(key, 1)
        is_announced = False

        def announce(action: Action) -> None:
            """Or an agent that waits would seem to hang."""
            nonlocal is_announced
            if not (is_announced or 0 in (self.pause_after, more.get("timeout"))):
                logger.warning("%s waits for approval: %s", call.name, action.review_url)
            is_announced = True

        usual: GateFields = {"timeout": self.pause_after, "on_wait": announce}
        if not self._fields.get("on_question"):  # The model is paused, so nobody would answer.
            usual["context_request_mode"] = "unsupported"
        return title, key, usual | asked | self._fields | more

    def _key(self, call: ToolCall) -> str:
        if call.name not in self._keys:
            return call.key
        self.check_names({call.name: call.schema}, are_all=False)
        work = as_anywhere(call)
        if names := ", ".join(unusable(self._key_names[call.name], work)):
            raise NotRun(
                f"Not run. {call.name} is known by {names}: give a value of exactly the type in its schema, "
                "not blank and with no space around it.",
                None,
            )
        if places := ", ".join(misfits(call)):
            raise NotRun(
                f"Not run. Call {call.name} again with exactly the type, form and range that its schema "
                f"gives for: {places}.",
                None,
            )
        return work_key(self._keys[call.name], self._key_names[call.name], work)

    @contextmanager
    def _explained(self, call: ToolCall) -> Iterator[None]:
        """A fault of the set-up or of the server is not the model's to deal with, so that propagates."""
        try:
            yield
        except NotRun:
            raise
        except (AttemptRefused, DoNotRun, IdempotencyKeyReused, ValidationError) as refusal:
            action, has_key = getattr(refusal, "action", None), call.name in self._keys
            # With a key, what is running may be another call, even one of this same turn.
            may_go_on = action and isinstance(refusal, StillOpen if has_key else StillOpen | RunningElsewhere)
            why = why_work_not_run if has_key else why_not_run
            raise (Paused if may_go_on else NotRun)(why(refusal), action) from refusal

    @asynccontextmanager
    async def _sparing_others(self, call: ToolCall) -> AsyncIterator[None]:
        """On an error, a framework cancels the turn's other calls, perhaps in the midst of a payment."""
        from anyio import move_on_after, sleep

        try:
            yield
        except AskonceError as error:
            # A call within another would be waiting for that one, which waits for it.
            if call.conversation and not isinstance(error, NotRun) and not _within_a_call.get():
                beside = threading.get_ident(), call.conversation  # Another event loop's are not cancelled.
                with move_on_after(_SPARING_SECONDS):
                    while beside in self._running.values():  # noqa: ASYNC110 - an Event belongs to one loop
                        await sleep(0.05)
            raise

    def _warn(self, mistakes: Iterable[str]) -> None:
        for mistake in mistakes:
            if mistake not in self._warned:
                self._warned.add(mistake)
                logger.warning("%s", mistake)

    async def _send(self, request: Request) -> Response:
        """On a thread, since an async client belongs to one event loop and an agent outlives many.

        A held look can be left at any time. A write may claim, so its answer is awaited.
        """
        from anyio import CapacityLimiter, to_thread

        return await to_thread.run_sync(
            self.client._http.send,
            request,
            abandon_on_cancel=request.method == "GET",
            limiter=CapacityLimiter(math.inf),
        )


def require_fitting(call: ToolCall) -> None:
    """Nobody should be asked about a call that cannot run as it is shown."""
    if not isinstance(call.arguments, Mapping):
        raise NotRun("Not run. Give the arguments as a JSON object.", None)
    if lacking := schemas.lacking(call.schema, call.arguments):
        raise NotRun(f"Not run. This call lacks what {call.name} requires: {', '.join(lacking)}.", None)
    if mistake := schemas.not_taken(call.name, call.schema, call.arguments):
        raise NotRun(f"Not run. {mistake}", None)


def _require_whole_edits(call: ToolCall, approval: Approval) -> None:
    """A reviewer may rewrite an object or a list, and the tool would add defaults that no rule has seen."""
    if amendment := approval.action.amendment:
        full = completed(call.schema, edited := approval.subject).arguments
        if partial := {name: full[name] for name in amendment.original if full[name] != edited[name]}:
            raise NotRun(
                "Not run. A reviewer changed this call, but left out fields that have defaults. "
                f"To ask again with them, use {json.dumps(partial, ensure_ascii=False)}.",
                approval.action,
            )
