"""An Action as terminal text. All that an asker wrote is defused, and kept behind a margin that is ours."""

import json
from collections.abc import Iterable, Iterator, Mapping, Sequence
from datetime import datetime

import click
import msgspec

from askonce.cli.common import inert, one_line
from askonce.client.clients import Client
from askonce.client.contents import content_of
from askonce.client.gate_steps import answer_of
from askonce.protocol.context import (
    AttachmentBlock,
    CommandBlock,
    ContextBlock,
    DiffBlock,
    JsonBlock,
    KeyValueBlock,
    LinksBlock,
    MetricsBlock,
    TextBlock,
)
from askonce.protocol.conversation import Message
from askonce.protocol.interactions import Form, Interaction, MultiChoice, SingleChoice
from askonce.protocol.responses import Action, Event, Outcome
from askonce.protocol.text import defuse, reveal
from askonce.protocol.tolerant import Unknown

_MARGIN = click.style("  | ", dim=True)
_DIFF_STYLES = {
    "+": click.style("{}", fg="green"),
    "-": click.style("{}", fg="red"),
    "@": click.style("{}", fg="cyan"),
}


def describe(action: Action, client: Client) -> str:
    """Everything that a decision is about, and what has been said of it."""
    lines = [_heading(action.title), *rows(_facts(action))]
    sections: list[tuple[str, Iterable[str]]] = [
        ("Description", defuse(action.description).splitlines()),
        ("Decision context", _pairs(msgspec.to_builtins(action.decision_context) or {})),
        *(
            (block.title or str(block.type).replace("_", " ").capitalize(), _block(block))
            for block in action.context
        ),
        ("Metadata (not part of the decision)", _pairs(action.metadata)),
        ("Controls", _controls(action)),
        (
            "Conversation (not part of the decision)",
            _conversation(client.messages(action) if action.message_count else []),
        ),
        # Last, so that a long diff cannot push them off the screen.
        ("Subject", reveal(_json(action.subject)).splitlines() if action.subject else []),
        ("Question", _question(action.interaction)),
    ]
    for heading, content in sections:
        if body := [inert(_MARGIN + line) for line in content]:
            lines += ["", _heading(heading), *body]
    if not is_whole(action):
        lines += ["", one_line(f"There is more, which this version cannot show: see {action.review_url}")]
    return "\n".join(lines)


def is_whole(action: Action) -> bool:
    """Whether nothing of the content was dropped in reading it, as a later version's fields are."""
    return content_of(action) is not None


def table(actions: Sequence[Action]) -> str:
    cells = [
        (a.id, state(a), one_line(a.priority), local_time(a.created_at), one_line(a.title)) for a in actions
    ]
    return "\n".join(rows([("ID", "STATE", "PRIORITY", "ASKED", "TITLE"), *cells]))


def history(events: Sequence[Event]) -> str:
    cells = [
        (local_time(e.created_at), one_line(e.type), one_line(e.actor.name or e.actor.type)) for e in events
    ]
    return "\n".join([_heading("History"), *rows(cells)])


def state(action: Action) -> str:
    """The furthest that it has come, in a word or two."""
    word = action.status if action.state in ("pending", "not_answered") else action.state.replace("_", " ")
    return one_line(word if action.environment == "live" else f"{word} ({action.environment})")


def _heading(text: str) -> str:
    return click.style(one_line(f"== {text}"), bold=True)


def _facts(action: Action) -> Iterator[tuple[str, str]]:
    progress, ended, answer = action.approval_progress, action.withdrawal, answer_of(action)
    expiry = action.on_expire
    fallback = expiry if isinstance(expiry, Unknown) else getattr(expiry, "response", None)
    facts = {
        "Action": action.id,
        "State": state(action),
        "Source": action.source_name,
        "Priority": action.priority,
        "Class": action.decision_class,
        "Gate": action.gate and f"{action.gate.key}, attempt {action.gate.attempt}",
        "Rule": action.ruling and action.ruling.rule,
        "Editable": action.status == "open" and ", ".join(action.editable),
        "Amended": action.amendment
        and f"by {action.amendment.by.name}, from {_json(action.amendment.original, indent=None)}",
        "Dedupe key": action.dedupe_key,
        "Sequence": action.sequence,
        "Asked": local_time(action.created_at)
        + (f", {n} times" if (n := action.occurrence_count) > 1 else ""),
        "Asked by": ", ".join(action.requested_by),
        "Expires": action.status == "open" and action.expires_at and local_time(action.expires_at),
        "At expiry": fallback and _json(msgspec.to_builtins(fallback), indent=None),
        "Reviewers": ", ".join(reviewer.email for reviewer in action.reviewers),
        "Approvals": progress and f"{progress.approval_count} of {progress.required_approvals}",
        "On it": action.on_it and action.on_it.name,
        "Snoozed until": action.snoozed_until and local_time(action.snoozed_until),
        "Answer": answer is not None and _json(answer, indent=None),
        "Closed by": action.closed_by and (action.closed_by.name or action.closed_by.type),
        "Reason": action.resolution_reason,
        "Good until": action.valid_until and not ended and local_time(action.valid_until),
        "Withdrawn": ended
        and " ".join(filter(None, [f"by {ended.by.name or ended.by.type}.", ended.reason])),
        "Superseded by": ended and ended.superseded_by,
        "Outcome": _outcome(action.outcome),
        "The worker says": _outcome(action.disputing_outcome),
        "Link": action.open_url,
        "Review at": action.review_url,
        "Fingerprint": action.fingerprint,
    }
    return ((name, one_line(str(value))) for name, value in facts.items() if value)


