"""Whatever is sent stays text, and all of it is shown."""

import re
from collections import Counter
from html import unescape
from html.parser import HTMLParser

import pytest
from hypothesis import given
from hypothesis import strategies as st
from msgspec.structs import replace

from askonce.protocol.content import ApprovalPolicy, Content, Gate, ResolveOnExpiry
from askonce.protocol.context import DecisionContext, DiffBlock
from askonce.protocol.interactions import Boolean, Response
from askonce.server.features.inbox.rendering import changes, prose, verbatim
from askonce.server.http.pages.templating import duration

PIECES = [
    *"*_`[]()<>|#-!\\\"'\n :", "\n\n", "```", "    ", "|-|", "](", "1. ", "> ", "word", "other",
    "\u202e", "&#x202e;", "https://example.com/", "javascript:alert", "<script>", "onclick=",
]  # fmt: skip
TAGS = re.compile("p|br|hr|h3|a|span|em|strong|s|code|pre|mark|ul|ol|li|blockquote|t(able|head|body|r|h|d)")
LINES = st.lists(st.sampled_from("abcdefg"), max_size=12)


def markdown(text):
    return str(prose.markdown(text, verbatim.Painter()))


def text_in(html):
    return unescape(re.sub(r"<[^>]*>", "", str(html)))


class Checker(HTMLParser):
    def handle_starttag(self, tag, attributes):
        assert TAGS.fullmatch(tag)
        for name, value in attributes:
            assert name in ("class", "href", "target", "rel", "start", "value")
            assert name != "href" or value.startswith("https://")


@given(st.lists(st.sampled_from(PIECES), max_size=30).map("".join))
def test_markdown_makes_only_harmless_tags_and_drops_no_word(text):
    html = markdown(text)
    Checker().feed(html)
    assert "\u202e" not in text_in(html)
    for word in ("word", "other", "alert", "script"):
        assert html.count(word) >= text.count(word)


@pytest.mark.parametrize(
    "text",
    [
        "[a]: https://example.com/ (hidden)",
        "| a |\n|---|\n| b | hidden |",
        '[a](https://example.com "hidden")',
        "<!-- hidden -->",
        "![hidden](https://example.com/a.png)",
        "```python hidden\nx\n```",
        ">" * 50 + " hidden",
        "[" * 30 + "hidden](https://example.com)",
    ],
)
def test_markdown_has_no_place_to_hide_text(text):
    assert "hidden" in text_in(markdown(text))


def test_ordinary_markdown_is_formatted():
    html = markdown("# Plan\n5. **go** &amp; see\n9. `stop`\n\n| a |\n|--:|\n| 1 |\n\n```diff\n+x\n```")
    for part in ("<h3>Plan", "<strong>go", '<li value="9">', '<td class="align-right">', "lines added"):
        assert part in html


def test_markdown_changes_no_number():
    html = markdown("3. a\n100. b\n1. c\n0. d\n\n2*3*4, 2**10**2 and *5*")
    assert re.findall(r'<li value="(\d+)"', html) == ["3", "100", "1", "0"]
    assert "2*3*4, 2**10**2 and *5*" in text_in(html)
    assert "<em>5</em>" in html


@pytest.mark.parametrize(
    "text",
    [
        "rm -rf /var/*/logs/*",
        "pkg/__init__.py and __main__",
        "rm *tmp* _old_",
        "ls **/build/** **.py a**b**c",
        r"del C:\*.txt \\server\share \. \_",
        "make \\\nall",
        "echo &lt; &#42;",
        "cp a~~ b~~ x~~y~~z",
        "* * * * *",
        ">=5 is fine",
    ],
)
def test_markdown_keeps_the_signs_of_paths_patterns_and_commands(text):
    assert text_in(markdown(text)).strip() == text


def test_phrases_are_still_emphasised_and_bullets_keep_their_signs():
    html = markdown("(**Note:** see ~~this~~, **`that`**.)\n\n+ new\n- old")
    for part in (
        "(<strong>Note:</strong> see <s>this</s>, <strong><code>",
        '"plus">\n<li>new',
        '"dash">\n<li>old',
    ):
        assert part in html


def test_a_host_too_long_to_exist_is_not_spelled_out(monkeypatch):
    """That would take time by the square of its length."""
    monkeypatch.setattr("encodings.idna.nameprep", pytest.fail)
    url = "https://" + "".join(map(chr, range(0x4E00, 0x4E00 + 20_000)))
    assert prose.host_of(url) == url


