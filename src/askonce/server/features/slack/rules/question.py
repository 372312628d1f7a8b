"""All that an Action asks, as rich text. The asker's words stand in quotes and code, under our headings."""

import json
from collections.abc import Iterator, Sequence

from askonce.protocol.content import Content
from askonce.protocol.context import (
    CommandBlock,
    ContextBlock,
    JsonBlock,
    KeyValueBlock,
    LinksBlock,
    MetricsBlock,
    TextBlock,
)
from askonce.protocol.text import reveal
from askonce.server.features.actions.rules.state import ActionRecord
from askonce.server.features.actions.rules.wording import answer_in_words
from askonce.server.features.slack.rules.blocks import (
    Block,
    code,
    digest,
    heading,
    line,
    moment,
    one_line,
    quote,
)


def whole(action: ActionRecord, unknown_requesters: Sequence[str]) -> list[Block]:
    return [*_asked(action), *_circumstances(action, unknown_requesters)]


def matter(action: ActionRecord) -> str:
    """Changes when another piece of work takes the question over, and not when it is only reworded."""
    return digest([action.subject, action.content.gate])


def _asked(action: ActionRecord) -> Iterator[Block]:
    content = action.content
    if action.subject is not None:
        yield from (heading("Subject"), code(_json(action.subject)))
    if amendment := action.amendment:
        yield heading(f"Changed by {amendment.by.name}. The rest still describes what was asked:")
        yield code(_json(amendment.original))
    if content.description.strip():
        yield from (heading("Description"), quote(content.description))
    if content.open_url:
        yield from (heading("The asker's link"), code(reveal(content.open_url)))
    if risk := _risk(content):
        yield from (heading("Risk and rollback"), quote(risk))
    for block in content.context:
        yield heading(f"Context: {block.title or block.type.replace('_', ' ')}")
        yield code(_context(block))
    if content.interaction and content.interaction.label != content.title:
        yield from (heading("Question"), quote(content.interaction.label))


def _circumstances(action: ActionRecord, unknown_requesters: Sequence[str]) -> Iterator[Block]:
    content, ruling = action.content, action.routing and action.routing.ruling
    facts = {
        "Requested by": ", ".join(content.requested_by),
        "Class": content.decision_class,
        "Gate": content.gate and content.gate.key,
        "Rule": ruling and ruling.rule,
        "An approval is good for": content.valid_for and f"{content.valid_for:,} seconds",
        "Deadline": action.expires_at_ms and moment(action.expires_at_ms),
    }
    if fallback := content.on_expire:
        answer = answer_in_words(content.interaction, fallback.response)
        facts["Unanswered, it resolves as"] = ": ".join(filter(None, [answer, fallback.reason]))
    if given := [f"{label}: {one_line(str(value))}" for label, value in facts.items() if value]:
        yield from (heading("Details"), quote("\n".join(given)))
    if unknown_requesters:
        names = one_line(", ".join(unknown_requesters))
        yield line(f"Nobody in askonce is known as {names}, so nothing stops them from approving this.")
    for note in ruling.notes if ruling else ():
        yield line(one_line(note))


def _risk(content: Content) -> str:
    if (risk := content.decision_context) is None:
        return ""
    facts = {
        "Level": risk.risk_level,
        "Reversibility": risk.reversibility.replace("_", " "),
        "Why": risk.reason,
        "Now": risk.current_state,
        "Change": risk.proposed_change,
        "Expected": risk.expected_effect,
        "Affects": ", ".join(risk.affected_scope),
        "Risk": risk.risk_summary,
        "Rollback plan": risk.rollback_plan,
    }
    return "\n".join(f"{label}: {text}" for label, text in facts.items() if text)


def _context(block: ContextBlock) -> str:
    match block:
        case CommandBlock():
            return reveal(block.content)
        case TextBlock():
            return block.content
        case KeyValueBlock():
            return _json(block.items)
        case JsonBlock():
            return _json(block.value)
        case MetricsBlock():
            return "\n".join(one_line(f"{one.label}: {one.value} {one.unit or ''}") for one in block.items)
        case LinksBlock():
            return "\n".join(f"{one_line(one.label)}: {reveal(one.url)}" for one in block.items)
    raise ValueError(f"A message cannot show a block of type {block.type}.")


def _json(value: object) -> str:
    return reveal(json.dumps(value, indent=2, ensure_ascii=False))
