"""A page of an attachment as HTML, with the same care as the other text that must be read exactly."""

import re
from collections.abc import Iterable, Iterator
from itertools import islice

from markupsafe import Markup

from askonce.server.features.attachments.rules.paging import Page
from askonce.server.features.attachments.rules.searching import Span
from askonce.server.features.inbox.rendering.verbatim import source_text

_MOST_MARKED = 2000
_STRAY_BYTE = re.compile("([\udc80-\udcff])")
_DIFF_CLASSES = {"+": ' class="lines added"', "-": ' class="lines removed"', "@": ' class="lines hunk"'}


def exact(text: str) -> Markup:
    """A byte that is not UTF-8 is shown by its value."""
    parts = _STRAY_BYTE.split(text.replace("\r\n", "\n"))
    parts[::2] = map(source_text, parts[::2])
    parts[1::2] = map(_stray, parts[1::2])
    return Markup("".join(parts))


def lines(page: Page, marked: Iterable[Span], *, is_diff: bool) -> Markup:
    """The items of a numbered list. No match spans lines, so neither does its mark."""
    html = "".join(_marked(page.text, marked)).removesuffix("\n").split("\n")
    signs = [line[:1] if is_diff else "" for line in page.text.split("\n")]
    if page.is_continued:
        signs[0] = ""
    return Markup(
        "".join(
            f'<li id="L{number}"{_DIFF_CLASSES.get(sign, "")}>{line}\n</li>'
            for number, (line, sign) in enumerate(zip(html, signs, strict=False), page.first_line)
        )
    )


def _marked(text: str, spans: Iterable[Span]) -> Iterator[str]:
    done = 0
    for start, end in islice(spans, _MOST_MARKED):
        yield f'{exact(text[done:start])}<mark class="found">{exact(text[start:end])}</mark>'
        done = end
    yield exact(text[done:])


def _stray(character: str) -> str:
    return f'<mark class="invisible">&lt;0x{ord(character) - 0xDC00:02X}&gt;</mark>'