def _controls(action: Action) -> Iterator[str]:
    yield from rows(
        (one_line(one.key), one_line(one.label), one_line(one.url or "")) for one in action.controls
    )
    for press in action.control_requests:
        pressed = f"{local_time(press.requested_at)}, {press.requested_by_name} pressed {press.control_label}"
        yield one_line(f"{pressed}: {press.status}. {press.result_message or ''}")


def _conversation(messages: Sequence[Message]) -> Iterator[str]:
    """The words are indented, so that they cannot pass for another's message."""
    for message in messages:
        author = f"{message.author_name}{' (the Source)' * (message.author_type == 'source')}"
        yield one_line(f"{local_time(message.created_at)}, {message.kind} from {author}:")
        yield from (f"    {line}" for line in defuse(message.text).splitlines())


def _outcome(outcome: Outcome | None) -> str | None:
    return " ".join(filter(None, [outcome.status, outcome.reason_code, outcome.note])) if outcome else None


def _block(block: ContextBlock | AttachmentBlock) -> Iterable[str]:
    if isinstance(block, Unknown):
        return reveal(_json(block)).splitlines()
    match block:
        case DiffBlock():
            lines = defuse(block.content or "(empty)").splitlines()
            return [_DIFF_STYLES.get(line[:1], "{}").format(line) for line in lines]
        case CommandBlock():
            return reveal(block.content).splitlines()
        case TextBlock():
            return defuse(block.content or "(empty)").splitlines()
        case AttachmentBlock():
            return [f"{block.size:,} bytes, {one_line(block.digest)}", "Read it on the Action's page."]
        case JsonBlock():
            return defuse(_json(block.value)).splitlines()
        case KeyValueBlock():
            return _pairs(block.items)
        case MetricsBlock():
            return rows((one_line(m.label), one_line(f"{m.value} {m.unit or ''}")) for m in block.items)
        case LinksBlock():
            return rows((one_line(link.label), one_line(link.url)) for link in block.items)


def _question(question: Interaction | None) -> Iterator[str]:
    if question is None:
        return
    if isinstance(question, Unknown):
        yield from reveal(_json(question)).splitlines()
        return
    limits = {
        name: value
        for name, value in msgspec.to_builtins(question).items()
        if name not in ("type", "label", "options", "fields", "id")
    }
    hints = [question.type.replace("_", " "), *(f"{name} {value}" for name, value in limits.items())]
    yield one_line(f"{question.label} ({', '.join(hints)})")
    if isinstance(question, SingleChoice | MultiChoice):
        yield from rows((f"  {one_line(reveal(o.id))}", one_line(o.label)) for o in question.options)
    if isinstance(question, Form):
        for field in question.fields:
            first, *rest = _question(field)
            yield from [f"  {one_line(str(field.id))}: {first}", *(f"  {line}" for line in rest)]


def _pairs(values: Mapping[str, object]) -> list[str]:
    return rows(
        (one_line(name), one_line(value if isinstance(value, str) else _json(value, indent=None)))
        for name, value in values.items()
    )


def rows(cells: Iterable[Sequence[str]]) -> list[str]:
    lines = list(cells)
    widths = [min(40, max(map(len, column))) for column in zip(*lines, strict=True)]
    return ["  ".join(map(str.ljust, row, widths)).rstrip() for row in lines]


def _json(value: object, indent: int | None = 2) -> str:
    return json.dumps(value, indent=indent, ensure_ascii=False)


def local_time(moment: datetime) -> str:
    return f"{moment.astimezone():%Y-%m-%d %H:%M %Z}"
