from playwright.sync_api import expect

from tests.server.features.inbox.samples import EVERYTHING, QUESTIONS, path_of
from tests.support.browser import overflowing, serious_findings
from tests.support.server import data, new_person, new_source

PHONE = {"width": 390, "height": 844}
HOSTILE = "<script>alert(1)</script><img src=x> =CMD() <!channel> \x1b[2J \u202etxt.exe"
SHOWN = "<script>alert(1)</script><img src=x> =CMD() <!channel> <U+001B>[2J <U+202E>txt.exe"

LEFT_EDGES = """(element, words) => words.map((word) => {
    const texts = document.createTreeWalker(element, NodeFilter.SHOW_TEXT), range = document.createRange();
    while (!texts.nextNode().data.includes(word));
    const at = texts.currentNode.data.indexOf(word);
    range.setStart(texts.currentNode, at);
    range.setEnd(texts.currentNode, at + word.length);
    return range.getBoundingClientRect().left;
})"""


def table(columns, indent=""):
    return "\n".join(indent + cell * columns for cell in ("|head", "|-", "|cell"))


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


def test_no_markdown_and_no_form_is_too_wide_for_a_phone(browse, source, person):
    page, word = browse(person, viewport={"width": 320, "height": 700}), "W" * 100
    descriptions = [
        *(table(columns) for columns in (8, 40)),
        *(table(8, "> " * depth) for depth in (2, 14)),
        *(mark * depth + word for mark in ("> ", "- ", "999999999. ") for depth in (5, 9)),
    ]
    fields = [
        {"id": "a", "type": "multi_choice", "label": word, "options": [{"id": word, "label": word + "!"}]},
        {"id": "b", "type": "number", "label": word, "unit": word},
        {"id": "c", "type": "rating", "label": word, "low_label": word, "high_label": word},
    ]
    form = {"interaction": {"type": "form", "label": word, "fields": fields}}
    for asked in (*({"description": text} for text in descriptions), form):
        page.goto(path_of(source.ask(**asked)))
        assert overflowing(page) == [], asked


def test_right_to_left_letters_do_not_reorder_what_is_around_them(browse, source, person):
    command = "move \u05d0 111 222 \u0628 333"
    blocks = [{"type": kind, "content": command} for kind in ("command", "code", "diff", "logs")]
    page = browse(person)
    page.goto(path_of(source.ask(subject={"run": command}, context=blocks)))
    places = page.locator(".subject dd, .block pre").all()
    assert len(places) == 5
    for place in places:
        edges = place.evaluate(LEFT_EDGES, ["111", "222", "333"])
        assert edges == sorted(edges)


def test_times_are_local_and_fall_back_to_utc(browse, source, person):
    year = int(source.ask()["created_at"][:4]) + 1
    path = path_of(source.ask(expires_at=f"{year}-06-01T12:00:00Z"))
    for scripts, shown in ((True, f"1 Jun {year}, 21:00"), (False, f"1 Jun {year}, 12:00 UTC")):
        page = browse(person, timezone_id="Asia/Tokyo", locale="en-GB", java_script_enabled=scripts)
        page.goto(path)
        expect(page.locator("#details")).to_contain_text(shown)
