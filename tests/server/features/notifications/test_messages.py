"""What each service would be sent. Apprise's HTTP call is replaced, so nothing leaves the process."""

import json
import re

import pytest
import requests
from hypothesis import given
from hypothesis import strategies as st
from markdown_it import MarkdownIt

from askonce.server.features.notifications import services
from askonce.server.features.notifications.rules.messages import Notice, compose
from askonce.server.outbox.pacing import RETRY_FOR_MS, SENT, SendResult, retry_at_ms

PUBLIC_URL = "https://ask.example.com"
HOSTILE = "<!channel> <@U123> <at>all</at> @everyone [safe](https://evil.example) *bold* <script>"
URLS = {
    "slack": "slack://T1JJ3T3L2/A1BRTD4JD/TIiajkdnlazkcOXrIdevi7FQ",
    "slack blocks": "slack://T1JJ3T3L2/A1BRTD4JD/TIiajkdnlazkcOXrIdevi7FQ?blocks=yes",
    "teams": "workflows://127.0.0.1:1/workflow/signature",
    "discord": f"discord://{'1' * 24}/{'t' * 64}",
    "mattermost": "mmost://127.0.0.1:1/3ccdd113474722377935511fc85d3dd4",
    "google chat": "gchat://workspace/key/token",
    "telegram": "tgram://123456789:abcdefg_hijklmnop/12315544",
}


def notice(title, kind="new", id="act_1"):
    return Notice(kind, id, title, "deploys", "normal", None)


@pytest.fixture
def posted(monkeypatch):
    bodies = []

    def send(session, request, **_):
        bodies.append(json.dumps(json.loads(request.body), ensure_ascii=False))
        response = requests.Response()
        response.status_code, response._content = 200, b"ok"
        return response

    monkeypatch.setattr(requests.Session, "send", send)
    return bodies


@pytest.mark.parametrize("service", URLS)
@pytest.mark.parametrize("count", [1, 2])
def test_markup_in_a_title_pings_nobody_and_links_nowhere(posted, service, count):
    assert services.send(URLS[service], compose([notice(HOSTILE)] * count, PUBLIC_URL, 0)) == SENT
    [body] = posted
    assert "channel" in body
    assert PUBLIC_URL in body
    for live in (
        "<!channel",
        "<@U",
        "<at>",
        "@everyone",
        "](https://evil",
        "<https://evil",
        "<script",
        "mention",
    ):
        assert live not in body.replace("allow_mentions", "")


@given(st.text(st.sampled_from("ab1 \n\\`*_~[]()<>!#&;|@:-=.") | st.characters(codec="utf-8"), min_size=1))
def test_any_title_is_plain_text_in_markdown(title):
    message = compose([notice(f"a{title}a")], PUBLIC_URL, 0)
    first_line = MarkdownIt("js-default").parse(message.markdown())[1].children
    assert [token.type for token in first_line if token.type != "text"] == ["strong_open", "strong_close"]
    assert "".join(token.content for token in first_line if token.type == "text") == message.title
    assert not re.search("[\x00-\x1f\u202e]", message.title)


def test_ordinary_titles_are_left_alone():
    title = "Refund $40 to ann@example.com (p99 < 5 ms, n<3) [EU]?"
    assert compose([notice(title)], PUBLIC_URL, 0).title == title


def test_the_longest_digest_fits_the_smallest_service():
    assert (
        len(
            compose(
                [notice("x" * 500, "outcome_disputed", f"act_{n}") for n in range(2000)], PUBLIC_URL, 0
            ).text()
        )
        < 1000
    )


@pytest.mark.parametrize(
    ("entry", "url"),
    [
        ("slack://", URLS["slack"]),
        ("slack", "https://hooks.slack.com/services/T1JJ3T3L2/A1BRTD4JD/TIiajkdnlazkcOXrIdevi7FQ"),
        ("telegram", URLS["telegram"]),
        ("workflows://teams.example.com", "workflows://teams.example.com:443/workflow/signature"),
        ("mailtos://smtp.example.com:587", "mailtos://me:pw@smtp.example.com?to=me@example.com"),
        ("ntfys://ntfy.sh", "ntfy://topic"),
        ("mailtos://smtp.example.com", "mailtos://me:pw@smtp.example.com?to=me@example.com"),
    ],
)
def test_an_entry_admits_its_service_in_each_spelling(entry, url):
    assert services.check(url, [services.normal_entry(entry)])


@given(st.floats(0, 1))
def test_retries_back_off_and_end_after_exactly_a_day(chance):
    times = [0]
    while again := retry_at_ms(SendResult("failed"), len(times), RETRY_FOR_MS, times[-1], chance):
        times.append(again)
    assert (times[1] <= 1000, times[-1], 30 < len(times) < 50) == (True, RETRY_FOR_MS, True)
