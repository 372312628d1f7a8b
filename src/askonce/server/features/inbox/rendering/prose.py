"""Markdown with no HTML, no images, no link that hides where it goes, and no word left out.

Much of what askers send is not Markdown at all, so a sign stays wherever it could be part of a path, a
pattern or a command.
"""

import re
from collections import Counter
from collections.abc import Sequence
from html import unescape
from typing import Any
from urllib.parse import urlsplit

from markdown_it import MarkdownIt
from markdown_it.rules_core import StateCore
from markdown_it.token import Token
from markupsafe import Markup, escape

from askonce.protocol.text import defuse
from askonce.server.features.inbox.rendering.verbatim import Painter, diff

_WORD = re.compile(r"[^\W_]+")
_WEB = re.compile(r"https?://[^\s/\\]", re.IGNORECASE)
# Parsing costs up to a few dozen microseconds a step, and awkward input takes many steps a character.
_STEPS_A_CHARACTER = 4
_MAX_STEPS = 40_000
# What fits across a phone: each column of a table, and each level of nesting, takes one of these.
_MAX_ACROSS = 12
# Spelling a name out takes time by the square of its length, and no longer one can be looked up.
_MAX_HOST = 253
_MAX_LABEL = 63
_BULLETS = {"-": "dash", "+": "plus", "*": "star"}
_EMPHASIS = ("em", "strong", "s")
# What stands before, within and after an emphasis that is a phrase of a sentence.
_BEFORE = re.compile(r"(^|\s)[(\"'\u201c]?$")
_WITHIN = re.compile(r"[^/\\.*][^/\\*]?")
_AFTER = re.compile(r"[).,:;!?\"'\u201d]{0,3}(\s|$)")
_STAND_INS = {"br": " ", **dict.fromkeys(_EMPHASIS, "")}
_NOT_MARKDOWN = {"blockquote_open": re.compile(r"\s*>+[^\s>]"), "hr": re.compile(r"\s*\* ")}


def markdown(text: str, painter: Painter) -> Markup:
    """Text that Markdown would shorten, push off the screen or take long over is shown as it was sent."""
    state = StateCore(text, _parser, {"painter": painter})
    state.tokens = state.env["allowance"] = _Allowance(min(500 + _STEPS_A_CHARACTER * len(text), _MAX_STEPS))
    try:
        _parser.core.process(state)
    except (_TooCostlyError, RecursionError):
        return _plain(text)
    if _words(text) - _words(" ".join(map(_shown, state.tokens))) or _is_too_wide(state.tokens):
        return _plain(text)
    if _is_mistaken(state.tokens, state.src.split("\n")):
        return _plain(text)
    _fit_to_page(state.tokens)
    return Markup(_parser.renderer.render(state.tokens, _parser.options, state.env))


def host_of(url: str) -> str:
    """Where a link leads, as a browser reads it, with look-alike letters spelled out."""
    if not _WEB.match(url):
        return url
    try:
        host = urlsplit(url.replace("\\", "/")).hostname or url
        is_a_name = len(host) <= _MAX_HOST and max(map(len, host.split("."))) <= _MAX_LABEL
        return host.encode("idna").decode() if is_a_name else url
    except ValueError:
        return url


def is_web_url(value: object) -> bool:
    return isinstance(value, str) and bool(_WEB.match(value)) and value.isprintable() and " " not in value


class _TooCostlyError(Exception):
    pass


class _Allowance(list[Token]):
    """The parser's output, which charges for each token: a short table can ask for 65,000 empty cells."""

    def __init__(self, steps: int) -> None:
        self._steps = steps

    def append(self, token: Token) -> None:
        self.spend()
        super().append(token)

    def spend(self) -> None:
        self._steps -= 1
        if self._steps < 0:
            raise _TooCostlyError


def _charge(state: Any, *_: Any) -> bool:
    """A rule that matches nothing, and so is tried at every step."""
    state.env["allowance"].spend()
    return False


def _is_mistaken(tokens: Sequence[Token], lines: list[str]) -> bool:
    """`>=5` is no quotation, and `* * * * *` is no rule."""
    return any(
        token.map and token.type in _NOT_MARKDOWN and _NOT_MARKDOWN[token.type].match(lines[token.map[0]])
        for token in tokens
    )


