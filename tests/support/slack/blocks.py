"""Block Kit: its limits, and what a reader would see."""

import json
import re
from itertools import pairwise

# Not documented. Slack's SDK trackers report refusals from about here.
MOST_CHARACTERS = 13_000


class Refused(Exception):
    """An answer with `ok: false`."""

    def __init__(self, error, status=200, **more):
        self.answer, self.status = {"ok": False, "error": error, **more}, status


def refuse(*arguments, **more):
    """For a stand-in's `faults`."""

    def fault(call):
        raise Refused(*arguments, **more)

    return fault


def parts(node):
    if isinstance(node, dict):
        yield node
        node = list(node.values())
    for child in node if isinstance(node, list) else ():
        yield from parts(child)


def require_valid(blocks, most=50):
    if len(json.dumps(blocks, ensure_ascii=False, separators=(",", ":"))) > MOST_CHARACTERS:
        raise Refused("msg_blocks_too_long")
    ids = [part["action_id"] for part in parts(blocks) if "action_id" in part]
    if len(blocks) > most or len(set(ids)) < len(ids) or not all(map(_is_valid, parts(blocks))):
        raise Refused("invalid_blocks")


def require_new_ids(old, new):
    """The documentation asks this of an update. Slack does not check it, and its clients may rely on it."""
    before = {block["block_id"]: block for block in old if "block_id" in block}
    if any(before.get(block.get("block_id"), block) != block for block in new):
        raise Refused("block_id_reused")


def require_valid_view(view):
    require_valid(view["blocks"], 100)
    is_named = all(0 < len(view[name]["text"]) <= 24 for name in ("title", "submit", "close"))
    if not is_named or len(view.get("private_metadata", "")) > 3000:
        raise Refused("invalid_arguments")


def _is_valid(part):
    match part:
        case {"type": "plain_text" | "mrkdwn", "text": text}:
            return 0 < len(text) <= 3000
        case {"type": "text", "text": text}:
            return bool(text)
        case {"type": "button"}:
            return len(part["text"]["text"]) <= 75 and len(part.get("value", "")) <= 2000
        case {"type": "actions", "elements": elements}:
            return 0 < len(elements) <= 25
        case {"type": "rich_text", "elements": [first, *rest]}:  # Two sections may be drawn as one line.
            pairs = pairwise([first, *rest])
            return not any(one["type"] == other["type"] == "rich_text_section" for one, other in pairs)
        case {"type": "plain_text_input"}:
            return part.get("max_length", 1) <= 3000
        case {"deny": _}:
            limits = {"title": 100, "text": 300, "confirm": 30, "deny": 30}
            return all(len(part[name]["text"]) <= most for name, most in limits.items())
    return len(part.get("block_id", "")) <= 255 and part.get("elements") != []


def read(message):
    """Its words, without its buttons."""
    runs = (
        part for part in parts(message.get("blocks", [])) if part.get("type", "").startswith("rich_text_")
    )
    return "\n".join("".join(one["text"] for one in run["elements"]) for run in runs) or message["text"]


def buttons(message):
    """By as much of each label as Slack is sure to show."""
    found = (part for part in parts(message["blocks"]) if part.get("type") == "button")
    return {part["text"]["text"][:30]: part for part in found}


def markup(message):
    """What Slack would act on: mentions and links, wherever it reads them."""
    found = list(parts(message.get("blocks", [])))
    texts = [message["text"], *(part["text"] for part in found if part.get("type") == "mrkdwn")]
    live = [one.get("url", one["type"]) for one in found if one.get("type") in ("link", "user", "broadcast")]
    return live + re.findall(r"<[^>]*>|@(?:here|channel|everyone)", " ".join(texts))
