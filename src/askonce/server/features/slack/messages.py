"""An Action as a Slack message. It has buttons only if it shows the whole question. Nothing here does I/O."""

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from askonce.protocol.approval import approval, rejection
from askonce.protocol.canonical import action_fingerprint
from askonce.protocol.content import Content
from askonce.protocol.context import AttachmentBlock
from askonce.protocol.interactions import Boolean, Response, SingleChoice
from askonce.protocol.requests import Decide
from askonce.protocol.sources import SourcePolicy
from askonce.protocol.text import defuse
from askonce.server.features.actions.rules.present import Present
from askonce.server.features.actions.rules.reviewers import unknown_requesters
from askonce.server.features.actions.rules.signing import needs_passkey
from askonce.server.features.actions.rules.state import ActionRecord
from askonce.server.features.actions.rules.views import review_url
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
    quote,
    rich_text,
)
from askonce.server.features.slack.rules.standing import standing

#: Slack refuses a message whose blocks pass about 13,000 characters. The rest is for buttons and standing.
MOST_QUESTION_BYTES = 8000
TOO_LONG = "It is too long to show whole here"
#: Begins the `action_id` of a button that asks for a reason first.
REJECTS = "reject"
REASON = "reason"

# Slack folds further buttons away, and may cut a longer label short.
_MOST_BUTTONS = 5
_LABEL_LENGTH = 30
_REASON_LENGTH = 3000


class Message(Struct, frozen=True):
    #: For notifications and screen readers.
    text: str
    blocks: list[Block]


class _Answer(Struct, frozen=True):
    #: It says what the answer does, as on the page.
    label: str
    response: Response | None = None
    rejects: bool = False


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
    edited = f" Edited: version {version}." if (version := action.unchanged_since_version) > 1 else ""
    asked = [heading(content.title), line(f"From {one_line(source.name)}.{priority}{edited}")]
    buttons, notes = [], list(standing(action, present))
    if not (why_not := why_not or _why_only_a_link(action, source.policy)):
        unknown = unknown_requesters(action, present.people()) if content.requested_by else []
        answers, legend = _fitted(_answers(content))
        whole = [*asked, *question.whole(action, unknown), *legend]
        if _size(whole) > MOST_QUESTION_BYTES:
            why_not = TOO_LONG
        else:
            asked, buttons = whole, [] if action.closing else _buttons(action, channel, answers)
    if why_not and not action.closing:
        notes.append(line(f"{why_not}, so answer it in askonce."))
    blocks = [rich_text(asked, action.id), {"type": "divider"}]
    blocks.append(rich_text([*notes, line(_to_page(action.id, public_url))]))
    if buttons:
        blocks.append({"type": "actions", "elements": buttons})
    return Message(escaped(inert(content.title, 200)), blocks)


def bare(action: ActionRecord, public_url: str) -> Message:
    """For readers who may not see the Action: no title, no Source, no person and no verdict."""
    text = "A question has been closed." if action.closing else "A question is waiting for its reviewers."
    return _only_a_link(text, action.id, public_url)


def disconnected(action_id: str, public_url: str) -> Message:
    return _only_a_link(
        "Slack has been disconnected, so this question is not shown here.", action_id, public_url
    )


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
    is_choice = isinstance(content.interaction, Boolean | SingleChoice | None)
    if not is_choice or len(_answers(content)) > _MOST_BUTTONS:
        return "Buttons cannot answer it"
    # Spares a large one the work of being drawn.
    return TOO_LONG if _size(content) > 2 * MOST_QUESTION_BYTES else None


def _answers(content: Content) -> list[_Answer]:
    asked = content.interaction
    if not isinstance(asked, Boolean | SingleChoice):
        return [_Answer("Mark as done")]
    values = [True, False] if isinstance(asked, Boolean) else [option.id for option in asked.options]
    found = []
    for choice, value in zip(choices(asked, content), values, strict=True):
        # First, since a narrow screen cuts a label's end off.
        label = f"({choice.meaning}) {choice.label}" if choice.meaning else choice.label
        found.append(_Answer(defuse(one_line(label)), Response(asked.type, value), choice.rejects))
    return [*found, _Answer("Reject", rejects=True)] if content.gate and not rejection(content) else found


def _fitted(answers: list[_Answer]) -> tuple[list[_Answer], list[Block]]:
    """If a button cannot hold its label, all are numbered, and the message spells them out."""
    if all(0 < len(one.label) <= _LABEL_LENGTH for one in answers):
        return answers, []
    labels = [f"{number}. {one.label}" for number, one in enumerate(answers, start=1)]
    cut = [replace(one, label=one_line(x, _LABEL_LENGTH)) for one, x in zip(answers, labels, strict=True)]
    return cut, [heading("Answers"), quote("\n".join(labels))]


def _buttons(action: ActionRecord, channel: str, answers: list[_Answer]) -> list[Block]:
    # The version at which it last changed, so that identical repeats leave the message as it is.
    version = action.unchanged_since_version
    fingerprint = action_fingerprint(action.id, version, action.content_fingerprint)
    buttons = []
    for number, answer in enumerate(answers):
        response, rejects = answer.response, answer.rejects
        decision = Decide(
            version, fingerprint, response=response, reject=rejects and not response, allow_repeats=True
        )
        button = {
            "type": "button",
            "action_id": f"{REJECTS if rejects else 'answer'}-{version}-{number}",
            "text": plain(answer.label),
            "value": Ballot(action.id, channel, decision).packed(),
        }
        if rejects:
            button["style"] = "danger"
        elif response and response == approval(action.content):
            button["style"] = "primary"
        if version > 1 and not rejects:  # An edit replaces the message in place, perhaps just before a click.
            button["confirm"] = {
                "title": plain("This has changed"),
                "text": plain(f"The question was edited. Have you read version {version} of it?"),
                "confirm": plain("Yes, answer"),
                "deny": plain("Go back"),
            }
        buttons.append(button)
    return buttons


def _only_a_link(text: str, action_id: str, public_url: str) -> Message:
    return Message(text, [rich_text([line(f"{text} ", _to_page(action_id, public_url))], action_id)])


def _to_page(action_id: str, public_url: str) -> Block:
    return link(review_url(public_url, action_id), "Open in askonce")


def _size(value: object) -> int:
    return len(msgspec.json.encode(value))
