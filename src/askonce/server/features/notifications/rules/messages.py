"""The words of a notification.

Of the asker's text only the title is sent: the rest may be confidential, and a decision is made on the page.
"""

import re
from collections import Counter
from collections.abc import Sequence
from typing import Self, get_args

from msgspec import Struct

from askonce.protocol.fields import OutcomeStatus, Priority
from askonce.protocol.notifications import NoticeKind
from askonce.protocol.text import defuse
from askonce.server.features.actions.rules.state import ActionRecord
from askonce.server.features.actions.rules.views import review_url
from askonce.server.features.actions.rules.wording import span_in_words

# These keep a message under 1,000 characters, the limit of Teams and Pushover.
_TITLE_LENGTH = 200
_NAME_LENGTH = 70
_DIGEST_LINE_LENGTH = 80
_DIGEST_SOURCE_LENGTH = 20
_DIGEST_LINES = 8
_ACCOUNT_LINES = 3
_PRIORITIES = get_args(Priority)
_PREFIX: dict[NoticeKind, str] = {
    "new": "",
    "changed": "Changed: ",
    "reminder": "Reminder: ",
    "escalated": "Escalated: ",
    "reassigned": "Reassigned to you: ",
    "handed_over": "As a stand-in: ",
    "outcome_unknown": "Outcome unknown: ",
    "outcome_disputed": "Outcome disputed: ",
    "commented": "New comment: ",
    "replied": "The Source replied: ",
    "control_failed": "A control failed: ",
}
_COUNTED: dict[NoticeKind, str] = {
    "outcome_disputed": "with a disputed outcome",
    "outcome_unknown": "with an unknown outcome",
    "escalated": "escalated",
    "reassigned": "reassigned to you",
    "handed_over": "for you as a stand-in",
    "new": "new",
    "changed": "changed",
    "reminder": "still waiting",
    "control_failed": "with a failed control",
    "replied": "with a reply",
    "commented": "with a new comment",
}
# The start of a tag (`<!channel>`, `<at>`), of a mention (`@here`), of a link's hidden target (`](`), or of
# an encoded word (`=?utf-8?`), which a mail program would decode into any characters at all.
_LIVE_MARKUP = re.compile(r"<(?=[^\s\d=])|(?<![A-Za-z0-9])@(?=\S)|@(?=everyone|here)|\](?=\s*[(:\[])|=(?=\?)")
_MARKDOWN_PUNCTUATION = re.compile(r"[\\`*_~\[\]<>|#&]")
_FORMATTING = re.compile(r"[`*_~]|\$\$|&#?\w+;|^[->#+]")


class Notice(Struct, frozen=True):
    """What one message says of one Action. It is small, since a digest gathers many."""

    kind: NoticeKind
    action_id: str
    title: str
    source_name: str
    priority: Priority
    expires_at_ms: int | None
    #: What the worker reported, if that contradicts a person's record.
    disputed_with: OutcomeStatus | None = None

    @classmethod
    def of(cls, kind: NoticeKind, action: ActionRecord, source_name: str) -> Self:
        content, report = action.content, action.disputing_outcome
        return cls(
            kind,
            action.id,
            content.title,
            source_name,
            content.priority,
            action.expires_at_ms,
            report.status if report else None,
        )


class Message(Struct, frozen=True):
    title: str
    lines: list[str]
    link: str
    is_alarming: bool = False
    #: In a digest, the line that names each Action.
    line_of: dict[str, str] = {}

    def text(self) -> str:
        return "\n".join([*self.lines, self.link])

    def markdown(self) -> str:
        """Services that read Markdown would not escape the title in a field of its own."""
        title, *lines = (_MARKDOWN_PUNCTUATION.sub(r"\\\g<0>", line) for line in (self.title, *self.lines))
        return "\n\n".join([f"**{title}**", *lines, f"[Open in askonce]({self.link})"])

    def unformatted(self) -> str:
        """For markup that has no escapes: a line that it would alter is set as code."""
        lines = [
            "`{}`".format(line.replace("`", "'")) if _FORMATTING.search(line) else line
            for line in (self.title, *self.lines)
        ]
        return "\n".join([*lines, self.link])

    def said_of(self, action_id: str | None) -> str:
        """Of a digest, only this Action's part: another's title must not outlive that Action in the log."""
        if not self.line_of:
            return f"{self.title}\n{self.text()}"
        return "\n".join(filter(None, [self.title, self.lines[0], self.line_of.get(action_id or "")]))


