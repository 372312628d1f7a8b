"""Comments, questions to the Source and its replies, "I'm on it" and snoozes. None makes a new version."""

from typing import Any

from msgspec.structs import replace

from askonce.protocol.conversation import (
    AddComment,
    ContextRequest,
    DeclineContext,
    Message,
    MessageKind,
    RequestContext,
    SendReply,
)
from askonce.protocol.errors import Code, Refusal, invalid
from askonce.protocol.fields import JsonObject, from_ms
from askonce.protocol.responses import Actor, Event, EventType
from askonce.server.core.callers import Caller, PersonCaller
from askonce.server.features.actions.rules.approvals import may_oversee
from askonce.server.features.actions.rules.conversation import Conversation
from askonce.server.features.actions.rules.present import Present
from askonce.server.features.actions.rules.reviewers import obstacle
from askonce.server.features.actions.rules.state import ActionRecord, Change, require_open, step
from askonce.server.features.actions.rules.voting import TEST_REVIEWER

MAX_STEPS_BY_PEOPLE = 200
MAX_NOTES_BY_SOURCE = 100
MAX_PENDING = 5
MESSAGE_EVENTS: dict[EventType, MessageKind] = {
    "action.commented": "comment",
    "action.context_requested": "question",
    "action.replied": "reply",
}
_LONGEST_WARNING_MS = 3600 * 1000


def comment(action: ActionRecord, request: AddComment, caller: Caller, present: Present) -> list[Change]:
    """Whoever may see an Action may comment, after it has closed too."""
    return [persons_step(action, "action.commented", caller, present, {"text": request.text})]


def ask(action: ActionRecord, request: RequestContext, caller: Caller, present: Present) -> list[Change]:
    require_open(action, "action.updated")
    _require_involved(action, caller, present)
    if not action.takes_questions:
        raise Refusal(Code.INVALID_STATE, "The Source takes no questions about this Action.")
    talk, by = action.conversation, actor_of(caller)
    if len(talk.pending) >= MAX_PENDING:
        raise Refusal(Code.INVALID_STATE, f"The Source has yet to answer {MAX_PENDING} earlier questions.")
    question = ContextRequest(
        id=action.child_id("ctxreq", talk.question_count + 1),
        action_id=action.id,
        number=talk.question_count + 1,
        question=request.question,
        requested_fields=request.requested_fields,
        requested_by_user_id=by.id,
        requested_by_name=by.name,
        requested_at=from_ms(present.now_ms),
    )
    data = {"text": request.question, "context_request_id": question.id}
    asked = {"pending": (*talk.pending, question), "question_count": question.number}
    return [persons_step(action, "action.context_requested", caller, present, data, **asked)]


def reply(action: ActionRecord, request: SendReply, caller: Caller, present: Present) -> list[Change]:
    """With no question pending, it is the Source's comment."""
    talk = action.conversation
    if question := _pending(action, request.context_request_id):
        talk = talk.answered(question, present.now_ms, status="provided")
        data = {"text": request.text, "context_request_id": question.id}
        return [_step(action, "action.replied", caller.actor, present, data, talk)]
    if talk.notes_by_source >= MAX_NOTES_BY_SOURCE:
        message = f"A Source may add {MAX_NOTES_BY_SOURCE} comments to an Action, besides its answers."
        raise Refusal(Code.INVALID_STATE, message)
    talk, data = replace(talk, notes_by_source=talk.notes_by_source + 1), {"text": request.text}
    return [_step(action, "action.commented", caller.actor, present, data, talk)]


def decline(action: ActionRecord, request: DeclineContext, caller: Caller, present: Present) -> list[Change]:
    talk = action.conversation
    if (question := _pending(action, request.context_request_id)) is None:
        if talk.last_answered and talk.last_answered.reason == request.reason:
            return []  # ActionBox's clients send no idempotency key.
        raise Refusal(Code.INVALID_STATE, "No such question is waiting for an answer.")
    why = {"reason": request.reason, "reason_code": request.reason_code}
    talk = talk.answered(question, present.now_ms, status="unavailable", **why)
    data = {"text": request.reason, "context_request_id": question.id, "reason_code": request.reason_code}
    return [_step(action, "action.replied", caller.actor, present, data, talk)]


