"""A coding agent's hooks: one process takes a call's approval before it runs, and another reports after it.

A small file carries the claim from the first to the second.
"""

import os
import time
from contextlib import suppress
from pathlib import Path
from typing import Any

import msgspec
from msgspec.structs import replace

from askonce.agents.calls import ToolCall, amendment_note, digest
from askonce.agents.tool_gate import NotRun, Paused, ToolGate
from askonce.client.errors import ApiError, AskonceError, Unavailable, invalid
from askonce.client.gate_steps import Approval
from askonce.client.verdicts import decider
from askonce.protocol.requests import ReportOutcome
from askonce.protocol.responses import Action

BEFORE, SUCCEEDED, FAILED = EVENTS = ("PreToolUse", "PostToolUse", "PostToolUseFailure")

# Nothing renews it. A tool that takes longer is outcome unknown until it reports.
_LEASE_SECONDS = 3600
_KEPT_SECONDS = 7 * 24 * 3600


class Event(msgspec.Struct):
    hook_event_name: str
    session_id: str
    tool_name: str
    tool_input: dict[str, Any]
    tool_use_id: str
    cwd: str | None = None
    is_interrupt: bool | None = None

    @property
    def call(self) -> ToolCall:
        facts = {"Folder": self.cwd} if self.cwd else {}
        ids = [self.session_id, self.tool_use_id]
        return ToolCall(self.tool_name, self.tool_input, ids, self.session_id, facts)


class _Claim(msgspec.Struct):
    action_id: str
    outcome: ReportOutcome
    #: A reviewer's values.
    amended: dict[str, Any]


def read_event(text: bytes) -> Event:
    try:
        event = msgspec.json.decode(text.decode("utf-8-sig"), type=Event)
    except (msgspec.DecodeError, UnicodeError, RecursionError) as error:
        raise invalid(f"Standard input is not a tool's hook event: {error}.") from None
    if event.hook_event_name not in EVENTS:
        raise invalid(f"This hook is for {', '.join(EVENTS)}, and not {event.hook_event_name[:60]!r}.")
    return event


def before(gate: ToolGate, event: Event, wait_until: float) -> dict[str, Any]:
    """The hook's answer, if the call may run. Otherwise this raises."""
    path = _claim_path(event)
    path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    try:  # A single look first, so that an absent server blocks the call in seconds.
        approval = gate.take(event.call, timeout=0, lease_seconds=_LEASE_SECONDS)
    except Paused as paused:
        if not (paused.action and paused.action.status == "open"):
            raise
        approval = _wait(gate, event.call, paused.action, wait_until)
    action = approval.action
    success = ReportOutcome(
        "success", action.action_version, action.fingerprint, worker_id=approval.worker_id
    )
    amended = {
        name: approval.subject[name] for name in (action.amendment.original if action.amendment else ())
    }
    path.write_bytes(msgspec.json.encode(_Claim(action.id, success, amended)))
    answer: dict[str, Any] = {
        "hookEventName": BEFORE,
        "permissionDecision": "allow",
        "permissionDecisionReason": f"Approved by {decider(action)}: {action.review_url}",
    }
    if note := amendment_note(action):
        answer |= {"updatedInput": approval.subject, "additionalContext": note}
    return {"hookSpecificOutput": answer}


def after(gate: ToolGate, event: Event) -> None:
    """Keep this call's outcome, and report it with any that an absent server has missed."""
    path = _claim_path(event)
    if not path.exists():
        raise invalid("This call was never approved, or has been reported. Check the PreToolUse hook.")
    ended = f"ended-{digest([gate.client.url, event.session_id])}-"
    if event.is_interrupt:  # Nobody knows how far it got.
        path.unlink()
    else:
        path.write_bytes(msgspec.json.encode(_ended(_read(path), event)))
        path.rename(path.with_name(ended + path.name))
    for kept in list(path.parent.iterdir()):
        with suppress(FileNotFoundError):  # Hooks run side by side.
            if kept.name.startswith(ended):
                _report(gate, kept)
            elif kept.stat().st_mtime < time.time() - _KEPT_SECONDS:
                kept.unlink()


def _ended(claim: _Claim, event: Event) -> _Claim:
    outcome = replace(claim.outcome, status="failed" if event.hook_event_name == FAILED else "success")
    if any(event.tool_input.get(name) != value for name, value in claim.amended.items()):
        note = "The agent reports that the call ran without the reviewer's changes."
        outcome = replace(outcome, reason_code="amendment_ignored", note=note)
    return replace(claim, outcome=outcome)


def _report(gate: ToolGate, path: Path) -> None:
    claim = _read(path)
    try:
        gate.report(claim.action_id, claim.outcome)
    except ApiError as error:
        if not isinstance(error, Unavailable):  # It would be refused again.
            path.unlink()
        raise
    path.unlink()


def _read(path: Path) -> _Claim:
    return msgspec.json.decode(path.read_bytes(), type=_Claim)


def _wait(gate: ToolGate, call: ToolCall, asked: Action, until: float) -> Approval:
    """The agent's next try has another id, so a question that this one leaves would be answered in vain."""
    try:
        return gate.take(call, timeout=max(until - time.monotonic(), 0), lease_seconds=_LEASE_SECONDS)
    except (Paused, KeyboardInterrupt) as stop:
        with suppress(AskonceError):
            gate.client.cancel(asked, reason="The agent stopped waiting.")
        if isinstance(stop, KeyboardInterrupt):
            raise
        raise NotRun("Not run. Nobody answered in time, so the question is withdrawn.", asked) from None


def _claim_path(event: Event) -> Path:
    cache = os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache"
    return Path(cache, "askonce", "hook", event.call.key)
