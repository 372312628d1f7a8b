"""An Action as a Slack message. It has buttons only if it shows the whole question. Nothing here does I/O."""

from hashlib import sha256

import msgspec
from msgspec import Struct

from askonce.protocol.approval import approval, rejection
from askonce.protocol.canonical import action_fingerprint
from askonce.protocol.content import Content
from askonce.protocol.context import AttachmentBlock
from askonce.protocol.interactions import Boolean, Response, SingleChoice
from askonce.protocol.requests import Decide
from askonce.protocol.sources import SourcePolicy
from askonce.server.features.actions.rules.present import Present
from askonce.server.features.actions.rules.reviewers import unknown_requesters
from askonce.server.features.actions.rules.signing import needs_passkey
from askonce.server.features.actions.rules.state import ActionRecord
from askonce.server.features.actions.rules.views import review_url
from askonce.server.features.actions.rules.voting import present_voting
from askonce.server.features.inbox.answers import choices
from askonce.server.features.notifications.rules.messages import inert
from askonce.server.features.slack.rules import question
from askonce.server.features.slack.rules.blocks import (
    Block,
    escaped,
    heading,
    line,
    link,
    one_line,
    plain,
    rich_text,
)
from askonce.server.features.slack.rules.standing import standing

#: Slack refuses a message whose blocks pass about 13,000 characters. The rest is for buttons and standing.
MOST_QUESTION_BYTES = 8000
TOO_LONG = "It is too long to show whole here"
#: Begins the `action_id` of a button that asks for a reason first.
REJECTS = "reject"
REASON = "reason"

_MOST_BUTTONS = 5
_LABEL_LENGTH = 75
_REASON_LENGTH = 3000
_CHANGED = {
    "title": plain("This has changed"),
    "text": plain("The question was edited after it was asked. Have you read what it says now?"),
    "confirm": plain("Yes, answer"),
    "deny": plain("Go back"),
}


class Message(Struct, frozen=True):
    #: For notifications and screen readers.
    text: str
    blocks: list[Block]

    @property
    def digest(self) -> str:
        return sha256(msgspec.json.encode(self)).hexdigest()


class Ballot(Struct, frozen=True, array_like=True):
    """What a button carries: an answer to the version that its message shows."""

    action_id: str
    channel: str
    decision: Decide

    def packed(self) -> str:
        return msgspec.json.encode(self).decode()


def compose(
    action: ActionRecord, channel: str, present: Present, public_url: str, why_not: str | None = None
) -> Message:
    """With `why_not`, it leaves the question to the page whether or not it would fit."""
    source, content = present.source(action.source_id), action.content
    if source.slack_channel != channel or source.policy.is_private or content.visibility == "restricted":
        return bare(action, public_url)
    priority = "" if content.priority == "normal" else f" Priority: {content.priority}."
    asked = [heading(content.title), line(f"From {one_line(source.name)}.{priority}")]
    buttons, notes = [], list(standing(action, present_voting(action, present)))
    if not (why_not := why_not or _why_only_a_link(action, source.policy)):
        unknown = unknown_requesters(action, present.people()) if content.requested_by else []
        whole = [*asked, *question.whole(action, unknown)]
        if _size(whole) > MOST_QUESTION_BYTES:
            why_not = TOO_LONG
        else:
            asked, buttons = whole, [] if action.closing else _buttons(action, channel)
    if why_not and not action.closing:
        notes.append(line(f"{why_not}, so answer it in askonce."))
    blocks = [rich_text(asked, block_id=action.id), {"type": "divider"}]
    blocks.append(rich_text([*notes, line(_to_page(action, public_url))]))
    if buttons:
        blocks.append({"type": "actions", "elements": buttons})
    return Message(escaped(inert(content.title, 200)), blocks)


def bare(action: ActionRecord, public_url: str) -> Message:
    """For readers who may not see the Action: no title, no Source, no person and no verdict."""
    text = "A question has been closed." if action.closing else "A question is waiting for its reviewers."
    return Message(text, [rich_text([line(f"{text} ", _to_page(action, public_url))], block_id=action.id)])


def is_about(posted: Block, action_id: str) -> bool:
    return any(block.get("block_id") == action_id for block in posted.get("blocks", ()))


def reason_form(ballot: Ballot) -> Block:
    box = {"type": "plain_text_input", "action_id": REASON, "multiline": True, "max_length": _REASON_LENGTH}
    field = {"type": "input", "block_id": REASON, "label": plain("Reason"), "optional": True, "element": box}
    return {
        "type": "modal",
        "title": plain("Reject"),
        "submit": plain("Reject"),
        "close": plain("Go back"),
        "private_metadata": ballot.packed(),
        "blocks": [field | {"hint": plain("The asker and this channel will see it.")}],
    }


def _why_only_a_link(action: ActionRecord, policy: SourcePolicy) -> str | None:
    content = action.content
    if needs_passkey(action, policy):
        return "It needs a passkey"
    if any(isinstance(block, AttachmentBlock) for block in content.context):
        return "It has attachments"
    if content.gate and content.gate.attempt > 1:
        return "This work has been asked for before, and the page shows how that ended"
    if not _suits_buttons(content):
        return "Buttons cannot answer it"
    # Spares a large one the work of being drawn.
    return TOO_LONG if _size(content) > 2 * MOST_QUESTION_BYTES else None


def _suits_buttons(content: Content) -> bool:
    if not isinstance(content.interaction, Boolean | SingleChoice | None):
        return False
    labels = [label for label, _, _ in _answers(content)]
    return len(labels) <= _MOST_BUTTONS and all(0 < len(label) <= _LABEL_LENGTH for label in labels)


def _answers(content: Content) -> list[tuple[str, Response | None, bool]]:
    """Each button's label, its answer, and whether it rejects. A label says what it does, as on the page."""
    asked = content.interaction
    if not isinstance(asked, Boolean | SingleChoice):
        return [("Mark as done", None, False)]
    values = [True, False] if isinstance(asked, Boolean) else [option.id for option in asked.options]
    found: list[tuple[str, Response | None, bool]] = []
    for choice, value in zip(choices(asked, content), values, strict=True):
        # First, since a narrow screen cuts a label's end off.
        label = f"({choice.meaning}) {choice.label}" if choice.meaning else choice.label
        found.append((plain(one_line(label))["text"], Response(asked.type, value), choice.rejects))
    return [*found, ("Reject", None, True)] if content.gate and not rejection(content) else found


def _buttons(action: ActionRecord, channel: str) -> list[Block]:
    # The version at which it last changed, so that identical repeats leave the message as it is.
    version = action.unchanged_since_version
    fingerprint = action_fingerprint(action.id, version, action.content_fingerprint)
    buttons = []
    for number, (label, answer, rejects) in enumerate(_answers(action.content)):
        decision = Decide(
            version, fingerprint, response=answer, reject=rejects and not answer, allow_repeats=True
        )
        button = {
            "type": "button",
            "action_id": f"{REJECTS if rejects else 'answer'}-{number}",
            "text": plain(label),
            "value": Ballot(action.id, channel, decision).packed(),
        }
        if rejects:
            button["style"] = "danger"
        elif answer and answer == approval(action.content):
            button["style"] = "primary"
        if version > 1 and not rejects:  # An edit replaces the message in place, perhaps just before a click.
            button["confirm"] = _CHANGED
        buttons.append(button)
    return buttons


def _to_page(action: ActionRecord, public_url: str) -> Block:
    return link(review_url(public_url, action.id), "Open in askonce")


def _size(value: object) -> int:
    return len(msgspec.json.encode(value))
