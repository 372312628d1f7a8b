"""Reading and searching an attachment: nothing is lost between pages, and nothing can hide or run."""

import html
import re
from unittest.mock import patch

import pytest
from hypothesis import given
from hypothesis import strategies as st

from askonce.server.embedded import EmbeddedServer
from askonce.server.features.attachments.rules import paging
from tests.support.attachments import attach, plan
from tests.support.browser import overflowing, serious_findings
from tests.support.pages import text_of

PAGE = 64 * 1024


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    """`test_uploads.py` runs the same SQL on both engines."""
    with EmbeddedServer(tmp_path_factory.mktemp("data")) as server:
        yield server


@pytest.fixture
def shown(source):
    def address(content, **fields):
        action = source.ask(context=[block := attach(source, content, **fields)])
        return f"/actions/{action['id']}/attachments/{block['digest']}"

    return address


def lines_of(page):
    found = re.findall(r'<li id="L(\d+)"[^>]*>(.*?)\n</li>', page.text)
    return [(int(number), html.unescape(re.sub("<.*?>", "", line))) for number, line in found]


def hits_of(page):
    return [(int(one), int(line)) for one, line in re.findall(r'page=(\d+)#L(\d+)"', page.text)]


def next_of(page):
    found = re.search(r'rel="next" href="(.*?)"', page.text)
    return found and html.unescape(found[1])


@given(
    st.lists(
        st.sampled_from([b"a", b"\n", b"\r\n", "é".encode(), "😀".encode(), b"\xff", b"\x80"]), min_size=1
    )
)
def test_pages_add_up_to_the_file_and_break_no_character(parts):
    content = b"".join(parts)
    with patch.multiple(paging, CHUNK_BYTES=8, _MOST_CARRIED_BYTES=3):
        chunks = list(paging.chunks_of(content, 0, 0))
        pages = list(paging.pages_of(chunks, len(content)))
        alone = [
            list(paging.pages_of(chunks[max(n - 1, 0) : n + 1], len(content)))[-1] for n in range(len(chunks))
        ]
    assert alone == pages
    before = ""
    for page in pages:
        assert page.text
        assert not page.text.endswith("\r")
        assert (page.first_line, page.is_continued) == (before.count("\n") + 1, before[-1:] not in ("", "\n"))
        before += page.text
    assert before == content.decode(errors="surrogateescape")


def test_going_from_page_to_page_shows_every_line_once_under_its_number(visitor, shown):
    content, read = plan(2500), []
    address = first = shown(content.replace(b"\n", b"\r\n"))
    while address:
        read += lines_of(page := visitor.get(address))
        address = next_of(page)
    assert read == list(enumerate(content.decode().splitlines(), 1))
    assert lines_of(visitor.get(first, params={"page": "999"})) == lines_of(page)
    assert lines_of(visitor.get(first, params={"page": "-x"}))[0][0] == 1


def test_what_cannot_be_seen_is_spelled_out_and_can_be_found(visitor, shown):
    odd = "rm\u200b -rf\t\u202etxt.\x1b[8m a\rb <script>".encode() + b"\xff\xfe\x00\r\n"
    address = shown(b"plain \xc3\xa9\r\n" * 7000 + odd, title="<b>\u202e")
    found = visitor.get(address, params={"hidden": "on"})
    assert ("7 hidden characters" in text_of(found), hits_of(found)) == (True, [(2, 7001)])
    for asked in ({}, {"hidden": "on"}, {"search": "<SCRIPT>"}):
        page = visitor.get(address, params={"page": 2, **asked})
        spelled = "rm<U+200B> -rf\t<U+202E>txt.<U+001B>[8m a<U+000D>b <script><0xFF><0xFE><U+0000>"
        assert lines_of(page)[-1] == (7001, spelled)
        assert not re.search("<script>|<b>\u202e|[\u202e\x1b]", page.text + found.text, re.IGNORECASE)
    assert "No hidden characters" in text_of(visitor.get(shown(b"a\tb\r\n"), params={"hidden": "on"}))


def test_a_search_covers_the_whole_file_in_any_case(visitor, shown):
    content = plan(9000) + plan(150, "Destroyed") + "İSTANBUL ΟΔΟΣ a.*b\n".encode()
    address = shown(content)
    expected = [number for number, line in enumerate(content.split(b"\n"), 1) if b"Destroyed" in line]
    first = visitor.get(address, params={"search": "be dESTROY"})
    second = visitor.get(next_of(first))
    assert [line for _, line in hits_of(first) + hits_of(second)] == expected
    assert ("150 matches" in text_of(second), next_of(second)) == (True, None)
    number, line = hits_of(second)[-1]
    page = visitor.get(address, params={"search": "be dESTROY", "page": number})
    assert re.search(rf'<li id="L{line}">[^\n]*<mark class="found">be Destroy</mark>ed', page.text)
    for words, said in {"istanbul οδοσ": "1 match ", "a.*b": "1 match ", "w.b": "No matches"}.items():
        assert said in text_of(visitor.get(address, params={"search": words}))
    assert "at most 200" in text_of(visitor.get(address, params={"search": "x" * 201}))


@pytest.mark.parametrize("page", [1, 16])
def test_a_word_that_two_pages_of_one_long_line_share_is_found_once(visitor, shown, page):
    address = shown(b"x" * (page * PAGE - 4) + b"destroy" + b"x" * 100)
    found = visitor.get(address, params={"search": "destroy"})
    assert ("1 match " in text_of(found), hits_of(found)) == (True, [(page, 1)])
    assert "This line goes on" in text_of(visitor.get(address, params={"page": page}))
    assert "Line 1 began on the page before" in text_of(visitor.get(address, params={"page": page + 1}))


@pytest.mark.parametrize(
    ("title", "name"),
    [
        ("plan.txt", "plan.txt"),
        ("run.html", "run.html.txt"),
        ('../a"\r\nX: y', "a_X_y.txt"),
        ("計", "attachment.txt"),
    ],
)
def test_a_download_is_saved_as_text_and_never_rendered(visitor, shown, title, name):
    saved = visitor.get(shown(content := b"<script>alert(1)</script>", title=title) + "/download")
    assert (saved.content, saved.headers["content-disposition"]) == (
        content,
        f'attachment; filename="{name}"',
    )
    assert saved.headers["content-type"] == "application/octet-stream"
    assert saved.headers["x-content-type-options"] == "nosniff"


def test_a_reviewer_on_a_phone_searches_from_the_actions_page(browse, server, source, person):
    content = b"@@ -1 +1 @@\n-old\n+new\n" + plan(560) + b"- the database " + b"x" * 300 + b"\n"
    action = source.ask(context=[attach(source, content, title="plan.diff", language="diff")])
    page = browse(person, viewport={"width": 320, "height": 640})
    page.goto(f"{server.url}/actions/{action['id']}")
    assert overflowing(page) == []
    page.get_by_label("Search in it").fill("database")
    with page.expect_popup() as opened:
        page.keyboard.press("Enter")
    tab = opened.value
    tab.wait_for_load_state()
    assert (overflowing(tab), serious_findings(tab)) == ([], [])
    tab.get_by_role("link", name="Line 2,244").click()
    assert tab.locator("li.removed:target mark").inner_text() == "database"
    assert (overflowing(tab), serious_findings(tab)) == ([], [])
