"""Finding words, or the characters that cannot be seen, in time that grows only with the text."""

from collections import Counter
from collections.abc import Iterator
from typing import NamedTuple

from askonce.protocol.text import reveal
from askonce.server.features.attachments.rules.paging import Page

MAX_WORDS_LENGTH = 200
_AROUND = 80
_PLAIN = bytes([*b"\t\n", *range(0x20, 0x7F)])

Span = tuple[int, int]


class Sought(NamedTuple):
    """With no words, whatever a page has to spell out."""

    words: str = ""

    def count(self, text: str, following: str = "") -> int:
        if self.words:
            return self._reach(text, following).count(_folded(self.words))
        return sum(_hidden_in(text).values())

    def spans(self, text: str, following: str = "") -> Iterator[Span]:
        """Those that start in `text`. The last may run on into `following`."""
        if self.words:
            reach, words, end = self._reach(text, following), _folded(self.words), 0
            while (start := reach.find(words, end)) >= 0:
                yield start, (end := start + len(words))
        elif hidden := _hidden_in(text):
            for at, character in enumerate(text):
                if character in hidden and not text.startswith("\r\n", at):
                    yield at, at + 1

    def _reach(self, text: str, following: str) -> str:
        return _folded(text + following[: len(self.words) - 1])


class Hit(NamedTuple):
    """The first match on one line of one page, and the text around it."""

    page: int
    line: int
    before: str
    match: str
    after: str


def hits(sought: Sought, page: Page, following: str) -> Iterator[Hit]:
    text = page.text + following[: MAX_WORDS_LENGTH + _AROUND]
    line, counted_to, line_end = page.first_line, 0, 0
    for start, end in sought.spans(page.text, following):
        if start >= line_end:
            line, counted_to = line + text.count("\n", counted_to, start), start
            line_start, line_end = text.rfind("\n", 0, start) + 1, (text.find("\n", start) + 1 or len(text))
            before, after = text[line_start:start], text[end:line_end].removesuffix("\r\n").removesuffix("\n")
            before = f"…{before[-_AROUND:]}" if len(before) > _AROUND else before
            after = f"{after[:_AROUND]}…" if len(after) > _AROUND else after
            yield Hit(page.number, line, before, text[start:end], after)


def _folded(text: str) -> str:
    """In lower case, with every character in its place. One of these would grow, and one has two forms."""
    return text.replace("İ", "i").lower().replace("ς", "σ")  # noqa: RUF001


def _hidden_in(text: str) -> dict[str, int]:
    """How often each comes. Tabs and line breaks are not hidden."""
    unusual = text.replace("\r\n", "\n").encode(errors="surrogatepass").translate(None, _PLAIN)
    counts = Counter(unusual.decode(errors="surrogatepass"))
    return {one: count for one, count in counts.items() if reveal(one) != one}
