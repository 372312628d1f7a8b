"""An Action without what can make it large. It is enough for a list, and for the rules about who decides."""

from msgspec.structs import replace

from askonce.protocol.interactions import Boolean, Interaction, Response, SingleChoice, Text
from askonce.server.features.actions.rules.conversation import Conversation
from askonce.server.features.actions.rules.state import ActionRecord

#: How much of a reason or an answer a list shows.
_GLIMPSE_LENGTH = 200


def outline_of(action: ActionRecord) -> ActionRecord:
    closing, voting, talk = action.closing, action.voting, action.conversation
    answer = closing.response if closing else None
    content = replace(
        action.content,
        description="",
        subject=None,
        context=[],
        decision_context=None,
        on_expire=None,
        interaction=_question(action.content.interaction, answer),
    )
    if closing:
        reason = closing.reason and closing.reason[: _GLIMPSE_LENGTH + 1]
        closing = replace(
            closing, receipt=None, signature=None, reason=reason, response=answer and _answer(answer)
        )
    if voting:
        votes = tuple(replace(vote, reason=None) for vote in voting.votes)
        voting = replace(voting, votes=votes, signatures=())
    return replace(
        action,
        content=content,
        closing=closing,
        voting=voting,
        amendment=action.amendment and replace(action.amendment, original={}),
        amended={},
        routing=action.routing and replace(action.routing, ruling=replace(action.routing.ruling, notes=())),
        outcome=action.outcome and replace(action.outcome, note=""),
        disputing_outcome=action.disputing_outcome and replace(action.disputing_outcome, note=""),
        withdrawal=action.withdrawal and replace(action.withdrawal, reason=None),
        metadata={},
        callback_urls=(),
        controls=(),
        conversation=Conversation(
            pending=tuple(replace(one, question="", requested_fields=[]) for one in talk.pending),
            on_it=talk.on_it,
        ),
    )


def _question(question: Interaction | None, answer: Response | None) -> Interaction | None:
    """Only these two kinds can be voted on. Of the rest, it matters only that there is a question."""
    if isinstance(question, SingleChoice):
        chosen = answer and answer.value
        options = [one if one.id == chosen else replace(one, label="…") for one in question.options]
        return replace(question, options=options)
    return question if question is None or isinstance(question, Boolean) else Text(question.label)


def _answer(answer: Response) -> Response:
    if answer.type == "text":
        return Response("text", answer.value[: _GLIMPSE_LENGTH + 1])
    return Response(answer.type) if answer.type in ("form", "multi_choice") else answer
