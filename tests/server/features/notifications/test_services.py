"""Each service that the manual names, against a stand-in on loopback that holds to its documented API."""

import html
import re
from urllib.parse import parse_qsl, urlsplit

import pytest
import requests

from askonce.server.features.notifications import services
from askonce.server.features.notifications.rules.messages import Notice, compose
from askonce.server.outbox.pacing import SENT

TITLE, LINK = "Refund R&D $40 from /var/*/user_ids/*?", "https://ask.example.com/actions/act_1"
SLACK = "https://hooks.slack.com/services/T1JJ3T3L2/A1BRTD4JD/TIiajkdnlazkcOXrIdevi7FQ"
FLOW = (
    "/workflows/ab12/triggers/manual/paths/invoke?api-version=1&sp=%2Ftriggers%2Fmanual%2Frun&sv=1.0&sig=s_g"
)
TELEGRAM = "tgram://123456789:abcdefg_hijklmnop/-1001234"


def slack(request):
    """A phone shows only the top-level `text`. Slack wants & < and > escaped, and nothing else."""
    [attachment] = request.json["attachments"]
    texts = [request.json["text"], attachment["text"]]
    assert not re.search("[<>]|&(?!(amp|lt|gt);)", "".join(texts))
    assert texts[0].strip()
    return html.unescape("\n".join(texts))


def teams(request):
    [card] = request.json["attachments"]
    assert (request.json["type"], card["content"]["type"]) == ("message", "AdaptiveCard")
    assert card["contentType"] == "application/vnd.microsoft.card.adaptive"
    return "\n".join(block["text"] for block in card["content"]["body"]).replace("\\", "")


def discord(request):
    assert len(request.json["content"]) <= 2000
    return request.json["content"].replace("\\", "")


def google_chat(request):
    """It has no escapes or entities. Only what is between backticks is left unformatted."""
    parts = request.json["text"].split("`")
    assert not re.search(r"[*~]|\b_|_\b", "".join(parts[::2]))
    return "".join(parts)


def telegram(request):
    assert (request.json["chat_id"], request.json["parse_mode"]) == (-1001234, "HTML")
    assert set(re.findall(r"</?(\w*)", request.json["text"])) <= {"b"}
    return html.unescape(request.json["text"])


def ntfy(request):
    assert request.json["topic"] == "approvals"
    return f"{request.json['title']}\n{request.json['message']}"


def pushover(request):
    form = dict(parse_qsl(request.body.decode()))
    assert (form["token"], form["user"]) == ("a" * 30, "u" * 30)
    assert (len(form["title"]) <= 250, len(form["message"]) <= 1024) == (True, True)
    return f"{form['title']}\n{form['message']}"


def pushbullet(request):
    assert request.json["type"] == "note"
    return f"{request.json['title']}\n{request.json['body']}"


#: What a reader sees of a request, the URL as it is added, where it must go if elsewhere, and the answer.
SERVICES = [
    (slack, SLACK, None, (200, {}, b"ok")),
    (teams, f"https://prod-1.westus.logic.azure.com:443{FLOW}", None, 202),
    (
        teams,
        f"https://d1.ab.environment.api.powerplatform.com:443/powerautomate/automations/direct{FLOW}",
        None,
        202,
    ),
    (discord, f"https://discord.com/api/webhooks/{'1' * 19}/{'t' * 64}", None, 204),
    (google_chat, "https://chat.googleapis.com/v1/spaces/AAA/messages?key=k&token=t%3D", None, 200),
    (telegram, TELEGRAM, "https://api.telegram.org/bot123456789:abcdefg_hijklmnop/sendMessage", 200),
    (ntfy, "ntfys://ntfy.example.com/approvals", "https://ntfy.example.com/", 200),
    (pushover, f"pover://{'u' * 30}@{'a' * 30}", "https://api.pushover.net/1/messages.json", 200),
    (pushbullet, f"pbul://{'a' * 32}", "https://api.pushbullet.com/v2/pushes", (200, {}, b"{}")),
]


@pytest.fixture
def meant_for(receiver, monkeypatch):
    """Every request is turned to the stand-in before it connects. This lists where each was going."""
    urls, send = [], requests.Session.send

    def to_loopback(session, request, **options):
        urls.append(request.url)
        request.url = receiver.url
        return send(session, request, **options | {"proxies": {}})

    monkeypatch.setattr(requests.Session, "send", to_loopback)
    return urls


def send(url, count=1):
    notices = [
        Notice("new", f"act_{number + 1}", TITLE, "deploys", "normal", None) for number in range(count)
    ]
    return services.send(services.check(url).url, compose(notices, "https://ask.example.com", 0))


def place(url):
    parts = urlsplit(url)
    return parts.netloc, parts.path, dict(parse_qsl(parts.query))


@pytest.mark.parametrize(
    ("read", "url", "address", "answer"), SERVICES, ids=[one[0].__name__ for one in SERVICES]
)
def test_a_service_gets_what_its_api_asks_for(receiver, meant_for, read, url, address, answer):
    receiver.answers += [answer] * 2
    assert send(url) == send(url, 20) == SENT
    assert [place(one) for one in meant_for] == [place(address or url)] * 2
    single, digest = map(read, receiver.received)
    assert (single.count(TITLE), LINK in single) == (1, True)
    assert (digest.count(TITLE), "News of 20 Actions" in digest) == (8, True)


@pytest.mark.parametrize(
    ("url", "answer", "cause"),
    [
        (SLACK, (404, {}, b"no_service"), "it has been revoked"),
        (SLACK, (410, {}, b"channel_is_archived"), "The channel is archived."),
        (
            "slack://xoxb-1234-1234-abc124/#ops",
            (200, {}, b'{"ok":false,"error":"not_in_channel"}'),
            "not let into",
        ),
        (TELEGRAM, (400, {}, b'{"ok":false,"description":"Bad Request: chat not found"}'), "was not found"),
    ],
)
def test_a_refusal_is_explained(receiver, meant_for, url, answer, cause):
    receiver.answers.append(answer)
    assert cause in send(url).detail
