"""Where an Action stands, as rich text: its votes, its verdict, and what came of it."""

from collections.abc import Iterator

from askonce.protocol.fields import State
from askonce.protocol.responses import Actor
from askonce.server.features.actions.rules.approvals import state_of, valid_until_ms
from askonce.server.features.actions.rules.present import Present
from askonce.server.features.actions.rules.state import ActionRecord, Closing
from askonce.server.features.actions.rules.voting import present_voting
from askonce.server.features.actions.rules.wording import answer_in_words
from askonce.server.features.slack.rules.blocks import Block, heading, line, moment, one_line, quote

# Room for these is set aside in each message. The page has the rest.
_REASON_LENGTH = 300
_VOTERS_LENGTH = 400
_AFTERWARDS: dict[State, str] = {
    "revoked": "The approval was revoked",
    "lapsed": "The approval has lapsed",
    "superseded": "A later question has taken its place",
    "running": "The work is running",
    "outcome_unknown": "Nobody knows whether the work ran. Check, and record it in askonce",
    "done": "The work succeeded",
    "failed": "The work failed",
}


def standing(action: ActionRecord, present: Present) -> Iterator[Block]:
    if voting := present_voting(action, present):
        approvers = [vote.reviewer_email or "" for vote in voting.votes if vote.outcome == "approve"]
        names = f": {one_line(', '.join(approvers), _VOTERS_LENGTH)}" if approvers else "."
        yield line(f"{len(approvers)} of {voting.required} approvals{names}")
    if closing := action.closing:
        yield heading(_verdict(action, closing))
        yield from _reason(closing.reason)
    if afterwards := _AFTERWARDS.get(state := state_of(action, present)):
        withdrawal = action.withdrawal
        by = _by(withdrawal.by) if withdrawal and state == "revoked" else ""
        yield heading(f"{afterwards}{by}.")
        yield from _reason(action.outcome.note if action.outcome else withdrawal.reason if withdrawal else "")
    elif until_ms := valid_until_ms(action):  # No commit marks that moment, so no update would tell of it.
        yield line(f"If it is not used, it lapses by {moment(until_ms)}.")
    if action.disputing_outcome:
        yield heading("Its worker and a person disagree on how it ended.")


def _verdict(action: ActionRecord, closing: Closing) -> str:
    by = _by(closing.by) + (f", for {closing.stand_in_for.name}" if closing.stand_in_for else "")
    if closing.verdict in ("approved", "rejected"):
        return f"{closing.verdict.capitalize()}{by}."
    if action.status != "resolved":
        return "Expired, unanswered." if action.status == "expired" else f"Cancelled{by}."
    answer = one_line(answer_in_words(action.content.interaction, closing.response), _REASON_LENGTH)
    if closing.verdict == "answered" and answer:
        return f"Answered{by}: {answer}"
    return f"Closed{by}{f' with the answer: {answer}' if answer else '.'}"


def _by(actor: Actor) -> str:
    return f" by {actor.name}" if actor.name else ""


def _reason(text: str | None) -> list[Block]:
    return [quote(one_line(text, _REASON_LENGTH))] if text else []