def pick_up(action: ActionRecord, _: None, caller: Caller, present: Present) -> list[Change]:
    """It tells the others and binds nobody, so the next person can take over."""
    require_open(action, "action.updated")
    _require_involved(action, caller, present)
    if _is_on_it(action, caller):
        return []
    return [persons_step(action, "action.picked_up", caller, present, {}, on_it=caller.actor)]


def put_down(action: ActionRecord, _: None, caller: Caller, present: Present) -> list[Change]:
    if action.closing or not _is_on_it(action, caller):
        return []
    talk = replace(action.conversation, on_it=None)
    return [step(action, "action.put_down", caller.actor, present.now_ms, {}, conversation=talk)]


def snooze(action: ActionRecord, seconds: int, caller: PersonCaller, present: Present) -> list[Change]:
    """It is one person's own affair, so it is no event. It ends in time for them to answer; 0 ends it now."""
    snoozes = {one: until_ms for one, until_ms in action.snoozes.items() if one != caller.person.id}
    if seconds:
        require_open(action, "action.updated")
        span_ms = seconds * 1000
        if action.expires_at_ms:
            left_ms = action.expires_at_ms - present.now_ms
            span_ms = min(span_ms, left_ms - min(left_ms // 4, _LONGEST_WARNING_MS))
        snoozes[caller.person.id] = present.now_ms + span_ms
    return [Change(action, replace(action, snoozes=snoozes), None)] if snoozes != action.snoozes else []


def persons_step(
    action: ActionRecord, kind: EventType, caller: Caller, present: Present, data: JsonObject, **changed: Any
) -> Change:
    talk, by = action.conversation, actor_of(caller)
    if talk.steps_by_people >= MAX_STEPS_BY_PEOPLE:
        message = f"This Action has had its {MAX_STEPS_BY_PEOPLE} comments, questions and presses."
        raise Refusal(Code.INVALID_STATE, message)
    people = tuple(dict.fromkeys(filter(None, [*talk.people, by.id])))
    talk = replace(talk, people=people, steps_by_people=talk.steps_by_people + 1, **changed)
    return _step(action, kind, by, present, data, talk)


def _step(
    action: ActionRecord, kind: EventType, by: Actor, present: Present, data: JsonObject, talk: Conversation
) -> Change:
    talk = replace(talk, message_count=talk.message_count + (kind in MESSAGE_EVENTS))
    return step(action, kind, by, present.now_ms, data, conversation=talk)


def actor_of(caller: Caller) -> Actor:
    """A test key plays a reviewer."""
    is_person = isinstance(caller, PersonCaller)
    return caller.actor if is_person else Actor("user", f"{TEST_REVIEWER}1", "Test reviewer 1")


def message_of(event: Event) -> Message:
    data = event.data
    return Message(
        id=event.id,
        kind="refusal" if "reason_code" in data else MESSAGE_EVENTS[event.type],
        author_type=event.actor.type,
        author_name=event.actor.name,
        text=data["text"],
        context_request_id=data.get("context_request_id"),
        action_version=event.action_version,
        created_at=event.created_at,
    )


def _is_on_it(action: ActionRecord, caller: Caller) -> bool:
    return (on_it := action.conversation.on_it) is not None and on_it.id == caller.actor.id


def _pending(action: ActionRecord, question_id: str | None) -> ContextRequest | None:
    talk = action.conversation
    asked = (action.child_id("ctxreq", number + 1) for number in range(talk.question_count))
    if question_id and question_id not in asked:
        raise invalid("context_request_id", "is no question about this Action.")
    return next((one for one in talk.pending if question_id in (None, one.id)), None)


def _require_involved(action: ActionRecord, caller: Caller, present: Present) -> None:
    """A Source may be an agent that heeds what it is told, so an onlooker does not get its ear."""
    policy = present.source(action.source_id).policy
    if isinstance(caller, PersonCaller) and not may_oversee(caller.person, action, policy):
        raise Refusal(Code.FORBIDDEN, obstacle(caller.person, action, policy) or "You may not decide this.")