@pytest.mark.parametrize(
    ("url", "host"),
    [
        ("https://bank.example@evil.example/", "evil.example"),
        ("https://evil.example\\@bank.example/", "evil.example"),
        ("https://\u0430pple.example/", "xn--pple-43d.example"),
        ("https://[", "https://["),
    ],
)
def test_a_link_names_where_it_really_leads(url, host):
    assert prose.host_of(url) == host


@pytest.mark.parametrize(
    "text",
    ["[" * 100_000, "![[" * 33_000, "|a" * 250 + "\n" + "|-" * 250 + "\n|" * 250, "> a\nb\n" * 16_000],
    ids=["brackets", "images", "empty cells", "lazy quotes"],
)
def test_markdown_that_would_cost_too_much_is_shown_as_sent(text):
    assert text_in(markdown(text)) == text


@given(
    st.text(st.sampled_from("ab1 \n\t\"'#<&/*${}:-"), max_size=60),
    st.sampled_from(sorted(verbatim._LANGUAGES)),
)
def test_colouring_changes_no_character(text, language):
    assert text_in(verbatim.Painter().code(text, language)) == text
    assert text_in(verbatim.diff(text)[0]) == text.removesuffix("\n") + "\n"


def test_code_is_coloured_until_the_time_allowed_is_spent(monkeypatch):
    assert 'class="keyword"' in verbatim.Painter().code("def f(): pass", " Python")
    monkeypatch.setattr(verbatim, "_COLOURING_SECONDS", 1e-9)
    assert verbatim.Painter().code("def f(): pass", "python") == "def f(): pass"


def test_a_removed_sql_comment_is_not_taken_for_a_file_name():
    diff = "--- a\r\n+++ b\r\n@@ -1,2 +1,2 @@\r\n--- note\r\n+++ i\r\n same\r\n--- c\r\n+++ d\r\n"
    html, added, removed = verbatim.diff(diff)
    assert (added, removed) == (1, 1)
    assert re.findall(r"lines (\w+)", html) == ["file", "hunk", "removed", "added", "same", "file"]


def test_values_that_differ_look_different():
    values = [
        1,
        "1",
        True,
        "true",
        None,
        "null",
        "",
        " ",
        "a",
        "a ",
        '"a"',
        "a\u200b",
        "a\tb",
        "a b",
        [1],
        "[\n  1\n]",
    ]
    shown = Counter(text_in(verbatim.Painter().value(value)) for value in values)
    assert len(shown) == len(values)
    assert {"a", "a<U+200B>", '"1"'} <= shown.keys()


@given(LINES, LINES)
def test_a_line_diff_accounts_for_both_texts(old, new):
    runs = changes.line_runs(old, new)
    assert [line for same, went, _ in runs for line in same + went] == old
    assert [line for same, _, came in runs for line in same + came] == new


def test_a_small_change_in_a_long_text_is_a_small_difference():
    lines = [f"line {number}" for number in range(5000)]
    before = Content("t", "\n".join(lines))
    lines[10], lines[4000] = "line 1o", "line 4ooo"
    [(heading, html)] = changes.differences(before, Content("t", "\n".join(lines)))
    assert heading == "Description"
    assert re.findall(r"<mark>(\w+)</mark>", html) == ["0", "o", "000", "ooo"]
    assert re.findall(r"([\d,]+) unchanged", html) == ["8", "3,985", "997"]


def test_a_change_to_any_field_of_the_content_shows():
    changed = {
        "title": "u",
        "description": " ",
        "priority": "low",
        "interaction": Boolean("t"),
        "subject": {},
        "context": [DiffBlock("")],
        "decision_class": "c",
        "decision_context": DecisionContext("r", "p", "low", "unknown"),
        "open_url": "https://example.com",
        "on_expire": ResolveOnExpiry(Response("boolean", False)),
        "visibility": "restricted",
        "assignee_user_id": "usr_1",
        "approval_policy": ApprovalPolicy("any"),
        "requested_by": ["a"],
        "gate": Gate("k"),
        "reviewer_user_ids": ["usr_1"],
        "approval_option_id": "ship",
        "valid_for": 60,
        "editable": ["cents"],
        "require_passkey": True,
    }
    for field in Content.__struct_fields__:
        one, other = Content("t"), replace(Content("t"), **{field: changed[field]})
        assert "lines added" in changes.differences(one, other)[0][1], field
        assert "lines removed" in changes.differences(other, one)[0][1], field


@pytest.mark.parametrize(
    ("seconds", "words"), [(0, "0 s"), (59, "59 s"), (3601, "1 h"), (3660, "1 h 1 min"), (90_061, "1 d 1 h")]
)
def test_durations(seconds, words):
    assert duration(seconds) == words
