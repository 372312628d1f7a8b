import pytest
from playwright.sync_api import expect

from askonce.server.embedded import EmbeddedServer
from tests.support.browser import overflowing, serious_findings
from tests.support.conversation import RETRY, press, question, reply, report, said, until_presses_are
from tests.support.pages import Html, Visitor, text_of
from tests.support.server import data, new_person

HOSTILE = '<img src=x onerror=alert(1)> **b** \u202e"'


@pytest.fixture(scope="module")
def server(tmp_path_factory, variables):
    """The other tests here cover both engines."""
    with EmbeddedServer(tmp_path_factory.mktemp("data"), variables) as server:
        yield server


def send(visitor, page, form, **fields):
    [hidden, *_] = [one for _, one in Html(page.text).forms if one["_form"].endswith(f" {form}")]
    return visitor.post(page.url.path, data=hidden | fields)


def test_the_forms_work_without_a_script_and_words_stay_text(source, person, visitor, receiver):
    asked = source.ask(controls=[RETRY | {"label": HOSTILE}], callback_url=receiver.url)
    page = visitor.get(f"/actions/{asked['id']}")
    for _ in range(2):
        send(visitor, page, "say", do="comment", text=HOSTILE)
        after = send(visitor, page, "press")
    data(report(source, source.read(asked)["control_requests"][0], "failed", message=HOSTILE))
    data(reply(source, asked, HOSTILE))
    refused = send(visitor, after, "say", do="ask", text="?" * 2001)
    assert "2000" in Html(refused.text).problems["text"].replace(",", "")
    assert "?" * 2001 in refused.text
    assert "<img src=x" not in refused.text
    assert text_of(refused).count("**b** <U+202E>") >= 5
    assert (len(said(person, asked)), len(source.read(asked)["control_requests"])) == (2, 1)
    assert "You have snoozed this" in text_of(send(visitor, after, "snooze", seconds="3600"))
    assert "You are on it" in text_of(send(visitor, after, "button"))


def test_the_page_offers_only_what_would_work(server, source, person, visitor, receiver):
    asked = source.ask(controls=[RETRY], callback_url=receiver.url, reviewer_emails=[person.email])
    page = Visitor(server, new_person(server)).get(f"/actions/{asked['id']}")
    assert "Only someone who may decide" in text_of(page)
    assert not any(words in text_of(page) for words in ("Ask the Source", "I'm on it", "Snooze"))
    alert = {"groupKey": "g", "status": "firing", "alerts": [{"labels": {"alertname": "Down"}}]}
    assert source.post("/v1/integrations/alertmanager", alert).is_success
    raised = data(source.get("/v1/source/actions"))[0]
    assert "Ask the Source" not in text_of(visitor.get(f"/actions/{raised['id']}"))


def test_replies_and_results_appear_live_and_spare_what_is_typed(server, source, person, browse, receiver):
    asked = source.ask(controls=[RETRY], callback_url=receiver.url)
    page = browse(person, viewport={"width": 320, "height": 700})
    page.goto(f"/actions/{asked['id']}")
    page.get_by_label("Reason").fill("Half a reason")
    page.get_by_label("Your message").fill("Why now?")
    page.get_by_role("button", name="Ask the Source").click()
    expect(page.get_by_text("No reply yet")).to_be_visible()
    page.get_by_label("Your message").fill("Half a thought")
    data(reply(source, asked, "The disk is full"))
    expect(page.locator("#conversation")).to_contain_text("The disk is full")
    pressed = data(press(new_person(server), asked))
    until_presses_are(source, asked, "delivered")
    data(report(source, pressed, "running", message="3 of 9"))
    expect(page.locator("#controls")).to_contain_text("3 of 9")
    expect(page.get_by_label("Your message")).to_have_value("Half a thought")
    expect(page.get_by_label("Reason")).to_have_value("Half a reason")
    expect(page.locator("#just-changed")).to_be_hidden()
    assert (overflowing(page), serious_findings(page)) == ([], [])

    question(person, asked)
    data(source.patch(asked, title="Another host"))
    expect(page.locator("#just-changed")).to_be_visible()
    asked_first = []
    page.on("dialog", lambda dialog: (asked_first.append(dialog.message), dialog.accept()))
    page.get_by_role("button", name="Retry").click()
    expect(page.get_by_role("alert")).to_contain_text("Nothing was sent")
    page.get_by_role("button", name="Retry").click()
    until_presses_are(source, asked, "running", "delivered")
    assert asked_first[0].startswith("The last press has no result yet.")
