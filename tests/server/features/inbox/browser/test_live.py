from playwright.sync_api import expect

from askonce.server.features.inbox import action_page
from tests.server.features.inbox.samples import QUESTIONS, path_of
from tests.support.pages import end_sessions, new_session
from tests.support.server import data, new_person


def test_the_list_follows_what_happens_but_not_what_is_restricted(browse, server, source, person):
    first = source.ask(title="First")
    page = browse(person)
    page.goto(f"/?view=open&source={source.id}")
    page.get_by_role("link", name="First").focus()
    source.ask(title="Secret", visibility="restricted", assignee_email=new_person(server).email)
    source.ask(title="Second", priority="urgent")
    expect(page.locator(".entry .title")).to_have_text(["Second", "First"])
    expect(page.get_by_role("link", name="First")).to_be_focused()
    data(source.act(first, "cancel"))
    expect(page.locator(".entry .title")).to_have_text(["Second"])


def test_forty_repeats_only_move_the_counter_and_the_click_counts(browse, source, person):
    action = source.ask(dedupe_key="alert")
    page = browse(person)
    page.goto(path_of(action))
    page.get_by_label("Reason").fill("Typed early")
    for reading in range(40):
        source.ask(dedupe_key="alert", metadata={"reading": reading})
    expect(page.locator("#heading")).to_contain_text("asked 41 times")
    expect(page.locator(".timeline li")).to_have_count(2)
    expect(page.locator(".metadata dd")).to_have_text("39")
    expect(page.locator("#just-changed")).to_be_hidden()
    expect(page.get_by_label("Reason")).to_be_focused()
    page.get_by_role("button", name="Approve").click()
    expect(page.get_by_role("heading", name="Answer: Approve")).to_be_visible()
    decided = source.read(action)
    assert (decided["reviewed_version"], decided["resolution_reason"]) == (1, "Typed early")


def test_a_change_is_announced_and_compared_with_the_version_being_read(browse, source, person):
    def ask(amount):
        return source.ask(dedupe_key="k", subject={"amount": amount}, interaction=QUESTIONS["multi_choice"])

    page = browse(person, viewport={"width": 390, "height": 700})
    page.goto(path_of(action := ask(100)))
    page.get_by_label("Asia").check()
    page.get_by_label("Reason").fill("half a sen")
    for amount in (200, 300):
        ask(amount)
        expect(page.locator("#changes .added")).to_contain_text(str(amount))
    expect(page.locator("#changes .removed")).to_contain_text("100")
    expect(page.locator("#just-changed")).to_be_in_viewport()
    page.keyboard.type("tence")

    page.get_by_role("link", name="See what changed").click()
    page.get_by_role("button", name="I have read the changes").click()
    ask(400)
    expect(page.locator("#changes .removed")).to_contain_text("300")
    page.get_by_role("button", name="I have read the changes").click()
    page.get_by_role("button", name="Send answer").click()
    expect(page.get_by_text("Your answer is recorded")).to_be_visible()
    decided = source.read(action)
    assert (decided["response"]["value"], decided["resolution_reason"]) == (["ap"], "half a sentence")
    assert decided["reviewed_version"] == 4


def test_a_decision_elsewhere_shows_at_once_and_keeps_what_was_typed(browse, server, source, person):
    page, other = browse(person), new_person(server)
    page.goto(path_of(action := source.ask()))
    page.get_by_label("Reason").fill("My long thought")
    data(other.decide(action, "reject"))
    expect(page.locator(".verdict")).to_contain_text(f"Answer: Reject By {other.email}")
    expect(page.locator("#unsent code")).to_have_text("My long thought")
    page.reload()
    expect(page.locator("#unsent").get_by_text("My long thought")).to_be_visible()


def test_an_action_that_becomes_restricted_leaves_the_screen(browse, server, source, person):
    page = browse(person)
    page.goto(path_of(source.ask(dedupe_key="k")))
    source.ask(
        dedupe_key="k", title="Secret", visibility="restricted", assignee_email=new_person(server).email
    )
    expect(page.get_by_role("heading", level=1)).to_have_text("Not found")


def test_updates_stop_with_the_session_and_a_draft_outlives_it_until_it_is_taken(
    browse, server, source, person
):
    page = browse(person)
    page.goto(path := path_of(action := source.ask()))
    page.get_by_label("Reason").fill("Not lost")
    end_sessions(server, person)
    expect(page.locator("#signed-out")).to_be_visible()
    page.get_by_role("button", name="Approve").click()
    expect(page.get_by_role("heading", name="Sign in")).to_be_visible()
    name, value = new_session(server, person)
    page.context.add_cookies([{"name": name, "value": value, "url": server.url}])
    page.goto(path)
    expect(page.locator(".restored")).to_contain_text("has not been sent")
    page.get_by_role("button", name="Approve").click()
    expect(page.get_by_text("Your answer is recorded")).to_be_visible()
    expect(page.locator(".unsent")).to_have_count(0)
    assert source.read(action)["resolution_reason"] == "Not lost"


def test_a_page_says_when_it_is_cut_off_and_catches_up(browse, source, person):
    page = browse(person)
    page.goto(path_of(action := source.ask()))
    page.context.set_offline(True)
    expect(page.locator("#offline")).to_be_visible()
    data(source.act(action, "cancel"))
    page.context.set_offline(False)
    expect(page.get_by_role("heading", name="Cancelled, with no answer")).to_be_visible()
    expect(page.locator("#offline")).to_be_hidden()


def test_more_tabs_than_a_browser_has_connections_all_stay_live(browse, server, source, person, monkeypatch):
    monkeypatch.setattr(action_page, "HOLD_SECONDS", 3600)
    context, action = browse(person).context, source.ask()
    tabs = [context.new_page() for _ in range(8)]
    for tab in tabs:
        tab.goto(path_of(action))
    # One is held; any other is only passing through.
    assert len(server.service.signals._subscriptions[action["id"]]) < 6
    data(source.act(action, "cancel"))
    for tab in tabs:
        expect(tab.get_by_role("heading", name="Cancelled, with no answer")).to_be_visible()


def test_a_tick_does_not_pass_to_an_option_that_has_changed(browse, source, person):
    question = QUESTIONS["multi_choice"]
    page = browse(person)
    page.goto(path_of(source.ask(dedupe_key="k", interaction=question)))
    page.get_by_label("Europe").check()
    source.ask(dedupe_key="k", interaction=question | {"options": [{"id": "eu", "label": "Everywhere"}]})
    assert not page.get_by_label("Everywhere").is_checked()


def test_a_draft_that_comes_back_to_changed_content_needs_the_changes_read(browse, source, person):
    page = browse(person)
    page.goto(path_of(action := source.ask(dedupe_key="k", subject={"amount": 100})))
    page.get_by_label("Reason").fill("A small sum")
    page.goto("/")
    source.ask(dedupe_key="k", subject={"amount": 900})
    page.goto(path_of(action))
    assert page.locator("[name=action_version]").input_value() == "1"
    expect(page.locator("#changes .removed")).to_contain_text("100")
    page.get_by_role("button", name="I have read the changes").click()
    page.reload()
    page.get_by_role("button", name="Approve").click()
    expect(page.get_by_text("Your answer is recorded")).to_be_visible()
    assert source.read(action)["resolution_reason"] == "A small sum"
