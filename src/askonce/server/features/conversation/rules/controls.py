"""A press of a control: requested, then delivered to the Source, which reports how it went."""

from typing import Any

from msgspec.structs import replace

from askonce.protocol.conversation import (
    Control,
    ControlRequest,
    ControlStatus,
    PressControl,
    ReportControlResult,
)
from askonce.protocol.errors import Code, Refusal
from askonce.protocol.fields import from_ms, to_ms
from askonce.server.core.callers import Caller, PersonCaller
from askonce.server.features.actions.rules.present import Present
from askonce.server.features.actions.rules.reviewers import obstacle
from askonce.server.features.actions.rules.state import ActionRecord, Change, require_open, step
from askonce.server.features.conversation.rules.talk import actor_of, persons_step

#: "Restart" must not arrive hours after it was meant.
DELIVER_WITHIN_MS = 15 * 60 * 1000
PRESSES_KEPT = 20
_PREFIX = "ctrlreq"


def press(action: ActionRecord, key: str, seen: PressControl, caller: Caller, present: Present) -> Change:
    require_open(action, "action.updated")
    policy = present.source(action.source_id).policy
    if isinstance(caller, PersonCaller) and (reason := obstacle(caller.person, action, policy)):
        raise Refusal(Code.FORBIDDEN, reason)
    control = next((one for one in action.controls if one.key == key and one.kind == "callback"), None)
    if control is None:
        raise Refusal(Code.NOT_FOUND, "This Action has no such control, or not any more.")
    if has_expired(control, present.now_ms):
        raise Refusal(Code.INVALID_STATE, "This control has expired.")
    if seen.content_fingerprint != action.content_fingerprint or seen.label not in (None, control.label):
        message = "Nothing was sent: this Action has changed since you read it. Read it, then press again."
        raise Refusal(Code.ACTION_CHANGED, message)
    if (last := latest_press(action, key)) and seen.latest_request_id not in (None, last.id):
        message = (
            f"Nothing was sent: {last.requested_by_name} has just pressed this. Press again to repeat it."
        )
        raise Refusal(Code.ACTION_CHANGED, message)
    presses, by = action.conversation.presses, actor_of(caller)
    if len(presses) == PRESSES_KEPT and presses[0].status == "requested":
        raise Refusal(Code.INVALID_STATE, "Earlier presses have not reached the Source yet.")
    pressed = ControlRequest(
        id=action.child_id(_PREFIX, action.event_count + 1),
        action_id=action.id,
        action_version=action.version,
        action_fingerprint=action.fingerprint,
        control_key=key,
        control_label=control.label,
        requested_by_user_id=by.id,
        requested_by_name=by.name,
        requested_at=from_ms(present.now_ms),
    )
    kept = (*presses, pressed)[-PRESSES_KEPT:]
    return persons_step(action, "action.control_requested", caller, present, _facts(pressed), presses=kept)


def report(
    action: ActionRecord, pressed: ControlRequest, result: ReportControlResult, caller: Caller, now_ms: int
) -> list[Change]:
    """It counts even for a press that was given up on, since an attempt that timed out may have arrived."""
    said = {"result_message": result.message or None, "result_reason_code": result.reason_code or None}
    if pressed.status in ("succeeded", "failed"):
        if result.status in ("running", pressed.status):
            return []
        raise Refusal(Code.OUTCOME_CONFLICT, f"This press is already recorded as {pressed.status}.")
    if result.status == "running":
        return [_quietly(action, replace(pressed, status="running", completed_at=None, **said))]
    ended = replace(pressed, status=result.status, completed_at=from_ms(now_ms), **said)
    return [_finish(action, ended, caller, now_ms)]


def why_not_send(
    action: ActionRecord, pressed: ControlRequest, is_first_try: bool, now_ms: int
) -> tuple[ControlStatus, str] | None:
    """A person may well press and then close the Action, so closing stops only the retries."""
    if now_ms >= to_ms(pressed.requested_at) + DELIVER_WITHIN_MS:
        return "expired", f"The Source did not confirm it within {DELIVER_WITHIN_MS // 60_000} minutes."
    is_offered = (pressed.control_key, pressed.control_label) in [
        (one.key, one.label) for one in action.controls
    ]
    if action.content_version > pressed.action_version or not is_offered:
        return "cancelled", "The Action changed before the Source confirmed it."
    if action.closing and not is_first_try:
        return "cancelled", "The Action closed before the Source confirmed it."
    return None


def settle(
    action: ActionRecord, press_id: str, status: ControlStatus, why: str | None, caller: Caller, now_ms: int
) -> list[Change]:
    """What became of the call. The Source's own report may have come first, and then that stands."""
    pressed = find(action, press_id)
    if pressed is None or pressed.status != "requested":
        return []
    if status == "delivered":
        return [_quietly(action, replace(pressed, status=status))]
    ended = replace(pressed, status=status, result_message=why, completed_at=from_ms(now_ms))
    return [_finish(action, ended, caller, now_ms)]


def has_expired(control: Control, now_ms: int) -> bool:
    return control.expires_at is not None and to_ms(control.expires_at) <= now_ms


def find(action: ActionRecord, press_id: str) -> ControlRequest | None:
    return next((one for one in action.conversation.presses if one.id == press_id), None)


def latest_press(action: ActionRecord, key: str) -> ControlRequest | None:
    return next((one for one in reversed(action.conversation.presses) if one.control_key == key), None)


def action_id_in(press_id: str) -> str:
    return "act_" + press_id.removeprefix(f"{_PREFIX}_").partition("_")[0]


def _quietly(action: ActionRecord, pressed: ControlRequest) -> Change:
    """Progress is no event, so a Source can report it as often as it likes."""
    presses = tuple(pressed if one.id == pressed.id else one for one in action.conversation.presses)
    return Change(action, replace(action, conversation=replace(action.conversation, presses=presses)), None)


def _finish(action: ActionRecord, ended: ControlRequest, caller: Caller, now_ms: int) -> Change:
    data = _facts(ended) | {
        "status": ended.status,
        "text": ended.result_message,
        "user_id": ended.requested_by_user_id,
    }
    talk = _quietly(action, ended).after.conversation
    return step(action, "action.control_finished", caller.actor, now_ms, data, conversation=talk)


def _facts(pressed: ControlRequest) -> dict[str, Any]:
    return {"control_request_id": pressed.id, "key": pressed.control_key, "label": pressed.control_label}
