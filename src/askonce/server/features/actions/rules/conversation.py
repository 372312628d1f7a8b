"""What an Action carries of the talk about it. The words themselves are in its events."""

from typing import Any, Self

from msgspec import Struct
from msgspec.structs import replace

from askonce.protocol.conversation import ContextRequest, ControlRequest
from askonce.protocol.fields import from_ms
from askonce.protocol.responses import Actor


class Conversation(Struct, frozen=True, kw_only=True, omit_defaults=True):
    #: The questions that the Source has yet to answer, oldest first.
    pending: tuple[ContextRequest, ...] = ()
    last_answered: ContextRequest | None = None
    question_count: int = 0
    message_count: int = 0
    on_it: Actor | None = None
    #: The latest, oldest first.
    presses: tuple[ControlRequest, ...] = ()
    #: The ids of the people who have taken part.
    people: tuple[str, ...] = ()
    #: Counted apart, so that neither side can use up the other's room.
    steps_by_people: int = 0
    notes_by_source: int = 0

    def answered(self, question: ContextRequest, now_ms: int, **how: Any) -> Self:
        return replace(
            self,
            pending=tuple(one for one in self.pending if one.id != question.id),
            last_answered=replace(question, responded_at=from_ms(now_ms), **how),
        )


SILENCE = Conversation()