def _keep_signs(parts: list[Token]) -> None:
    """Emphasis takes away no `*` of `/var/*/logs/*` or `2*3*4`, and no `_` of `__init__`.

    A single sign is kept even round a word, since `rm *tmp*` looks just like one.
    """
    parts[:] = [part for part in parts if part.type != "text" or part.content]
    # Read first, since an inner pair may become text.
    texts = [
        " ",
        *(part.content if part.type == "text" else _STAND_INS.get(part.tag, "x") for part in parts),
        " ",
    ]
    opened = []
    for index, part in enumerate(parts, 1):
        if part.tag in _EMPHASIS and part.nesting > 0:
            opened.append(index)
        elif part.tag in _EMPHASIS:
            start = opened.pop()
            is_phrase = (
                part.markup != "__"
                and _BEFORE.search(texts[start - 1][-2:])
                and _WITHIN.fullmatch((texts[start + 1][:1] or "x") + texts[index - 1][-1:])
                and _AFTER.match(texts[index + 1])
            )
            if not is_phrase:
                for one in (parts[start - 1], part):
                    one.type, one.content = "text", one.markup


def _is_too_wide(tokens: Sequence[Token]) -> bool:
    columns = 0
    for token in tokens:
        columns = columns + (token.type == "th_open") if token.tag == "th" or token.type == "inline" else 0
        if token.level + columns > _MAX_ACROSS:
            return True
    return False


def _plain(text: str) -> Markup:
    return Markup('<p class="as-sent">{}</p>').format(defuse(text))


def _words(text: str) -> Counter[str]:
    return Counter(_WORD.findall(re.sub(r"&#?\w{1,32};", lambda entity: unescape(entity[0]), text)))


def _shown(token: Token) -> str:
    if token.children:
        return " ".join(map(_shown, token.children))
    if token.type == "link_open":
        return str(token.attrs["href"])
    return f"{token.info} {token.content}" if token.type in ("fence", "list_item_open") else token.content


def _fit_to_page(tokens: Sequence[Token]) -> None:
    for token in tokens:
        if token.type in ("heading_open", "heading_close"):
            token.tag = "h3"  # The asker's headings rank below the page's own.
        elif style := token.attrs.pop("style", None):
            token.attrs["class"] = str(style).replace("text-align:", "align-")
        elif token.type == "list_item_open" and token.info:
            token.attrs["value"] = token.info  # A number may be a fact, not a count.
        elif token.type == "bullet_list_open":
            token.attrs["class"] = _BULLETS[token.markup]  # `+` and `-` may be a change.
        _keep_signs(token.children or [])
        for child in token.children or ():
            child.content = defuse(child.content)


def _link_open(_: Any, tokens: Sequence[Token], index: int, options: Any, env: dict[str, Any]) -> str:
    env["link"] = link = tokens[index]
    return f'<a href="{escape(link.attrs["href"])}" target="_blank" rel="noreferrer">'


def _link_close(_: Any, tokens: Sequence[Token], index: int, options: Any, env: dict[str, Any]) -> str:
    host = host_of(str(env["link"].attrs["href"]))
    return f'</a> <span class="host">{escape(defuse(host))}</span>'


def _italics(_: Any, tokens: Sequence[Token], index: int, options: Any, env: dict[str, Any]) -> str:
    sign = f'<span class="muted">{tokens[index].markup}</span>'
    return f"{sign}<em>" if tokens[index].nesting > 0 else f"</em>{sign}"


def _code(_: Any, tokens: Sequence[Token], index: int, options: Any, env: dict[str, Any]) -> str:
    text, language = tokens[index].content.removesuffix("\n"), tokens[index].info.strip()
    html = diff(text)[0] if language == "diff" else env["painter"].code(text, language)
    caption = f'<span class="language">{escape(defuse(language))}</span>' if language else ""
    return f'<pre class="code">{caption}<code>{html}</code></pre>'


class _Parser(MarkdownIt):
    def validateLink(self, url: str) -> bool:
        return bool(_WEB.match(url)) or url.lower().startswith("mailto:")

    def normalizeLink(self, url: str) -> str:
        return url

    def normalizeLinkText(self, link: str) -> str:
        return link


# A link reference definition is drawn as nothing, so it could carry text that no reviewer sees.
_parser = _Parser("js-default", {"breaks": True, "maxNesting": 20}).disable(["image", "reference"])
_parser.disable(["escape", "entity"])
_parser.block.ruler.before("table", "charge", _charge, {"alt": ["paragraph", "blockquote", "list"]})
_parser.inline.ruler.before("text", "charge", _charge)
_parser.add_render_rule("em_open", _italics)
_parser.add_render_rule("em_close", _italics)
_parser.add_render_rule("link_open", _link_open)
_parser.add_render_rule("link_close", _link_close)
_parser.add_render_rule("fence", _code)
_parser.add_render_rule("code_block", _code)
