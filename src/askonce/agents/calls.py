"""A tool call, the question that it becomes, and what the model is told. Pure.

A resumed call must ask exactly what it first asked, so the question depends on nothing but the call.
"""

import json
import re
import shlex
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from hashlib import sha256
from typing import Any

from askonce.agents.defaults import completed
from askonce.agents.schemas import EXACT_IN_A_FLOAT
from askonce.agents.shapes import takes_fractions
from askonce.client.endpoint import plain
from askonce.client.errors import (
    AlreadyDone,
    AskonceError,
    FailedEarlier,
    IdempotencyKeyReused,
    NotAnswered,
    OutcomeUnknown,
    Rejected,
    RunningElsewhere,
    StillOpen,
)
from askonce.client.fields import GateFields, Json
from askonce.client.verdicts import decider
from askonce.protocol.responses import Action

_TITLE_LENGTH = 100
_NAME_LENGTH = 255

# The names that common tools give to their arguments.
_COMMANDS = ("command", "cmd")
_PATHS = ("file_path", "path", "notebook_path")
# A title goes out in notifications.
_SECRET = re.compile("pass|secret|token|key|auth|credential|cookie", re.IGNORECASE)

REWRITTEN = (
    "Not run. The agent's own code changed this call at a point where reviewers cannot see the change. "
    "Do not repeat it: a person must mend the agent."
)
REPEATED = (
    "This call has run once, which is all that its approval allows. Check what it did before calling again."
)
_NO_RETRY = "Calling again will not help: only a person can allow another attempt."


@dataclass(frozen=True)
class ToolCall:
    name: str
    arguments: Mapping[str, Any]
    #: Together these name this call and no other, and are the same whenever it is resumed.
    ids: Sequence[object]
    #: Names the Run.
    conversation: str | None = None
    #: What else a reviewer should know, such as the folder in which it runs.
    facts: Mapping[str, str] = field(default_factory=dict)
    remark: str = ""
    #: The JSON Schema of the tool's arguments, if it is known. Its defaults become part of the call.
    schema: Mapping[str, Any] = field(default_factory=dict)

    @property
    def key(self) -> str:
        return f"call-{digest([self.name, *self.ids])}"


def digest(value: object) -> str:
    return sha256(json.dumps(value, sort_keys=True, default=str).encode()).hexdigest()[:32]


def question(call: ToolCall, editable: Collection[str]) -> tuple[str, GateFields]:
    subject, left_out = completed(call.schema, plain(dict(call.arguments)))
    fields: GateFields = {"decision_class": call.name, "subject": subject}
    facts = dict(call.facts)
    if left_out:
        facts["Left to the tool"] = ", ".join(left_out)
    if facts:
        fields["context"] = [{"type": "key_value", "items": facts}]
    if changeable := [name for name in editable if name in subject]:
        fields["editable"] = changeable
    for name in changeable:
        # The server has no schema, and keeps an edit to the type that was asked.
        is_whole = type(subject[name]) is int and abs(subject[name]) <= EXACT_IN_A_FLOAT
        if is_whole and takes_fractions(call.schema, name):
            subject[name] = float(subject[name])
    if run := call.conversation:
        fields["run_id"] = run if len(run) <= _NAME_LENGTH else digest(run)
    if call.remark:
        fields["description"] = call.remark
    return _title(call.name, subject), fields


def why_not_run(refusal: AskonceError) -> str:
    """For the model, which takes any error as a cue to try again, or to find another way."""
    action = getattr(refusal, "action", None)
    match refusal:
        case Rejected() if action:
            ruling = action.resolved_by_type == "system" and action.ruling
            by = f'The rule "{ruling.rule}"' if ruling else decider(action)
            reason = f" The reason: {action.resolution_reason}" if action.resolution_reason else ""
            return f"Not run. {by} rejected this call, so do not repeat it or work around it.{reason}"
        case AlreadyDone():
            return "This call has already run, and succeeded. Its result was not kept."
        case FailedEarlier():
            return "This call has already run, and failed. Its result was not kept."
        case RunningElsewhere():
            return "Another worker is running this call. Do not repeat it."
        case OutcomeUnknown():
            return (
                "This call was started, and nobody knows how it ended. Do not repeat it: a person must check."
            )
    return f"Not run. {refusal}"


def why_work_not_run(refusal: AskonceError) -> str:
    """For a call with a key, whose gate another conversation may have been through."""
    match refusal:
        case AlreadyDone(action=action):
            note = amendment_note(action) if action else ""
            return f"This work was already done, so it was not run again. Do not repeat it. {note}".strip()
        case IdempotencyKeyReused(details=details):
            state = str(details.get("state")).replace("_", " ")
            differs = "other arguments" if "subject" in details.get("fields", ()) else "other details"
            return (
                f"Not run. This work may happen only once, and was already asked for with {differs} "
                f"({details.get('action_id')}: {state}). Do not work around that: a person must check."
            )
        case FailedEarlier():
            return f"Not run. This work was tried before, and failed. {_NO_RETRY}"
        case Rejected() | NotAnswered() if not isinstance(refusal, StillOpen):
            return f"{why_not_run(refusal)}\n{_NO_RETRY}"
    return why_not_run(refusal)


def amendment_note(action: Action) -> str:
    """Without it the model would report what it asked for, and not what was done."""
    if not (action.amendment and action.subject):
        return ""
    changed = {name: action.subject[name] for name in action.amendment.original}
    return f"A reviewer changed this call to use {json.dumps(changed, ensure_ascii=False)}."


def _title(tool: str, arguments: Json) -> str:
    gist = _command(arguments) or _path(arguments)
    pairs = (
        f"{name}={json.dumps(value, ensure_ascii=False)}"
        for name, value in sorted(arguments.items())
        if not (_SECRET.search(name) or isinstance(value, dict | list))
    )
    title = " ".join(": ".join(filter(None, [tool, gist or ", ".join(pairs)])).split())
    return title if len(title) <= _TITLE_LENGTH else title[: _TITLE_LENGTH - 1] + "…"


def _command(arguments: Json) -> str | None:
    for command in map(arguments.get, _COMMANDS):
        if isinstance(command, list) and all(isinstance(word, str) for word in command):
            return shlex.join(command)
        if isinstance(command, str):
            return command
    return None


def _path(arguments: Json) -> str | None:
    return next((path for path in map(arguments.get, _PATHS) if isinstance(path, str)), None)
