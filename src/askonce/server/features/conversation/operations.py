"""Talking about an Action, and pressing its controls."""

from collections.abc import Awaitable, Callable, Sequence
from typing import Any, TypeVar

from askonce.db import Connection
from askonce.protocol.conversation import (
    AddComment,
    ControlRequest,
    DeclineContext,
    Message,
    PressControl,
    ReportControlResult,
    RequestContext,
    SendReply,
    Snooze,
)
from askonce.protocol.errors import Code, Refusal
from askonce.protocol.requests import PageQuery
from askonce.protocol.responses import Action, Event, Page
from askonce.server.core.callers import PEOPLE, REVIEWERS, SOURCES, Caller, PersonCaller, Role
from askonce.server.core.commit import Commit, Wanted
from askonce.server.core.context import Context, allow
from askonce.server.core.replies import Reply
from askonce.server.features.actions.operations.actions import apply_rule
from askonce.server.features.actions.operations.reading import page_of_events
from askonce.server.features.actions.records import ACTIONS, stage, under_present_rules, visible
from askonce.server.features.actions.rules.state import ActionRecord, Change
from askonce.server.features.actions.store import events
from askonce.server.features.conversation.rules import controls, talk

C = TypeVar("C", bound=Caller)
_REVIEWERS_OR_TEST = REVIEWERS | {Role.TEST_KEY}


@allow(REVIEWERS)
async def comment(context: Context[Caller], action_id: str, body: AddComment) -> Reply[Action]:
    """Comment on an Action. Everyone who may see it can read that, and so can its Source."""
    return await _apply(context, action_id, talk.comment, body)


@allow(_REVIEWERS_OR_TEST)
async def request_context(context: Context[Caller], action_id: str, body: RequestContext) -> Reply[Action]:
    """Ask the Source for more before you decide."""
    return await _apply(context, action_id, talk.ask, body)


@allow(SOURCES)
async def reply(context: Context[Caller], action_id: str, body: SendReply) -> Reply[Action]:
    """Answer a reviewer's question, or add a comment. The version and the votes stay as they are."""
    return await _apply(context, action_id, talk.reply, body)


@allow(SOURCES)
async def decline_context(context: Context[Caller], action_id: str, body: DeclineContext) -> Reply[Action]:
    """Say why a reviewer's question cannot be answered."""
    return await _apply(context, action_id, talk.decline, body)


@allow(REVIEWERS)
async def pick_up(context: Context[Caller], action_id: str) -> Reply[Action]:
    """Say "I'm on it". Others may still decide, or take over."""
    return await _apply(context, action_id, talk.pick_up, None)


@allow(REVIEWERS)
async def put_down(context: Context[Caller], action_id: str) -> Reply[Action]:
    """Say that you are no longer on it."""
    return await _apply(context, action_id, talk.put_down, None)


@allow(REVIEWERS)
async def snooze(context: Context[PersonCaller], action_id: str, body: Snooze) -> Reply[Action]:
    """Take an Action off your own list and notifications for a while. It comes back before its deadline."""
    return await _apply(context, action_id, talk.snooze, body.seconds)


@allow(REVIEWERS)
async def end_snooze(context: Context[PersonCaller], action_id: str) -> Reply[Action]:
    """Put a snoozed Action back on your list."""
    return await _apply(context, action_id, talk.snooze, 0)


@allow(SOURCES | PEOPLE)
async def list_messages(context: Context[Caller], action_id: str, query: PageQuery) -> Page[Message]:
    """List an Action's comments, questions and replies, oldest first."""

    def find(db: Connection, action_id: str, sequence: int, limit: int) -> list[Event]:
        return events.of_types(db, action_id, talk.MESSAGE_EVENTS, limit, after=sequence)

    page = await page_of_events(context, action_id, query, find)
    return Page([talk.message_of(event) for event in page.data], page.next_cursor)


@allow(_REVIEWERS_OR_TEST)
async def press(
    context: Context[Caller], action_id: str, control_key: str, body: PressControl
) -> Reply[ControlRequest]:
    """Press a control, which calls the Source back once. For those who may decide the Action."""

    def run(commit: Commit, caller: Caller) -> Reply[ControlRequest]:
        action = under_present_rules(commit, visible(commit, action_id, caller))
        stage(commit, change := controls.press(action, control_key, body, caller, commit))
        return Reply.of(change.after.conversation.presses[-1], 201, about=action_id)

    return await context.change(run, Wanted(ACTIONS, action_id))


@allow(SOURCES)
async def report_result(
    context: Context[Caller], control_request_id: str, body: ReportControlResult
) -> Reply[ControlRequest]:
    """Say how a press is going, or how it ended. The first ending is final, and a repeat succeeds."""
    action_id = controls.action_id_in(control_request_id)

    def pressed(commit: Commit, caller: Caller) -> tuple[ActionRecord, ControlRequest]:
        action = visible(commit, action_id, caller)
        if found := controls.find(action, control_request_id):
            return action, found
        raise Refusal(Code.NOT_FOUND, f"That is none of the Action's last {controls.PRESSES_KEPT} presses.")

    def run(commit: Commit, caller: Caller) -> Reply[ControlRequest]:
        stage(commit, *controls.report(*pressed(commit, caller), body, caller, commit.now_ms))
        commit.topics.add(action_id)
        return Reply.of(pressed(commit, caller)[1])

    return await context.change(run, Wanted(ACTIONS, action_id))


def _apply(
    context: Context[C],
    action_id: str,
    rule: Callable[[ActionRecord, Any, C, Commit], Sequence[Change]],
    request: object,
) -> Awaitable[Reply[Action]]:
    return apply_rule(
        context, action_id, lambda commit, action, caller: rule(action, request, caller, commit)
    )