def compose(notices: Sequence[Notice], public_url: str, now_ms: int) -> Message:
    return _single(notices[0], public_url, now_ms) if len(notices) == 1 else _digest(notices, public_url)


def trial(destination_name: str, public_url: str) -> Message:
    line = f"The destination “{inert(destination_name, _TITLE_LENGTH)}” works. Questions will arrive here."
    return Message("A test from askonce", [line], public_url)


def about_account(email: str, texts: Sequence[str], public_url: str) -> Message:
    lines = [inert(text, _TITLE_LENGTH) for text in texts[:_ACCOUNT_LINES]]
    if rest := len(texts[_ACCOUNT_LINES:]):
        lines.append(f"…and {rest:,} more.")
    title = f"Your askonce account, {inert(email, _NAME_LENGTH)}"
    lines.append("If you did not expect this, tell an admin at once.")
    return Message(title, lines, f"{public_url}/account")


def inert(text: str, length: int) -> str:
    """One line that reads as written and does nothing: a zero-width space breaks each piece of markup."""
    line = defuse(" ".join(text.split()))
    line = line if len(line) <= length else f"{line[: length - 1]}…"
    return _LIVE_MARKUP.sub("\\g<0>\u200b", line)


def _single(notice: Notice, public_url: str, now_ms: int) -> Message:
    lines = [f"From {inert(notice.source_name, _NAME_LENGTH)}."]
    if notice.kind == "outcome_unknown":
        lines.append(
            "It was approved, and nobody knows whether the work ran. Check what happened, and record it."
        )
    elif notice.kind == "outcome_disputed":
        reported, recorded = (
            ("succeeded", "failed") if notice.disputed_with == "success" else ("failed", "succeeded")
        )
        lines.append(
            f"A person recorded that the work {recorded}, but its worker now reports that it {reported}."
        )
    elif notice.kind not in ("commented", "control_failed"):  # These may come after it has closed.
        if notice.priority != "normal":
            lines[0] += f" Priority: {notice.priority}."
        if notice.expires_at_ms:
            lines[0] += f" Expires in {span_in_words((notice.expires_at_ms - now_ms) / 1000)}."
    title = _PREFIX[notice.kind] + inert(notice.title, _TITLE_LENGTH)
    return Message(title, lines, review_url(public_url, notice.action_id), _is_alarming(notice))


def _digest(notices: Sequence[Notice], public_url: str) -> Message:
    counts = Counter(notice.kind for notice in notices)
    lines = [", ".join(f"{counts[kind]:,} {what}" for kind, what in _COUNTED.items() if counts[kind]) + "."]
    ranked = sorted(notices, key=_rank)
    # Each Source has a line before any has a second, or a flood would hide the one question from elsewhere.
    firsts = {one.source_name: one.action_id for one in reversed(ranked)}
    named = sorted(ranked, key=lambda one: firsts[one.source_name] != one.action_id)[:_DIGEST_LINES]
    line_of = {one.action_id: _digest_line(one) for one in sorted(named, key=_rank)}
    lines += line_of.values()
    if rest := len(ranked[_DIGEST_LINES:]):
        lines.append(f"…and {rest:,} more.")
    title = f"News of {len(notices):,} Actions"  # Not all that are waiting: others were in earlier messages.
    return Message(title, lines, public_url, _is_alarming(ranked[0]), line_of)


def _digest_line(notice: Notice) -> str:
    source = f", from {inert(notice.source_name, _DIGEST_SOURCE_LENGTH)}"
    return f"• {_PREFIX[notice.kind]}{inert(notice.title, _DIGEST_LINE_LENGTH - len(source))}{source}"


def _rank(notice: Notice) -> tuple[bool, int]:
    """The most pressing first."""
    return not _is_alarming(notice), -_PRIORITIES.index(notice.priority)


def _is_alarming(notice: Notice) -> bool:
    return notice.kind in ("outcome_unknown", "outcome_disputed") or notice.priority == "urgent"
