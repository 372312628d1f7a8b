from playwright.sync_api import expect

from tests.inbox.samples import EVERYTHING, QUESTIONS, path_of
from tests.support.browser import serious_findings
from tests.support.server import data, new_person, new_source

PHONE = {"width": 390, "height": 844}
HOSTILE = "<script>alert(1)</script><img src=x> =CMD() <!channel> \x1b[2J \u202etxt.exe"
SHOWN = "<script>alert(1)</script><img src=x> =CMD() <!channel> <U+001B>[2J <U+202E>txt.exe"


def everywhere(text):
    """A request with this text in every place that takes any."""
    risk = {"reason": text, "proposed_change": text, "risk_level": "high", "reversibility": "unknown"}
    return {
        "title": text,
        "description": f"{text}\n\n`{text}`",
        "subject": {text: text, "nested": [text]},
        "options": [{"id": "approve", "label": text}],
        "decision_class": text,
        "decision_context": risk,
        "dedupe_key": text,
        "requested_by": text,
        "metadata": {text: text},
        "context": [
            *(
                {"type": kind, "title": text, "content": text, "language": text}
                for kind in ("code", "diff", "logs", "command")
            ),
            {"type": "metrics", "items": [{"label": text, "value": text, "unit": text}]},
            {"type": "links", "items": [{"label": text, "url": f"https://{text}"}]},
        ],
    }


def overflowing(page):
    """What sticks out of the page, or out of a box that would clip it."""
    return page.evaluate(
        """() => [...document.querySelectorAll("html, h1, .card, .block, .entries, .summary, .tabs")]
            .filter(box => box.scrollWidth > box.clientWidth + 1).map(box => box.outerHTML.slice(0, 80))"""
    )


def test_axe_finds_nothing_serious_in_light_or_dark(browse, server, person):
    source, other = new_source(server), new_person(server)
    voted = source.ask(**EVERYTHING, approval_policy={"mode": "quorum", "required_approvals": 2})
    voted = data(source.patch(voted, subject={"image": "checkout\u200b@sha256:77"}))
    data(other.decide(voted, "approve", reason="Clean."))
    form = source.ask(interaction=QUESTIONS["form"], priority="urgent")
    silent = data(other.decide(source.ask(), "approve"))
    data(source.claim(silent))
    server.advance_clock(61)

    page = browse(person)
    for path, viewport in (
        (path_of(voted) + "?since=1", {"width": 1280, "height": 800}),
        ("/", {"width": 1280, "height": 800}),
        (path_of(form), PHONE),
        (path_of(silent), PHONE),
        ("/?view=history", PHONE),
        ("/?environment=test", PHONE),
        ("/actions/none", PHONE),
    ):
        page.set_viewport_size(viewport)
        page.goto(path)
        assert serious_findings(page) == [], path
        assert overflowing(page) == [], path


def test_hostile_text_stays_text(browse, source, person):
    action = source.ask(**everywhere(HOSTILE))
    page = browse(person)
    for path in (f"/?source={source.id}", path_of(action)):
        page.goto(path)
        expect(page.locator("main :is(script, img)")).to_have_count(0)
        expect(page.locator("main")).to_contain_text(SHOWN)
        assert not {"\x1b", "\u202e"} & set(page.locator("html").text_content())


def test_invisible_characters_in_a_subject_are_made_visible(browse, source, person):
    page = browse(person)
    page.goto(path_of(source.ask(subject={"command": "rm\u00a0-rf /tmp\u200b/x"})))
    expect(page.locator(".subject mark")).to_have_text(["<U+00A0>", "<U+200B>"])


def test_long_words_wrap_on_a_phone_instead_of_hiding(browse, source, person):
    action = source.ask(**everywhere("W" * 250))
    page = browse(person, viewport=PHONE)
    for path in (f"/?source={source.id}", path_of(action)):
        page.goto(path)
        assert overflowing(page) == [], path


def test_times_are_local_and_fall_back_to_utc(browse, source, person):
    year = int(source.ask()["created_at"][:4]) + 1
    path = path_of(source.ask(expires_at=f"{year}-06-01T12:00:00Z"))
    for scripts, shown in ((True, f"1 Jun {year}, 21:00"), (False, f"1 Jun {year}, 12:00 UTC")):
        page = browse(person, timezone_id="Asia/Tokyo", locale="en-GB", java_script_enabled=scripts)
        page.goto(path)
        expect(page.locator("#details")).to_contain_text(shown)
