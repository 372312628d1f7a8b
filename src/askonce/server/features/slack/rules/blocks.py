"""The parts of Block Kit that messages are made of.

Text goes only into rich text and plain text, in which Slack reads no markup: nothing in it can mention,
link, or pass for formatting.
"""

from hashlib import sha256
from typing import Any

import msgspec

from askonce.protocol.fields import from_ms
from askonce.protocol.text import defuse

Block = dict[str, Any]


def words(text: str, *, bold: bool = False) -> Block:
    """Slack refuses an empty one."""
    return {"type": "text", "text": defuse(text) or " ", **({"style": {"bold": True}} if bold else {})}


def link(url: str, text: str) -> Block:
    return {"type": "link", "url": url, "text": text}


def line(*parts: Block | str) -> Block:
    return {"type": "rich_text_section", "elements": [words(x) if isinstance(x, str) else x for x in parts]}


def heading(text: str) -> Block:
    return line(words(one_line(text), bold=True))


def quote(text: str) -> Block:
    return {"type": "rich_text_quote", "elements": [words(text)]}


def code(text: str) -> Block:
    return {"type": "rich_text_preformatted", "elements": [words(text)]}


def rich_text(parts: list[Block], about: str = "") -> Block:
    """Lines are joined as Slack's own editor joins them: it promises no break between two sections."""
    joined: list[Block] = []
    for part in parts:
        if joined and part["type"] == joined[-1]["type"] == "rich_text_section":
            joined[-1] = line(*joined[-1]["elements"], "\n", *part["elements"])
        else:
            joined.append(part)
    # Slack asks for a new id whenever a block changes.
    return {"type": "rich_text", "block_id": f"{about}:{digest(joined)[:16]}", "elements": joined}


def is_about(posted: Block, about: str) -> bool:
    return any(block.get("block_id", "").startswith(f"{about}:") for block in posted.get("blocks", ()))


def digest(value: object) -> str:
    return sha256(msgspec.json.encode(value)).hexdigest()


def plain(text: str) -> Block:
    return {"type": "plain_text", "text": defuse(text), "emoji": False}


def one_line(text: str, length: int | None = None) -> str:
    text = " ".join(text.split())
    return text if length is None or len(text) <= length else f"{text[: length - 1]}…"


def moment(at_ms: int) -> str:
    return f"{from_ms(at_ms):%Y-%m-%d %H:%M} UTC"


def escaped(text: str) -> str:
    """For a message's own `text`, where these three are markup even with mrkdwn off."""
    return text.replace("&", "&amp;").replace("<", "&lt;").replace(">", "&gt;")
