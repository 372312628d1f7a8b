"""Text that must be read exactly: subjects, commands, code, diffs, logs and JSON."""

import re
import time
from functools import cache
from itertools import groupby
from typing import Any

import msgspec
from markupsafe import Markup, escape
from pygments.lexer import Lexer
from pygments.lexers import get_lexer_by_name
from pygments.token import Token

from askonce.protocol.text import defuse, reveal

_SPELLED = re.compile(r"&lt;U\+[0-9A-F]{4,6}&gt;")
# Unless they are set apart, words of these scripts turn round the numbers and signs near them.
_SCRIPTS = "[\u0590-\u08ff\ufb1d-\ufdff\ufe70-\ufefc\U00010800-\U00010fff\U0001e800-\U0001efff]"
_RIGHT_TO_LEFT = re.compile(rf"{_SCRIPTS}+(?: (?!\d){_SCRIPTS}+)*")
_LOOKS_LIKE_JSON = re.compile(r'true|false|null|[-+.\deE]*|["\[{\s].*|.*\s', re.DOTALL)
_HUNK = re.compile(r"@@ -\d+(?:,(\d{1,9}))? \+\d+(?:,(\d{1,9}))? @@")
_FILE_HEADERS = ("diff ", "index ", "--- ", "+++ ")
_MAX_INDENTED_JSON = 1_000_000

# A lexer is a set of regular expressions, and a slow match stalls the whole process. So only these common
# languages are coloured, only in short texts of short lines, and only for so long.
_LANGUAGES = {
    name: names[0]
    for line in (
        "bash sh shell zsh", "css", "docker dockerfile", "go golang", "html xml", "ini", "java",
        "javascript js jsx", "json", "python py python3", "rust rs", "sql postgresql mysql sqlite",
        "terraform tf hcl", "toml", "typescript ts tsx", "yaml yml",
    )
    for names in [line.split()]
    for name in names
}  # fmt: skip
_MAX_COLOURED = 20_000
_MAX_COLOURED_LINE = 300
_COLOURING_SECONDS = 0.15
_CLASSES = (
    (Token.Comment, "comment"),
    (Token.Literal.String, "string"),
    (Token.Literal.Number, "literal"),
    (Token.Keyword.Constant, "literal"),
    (Token.Keyword, "keyword"),
    (Token.Name.Tag, "name"),
    (Token.Name.Function, "name"),
    (Token.Name.Class, "name"),
    (Token.Name.Attribute, "name"),
    (Token.Name.Variable, "name"),
)


def exact(text: str) -> Markup:
    """With every invisible character spelled out, and marked."""
    return _marked(reveal(text))


def source_text(text: str) -> Markup:
    """The same, except that tabs indent."""
    return _marked("\t".join(map(reveal, text.split("\t"))))


def log(text: str) -> Markup:
    return _marked(defuse(text.replace("\r\n", "\n")))


class Painter:
    """Colours the code of one page, within one allowance of time. The rest is shown without colour."""

    def __init__(self) -> None:
        self._seconds_left = _COLOURING_SECONDS

    def code(self, text: str, language: str | None) -> Markup:
        text = text.replace("\r\n", "\n")
        return Markup().join(_span(kind, source_text(part)) for kind, part in self._parts(text, language))

    def command(self, text: str, language: str | None) -> Markup:
        return Markup().join(_span(kind, exact(part)) for kind, part in self._parts(text, language or "bash"))

    def value(self, value: Any) -> Markup:
        """A JSON value. A string goes without quotes wherever that cannot be mistaken for anything else."""
        if isinstance(value, str):
            return (
                _span("string", exact(json_text(value)))
                if _LOOKS_LIKE_JSON.fullmatch(value)
                else exact(value)
            )
        if isinstance(value, dict | list):
            return self.json(value)
        return Markup(f'<span class="literal">{json_text(value)}</span>')

    def json(self, value: Any) -> Markup:
        return self.code(json_text(value), "json")

    def _parts(self, text: str, language: str | None) -> list[tuple[str, str]]:
        name = _LANGUAGES.get((language or "").strip().lower())
        if not name or self._seconds_left <= 0 or len(text) > _MAX_COLOURED:
            return [("", text)]
        if max(map(len, text.split("\n"))) > _MAX_COLOURED_LINE:
            return [("", text)]
        lexer, parts = _lexer(name), []
        give_up_at = time.thread_time() + self._seconds_left
        for _, token, part in lexer.get_tokens_unprocessed(text):
            parts.append((_class_of(token), part))
            self._seconds_left = give_up_at - time.thread_time()
            if self._seconds_left <= 0:
                break
        if "".join(part for _, part in parts) != text:
            return [("", text)]
        return [
            (kind, "".join(part for _, part in run)) for kind, run in groupby(parts, lambda part: part[0])
        ]


def json_text(value: Any) -> str:
    """Indented, unless deep nesting would blow it up."""
    compact = msgspec.json.encode(value)
    indented = msgspec.json.format(compact, indent=2)
    return (indented if len(indented) <= _MAX_INDENTED_JSON else compact).decode()


def diff(text: str) -> tuple[Markup, int, int]:
    """A unified diff with each line coloured, and how many lines it adds and removes."""
    lines = str(source_text(text.replace("\r\n", "\n").removesuffix("\n"))).split("\n")
    kinds = _diff_kinds(lines)
    runs = groupby(zip(kinds, lines, strict=True), lambda pair: pair[0])
    html = "".join(
        '<span class="lines {}">{}\n</span>'.format(kind, "\n".join(line for _, line in run))
        for kind, run in runs
    )
    return Markup(html), kinds.count("added"), kinds.count("removed")


def _diff_kinds(lines: list[str]) -> list[str]:
    """Within a hunk, `--- x` removes the line `-- x`. Only between hunks does it name a file."""
    kinds, old_left, new_left = [], 0, 0
    for line in lines:
        if line.startswith("@@"):
            kind, sizes = "hunk", _HUNK.match(line)
            old_left, new_left = (int(size or 1) for size in sizes.groups()) if sizes else (0, 0)
        elif old_left <= 0 and new_left <= 0 and line.startswith(_FILE_HEADERS):
            kind = "file"
        else:
            kind = {"+": "added", "-": "removed"}.get(line[:1], "same")
            if not line.startswith("\\"):  # The remark that a file has no last line break.
                old_left -= kind != "added"
                new_left -= kind != "removed"
        kinds.append(kind)
    return kinds


def _marked(text: str) -> Markup:
    html = str(escape(text))
    if "<U+" in text:
        html = _SPELLED.sub(r'<mark class="invisible">\g<0></mark>', html)
    return Markup(html if text.isascii() else _RIGHT_TO_LEFT.sub(r"<bdi>\g<0></bdi>", html))


def _span(kind: str, html: Markup) -> Markup:
    return Markup(f'<span class="{kind}">{html}</span>') if kind else html


@cache
def _class_of(token: Any) -> str:
    return next((name for family, name in _CLASSES if token in family), "")


@cache
def _lexer(name: str) -> Lexer:
    return get_lexer_by_name(name)
