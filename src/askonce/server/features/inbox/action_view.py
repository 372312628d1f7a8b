"""What the Action page works out from a `Reading`, so that its templates only lay things out."""

from functools import cached_property

from markupsafe import Markup

from askonce.protocol.approval import is_rejection, permits_execution
from askonce.protocol.interactions import Boolean, MultiChoice, Rating, SingleChoice
from askonce.protocol.responses import Event, Vote
from askonce.server.core.callers import Person
from askonce.server.features.actions.rules.approvals import may_oversee
from askonce.server.features.actions.rules.reviewers import VOTED, approvals_needed, obstacle
from askonce.server.features.inbox import answer_form, answers
from askonce.server.features.inbox.operations import Reading
from askonce.server.features.inbox.rendering import changes, prose, verbatim


class ActionView:
    answer_form = answer_form
    answers = answers
    prose = prose
    verbatim = verbatim

    def __init__(self, reading: Reading, person: Person) -> None:
        self.reading = reading
        self.painter = verbatim.Painter()
        action, policy = reading.action, reading.source.policy
        self.approvals_needed = approvals_needed(action, policy)
        self.votes: tuple[Vote, ...] = action.voting.votes if action.voting else ()
        self.buttons = answers.button_styles(action.content)
        self.obstacle = obstacle(person, action, policy)
        self.may_reject = obstacle(person, action, policy, approving=False) is None
        self.may_settle = may_oversee(person, action, policy)
        self.is_alert = (action.dedupe_key or "").startswith("alertmanager:")
        self.has_voted = VOTED.stops(person, action)

    @property
    def stage(self) -> str:
        """What the reader can do, or learn, in the answer panel."""
        action = self.reading.action
        if action.status != "open":
            return action.phase
        if self.has_voted:
            return "voted"
        can_say_no = self.may_reject and answers.has_rejection(action.content)
        return "asking" if self.obstacle is None or can_say_no else "watching"

    def choices(self, question: Boolean | SingleChoice | MultiChoice) -> list[answers.Choice]:
        action = self.reading.action
        is_vote = bool(action.voting) or self.approvals_needed > 1
        return answers.choices(question, action.content.approval_policy, is_vote=is_vote)

    def options(
        self, question: Boolean | SingleChoice | MultiChoice | Rating
    ) -> list[tuple[str, str, str | None]]:
        """For `form.checks`."""
        if isinstance(question, Rating):
            return [(str(score), str(score), None) for score in range(question.min, question.max + 1)]
        return [(choice.value, choice.label, choice.meaning) for choice in self.choices(question)]

    @property
    def tone(self) -> str:
        """The colour of the decision."""
        content, closing = self.reading.action.content, self.reading.action.closing
        answer = closing.response if closing else None
        if is_rejection(content.interaction, content.approval_policy, answer):
            return "danger"
        return "ok" if permits_execution(content.interaction, content.approval_policy, answer) else ""

    @cached_property
    def differences(self) -> list[tuple[str, Markup]]:
        earlier = self.reading.earlier
        return changes.differences(earlier, self.reading.action.content) if earlier else []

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
        return [changes.label_of(field) for field in fields]
