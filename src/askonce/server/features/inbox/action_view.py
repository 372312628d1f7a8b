"""What the Action page works out from a `Reading`, so that its templates only lay things out."""

from collections.abc import Iterable
from functools import cached_property
from typing import NamedTuple

import msgspec
from markupsafe import Markup
from msgspec.structs import replace

from askonce.protocol.approval import rejection
from askonce.protocol.fields import JsonObject, State
from askonce.protocol.interactions import Boolean, MultiChoice, Rating, SingleChoice
from askonce.protocol.responses import Event, How
from askonce.server.core.callers import as_person
from askonce.server.features.actions.rules import approvals, deciding
from askonce.server.features.actions.rules.asking import ALERT_PREFIX
from askonce.server.features.actions.rules.reviewers import (
    free_seat,
    is_escalated,
    may_see_source,
    obstacle,
    why_voted,
)
from askonce.server.features.actions.rules.signing import needs_passkey
from askonce.server.features.actions.rules.state import ActionRecord
from askonce.server.features.actions.rules.wording import how_in_words
from askonce.server.features.inbox import answer_form, answers, edit_form
from askonce.server.features.inbox.reading import Reading
from askonce.server.features.inbox.rendering import changes, prose, subjects, verbatim


class OtherAttempt(NamedTuple):
    number: int
    #: `None` if it has not ended, and the reader may not see it.
    state: State | None
    action: ActionRecord | None


class ActionView:
    answer_form = answer_form
    answers = answers
    edit_form = edit_form
    prose = prose
    verbatim = verbatim

    def __init__(self, reading: Reading) -> None:
        self.reading = reading
        self.now = now = reading.circumstances
        self.painter = verbatim.Painter()
        action, policy = reading.action, now.source.policy
        self.votes = now.voting.votes if now.voting else ()
        self.buttons = answers.button_styles(action.content)
        self.obstacle = obstacle(now.reader, action, policy)
        self.may_approve = self.obstacle is None and (now.signing is None or now.signing.reader_can)
        self.fallback = deciding.fallback_of(action, policy)
        self.may_reject = obstacle(now.reader, action, policy, approving=False) is None
        counted = replace(action, voting=now.voting)
        #: The owner of the seat in which the reader would decide.
        self.seat = free_seat(now.reader, counted, policy, approving=self.obstacle is None)
        self.is_escalated = bool(self.seat and is_escalated(self.seat, action))
        self.why_voted = why_voted(now.reader, counted)
        self.may_oversee = approvals.may_oversee(now.reader, action, policy)
        self.may_see_source = may_see_source(as_person(now.reader, None), policy)
        self.is_alert = (action.dedupe_key or "").startswith(ALERT_PREFIX)

    @property
    def stage(self) -> str:
        """What the reader can do, or learn, in the answer panel."""
        action = self.reading.action
        if action.status != "open":
            return action.phase
        if any(vote.reviewer_user_id == self.now.reader.id for vote in self.votes):
            return "voted"
        if self.may_reject and self.seat is None:
            return "voted for"
        return "asking" if self.obstacle is None or (self.may_reject and self.has_a_no) else "watching"

    @property
    def has_a_no(self) -> bool:
        return bool(self.has_reject_button or rejection(self.reading.action.content))

    @property
    def has_reject_button(self) -> bool:
        """Unless the question's own no is already a button."""
        content = self.reading.action.content
        return not self.buttons if rejection(content) else bool(content.gate and content.interaction)

    @property
    def good_until_ms(self) -> int | None:
        return approvals.valid_until_ms(self.reading.action)

    def choices(self, question: Boolean | SingleChoice | MultiChoice) -> list[answers.Choice]:
        return answers.choices(question, self.reading.action.content)

    def options(
        self, question: Boolean | SingleChoice | MultiChoice | Rating
    ) -> list[tuple[str, str, str | None]]:
        """For `form.checks`."""
        if isinstance(question, Rating):
            return [(str(score), str(score), None) for score in range(question.min, question.max + 1)]
        return [(choice.value, choice.label, choice.meaning) for choice in self.choices(question)]

    def how(self, how: How | dict[str, str] | None) -> str:
        """An event has it as plain data."""
        return how_in_words(msgspec.convert(how, How) if isinstance(how, dict) else how)

    def lost_votes(self) -> list[Event]:
        """Each person's last vote, if a change has voided it or it no longer counts."""
        cast = {one.actor.id: one for one in self.reading.events if one.type == "action.approval_recorded"}
        counted = {vote.reviewer_user_id for vote in self.votes}
        return [event for voter_id, event in cast.items() if voter_id not in counted]

    def why_lost(self, vote: Event) -> str:
        """It follows "You" or "They"."""
        action, passkey_id = self.reading.action, vote.data.get("how", {}).get("passkey_id")
        if vote.action_version < action.unchanged_since_version:
            return "approved an earlier version"
        if passkey_id in self.reading.removed_passkeys:
            return "signed with a passkey that has since been removed"
        if not passkey_id and needs_passkey(action, self.now.source.policy):
            return "approved without the passkey that it now needs"
        return "approved, and then lost the right to"

    def attempts(self) -> list[OtherAttempt]:
        gate, found = self.reading.action.content.gate, []
        for attempt in self.now.attempts:
            action, state = self.reading.related.get(attempt.action_id, (None, None))
            # A later question may have taken over its Action.
            if action and gate and action.content.gate != replace(gate, attempt=attempt.number):
                action, state = None, None
            found.append(OtherAttempt(attempt.number, state or attempt.result, action))
        return found

    @cached_property
    def differences(self) -> list[tuple[str, Markup]]:
        earlier, action = self.reading.earlier, self.reading.action
        return (
            changes.differences(earlier, replace(action.content, subject=action.subject)) if earlier else []
        )

    @cached_property
    def metadata(self) -> JsonObject:
        """Without what the subject has too, and so is part of the decision after all."""
        action = self.reading.action
        decided = (action.subject or {}).items()
        return {name: value for name, value in action.metadata.items() if (name, value) not in decided}

    def subject_parts(self) -> list[subjects.Part]:
        return subjects.parts(self.reading.action.subject or {}, self.painter)

    def amendment(self) -> list[tuple[str, Markup]]:
        action = self.reading.action
        asked = action.content.subject or {}
        return [(name, changes.of_values(asked[name], value)) for name, value in action.amended.items()]

    def named(self, names: Iterable[str]) -> str:
        """People by their addresses, and groups as they are."""
        return ", ".join(dict.fromkeys(self.reading.emails.get(name, name) for name in names if name))

    def changed_since(self, version: int) -> set[str]:
        return {
            field
            for event in self.reading.events
            if event.action_version > version
            for field in event.data.get("changed", ())
        }

    def timeline(self) -> list[tuple[Event, int]]:
        """Each step, with the number of identical repeats that followed it."""
        events = self.reading.events
        following = [event.sequence for event in events[1:]] + [self.reading.action.event_count + 1]
        return [(event, after - event.sequence - 1) for event, after in zip(events, following, strict=False)]

    def markdown(self, text: str) -> Markup:
        return prose.markdown(text, self.painter)

    def labels(self, fields: list[str]) -> list[str]:
        return list(dict.fromkeys(map(changes.label_of, fields)))
