"""The flows that matter most, on PostgreSQL. The other modules here use SQLite."""

from concurrent.futures import ThreadPoolExecutor

import pytest
from playwright.sync_api import expect

from tests.server.features.inbox.samples import EVERYTHING, QUESTIONS, path_of
from tests.support.accounts import write
from tests.support.browser import broken_words, overflowing
from tests.support.server import data, new_person, new_source
from tests.support.tables import PAGES

PASSWORD = "a long enough password"


@pytest.fixture(scope="module")
def new_database_url(postgres):
    return postgres.new_database


def click(page, name):
    page.get_by_role("button", name=name, exact=True).click()


@pytest.mark.parametrize("scripts", [True, False], ids=["with scripts", "without scripts"])
def test_the_main_job(browse, source, person, scripts):
    invited = browse(java_script_enabled=scripts)
    invited.goto(person.invite_url)
    invited.locator("[name=password]").fill(PASSWORD)
    invited.keyboard.press("Enter")
    expect(invited.get_by_role("heading", name="Inbox")).to_be_visible()

    action = source.ask(dedupe_key="prod", subject={"digest": "sha256:1111"})
    page = browse(java_script_enabled=scripts)
    page.goto(action["review_url"])
    page.locator("[name=email]").fill(person.email)
    page.locator("[name=password]").fill(PASSWORD)
    click(page, "Sign in")
    expect(page.get_by_role("heading", level=1)).to_have_text("Ship build 42?")
    page.get_by_label("Reason").fill("Looks right.")

    source.ask(dedupe_key="prod", subject={"digest": "sha256:2222"})
    with ThreadPoolExecutor() as threads:
        waiting = threads.submit(source.read, action, wait_seconds=30)
        if scripts:
            expect(page.locator(".subject")).to_contain_text("sha256:2222")
        click(page, "Approve")
        expect(page.get_by_role("alert")).to_contain_text("Your answer was not recorded")
        expect(page.locator("#changes .removed")).to_contain_text("sha256:1111")
        expect(page.locator("#changes .added")).to_contain_text("sha256:2222")
        expect(page.locator(".subject")).to_contain_text("sha256:2222")
        expect(page.get_by_label("Reason")).to_have_value("Looks right.")
        assert source.read(action)["status"] == "open"

        click(page, "Approve")
        decided = waiting.result()
    assert (decided["resolution_option_id"], decided["resolution_reason"]) == ("approve", "Looks right.")
    assert (decided["resolved_by"], decided["reviewed_version"]) == (person.id, 2)
    expect(page.get_by_role("heading", name="Answer: Approve")).to_be_visible()


def test_votes_show_live_and_a_change_voids_them(browse, server, person):
    source, other = new_source(server, required_approvals=2), new_person(server)
    other_page, page = browse(other), browse(person)
    action = source.ask()
    for tab in (page, other_page):
        tab.goto(path_of(action))
    click(page, "Approve")
    expect(page.get_by_text("You have voted")).to_be_visible()
    expect(other_page.locator("#votes")).to_contain_text(f"1 of 2 approved {person.email}")

    action = data(source.patch(action, title="Ship build 43?"))
    expect(page.locator("#votes")).to_contain_text("0 of 2 approved")
    expect(page.locator(".timeline")).to_contain_text("voided 1 vote")
    expect(page.get_by_text("Your vote is recorded")).to_have_count(0)
    data(other.decide(action, "approve"))
    click(page, "I have read the changes")
    click(page, "Approve")
    expect(other_page.get_by_role("heading", name="Answer: Approve")).to_be_visible()
    assert source.read(action)["approval_progress"]["approval_count"] == 2


def test_a_browser_that_writes_a_decimal_comma(browse, source, person):
    page = browse(person, locale="de-DE")
    page.goto(path_of(action := source.ask(interaction={"type": "number", "label": "Amount"})))
    amount = page.get_by_label("Amount")
    amount.press_sequentially("1.234")
    amount.press("Enter")
    expect(page.locator(".problem")).to_contain_text("either 1234 or 1.2340")
    expect(amount).to_be_focused()
    amount.clear()
    amount.press_sequentially("12,50")
    page.get_by_role("button", name="Send answer").dblclick()
    expect(page.get_by_text("Your answer is recorded")).to_be_visible()
    assert source.read(action)["response"]["value"] == 12.5


def test_a_reload_does_not_pass_for_reading_a_change(browse, source, person):
    page = browse(person)
    page.goto(path_of(source.ask(dedupe_key="k", subject={"amount": 100})))
    source.ask(dedupe_key="k", subject={"amount": 200})
    expect(page.locator("#changes .added")).to_contain_text("200")
    page.reload()
    click(page, "Approve")
    expect(page.get_by_role("alert")).to_contain_text("Your answer was not recorded")
    source.ask(dedupe_key="k", subject={"amount": 300})
    expect(page.locator("#changes .added")).to_contain_text("300")
    expect(page.locator("#changes .removed")).to_contain_text("100")


def test_back_shows_the_present_and_sends_nothing_again(browse, source, person):
    page = browse(person)
    page.goto(path_of(action := source.ask(dedupe_key="k", subject={"amount": 100})))
    page.get_by_label("Reason").fill("Half a thought")
    page.get_by_role("link", name="Account").click()
    source.ask(dedupe_key="k", subject={"amount": 200})
    page.go_back()
    expect(page.get_by_label("Reason")).to_have_value("Half a thought")
    expect(page.locator("#changes .added")).to_contain_text("200")
    click(page, "I have read the changes")
    click(page, "Approve")
    expect(page.get_by_text("Your answer is recorded")).to_be_visible()
    page.go_back()
    page.goto(path_of(action))
    expect(page.get_by_role("heading", name="Answer: Approve")).to_be_visible()
    expect(page.locator(".unsent")).to_have_count(0)


@pytest.mark.parametrize("scripts", [True, False], ids=["with scripts", "without scripts"])
def test_back_to_a_saved_form_undoes_nobodys_later_change(browse, source, admin, scripts):
    page, box = browse(admin, java_script_enabled=scripts), "The live key may answer its own questions"
    page.goto(f"/admin/sources/{source.id}")
    page.get_by_label(box).check()
    click(page, "Save")
    expect(page.get_by_text("Saved.")).to_be_visible()
    data(write(admin, "PATCH", f"sources/{source.id}", {"policy": {"allow_self_resolve": False}}))
    page.go_back()
    page.get_by_label("Most open Actions").fill("7")
    click(page, "Save")
    expect(page.get_by_text("Saved.")).to_be_visible()
    policy = data(admin.get(f"/v1/admin/sources/{source.id}"))["policy"]
    assert (policy["max_open_actions"], policy["allow_self_resolve"]) == (7, False)


def test_a_draft_does_not_pass_for_the_policy_in_force(browse, source, admin):
    page = browse(admin)
    page.goto(path := f"/admin/sources/{source.id}")
    page.get_by_label("Required approvals").fill("2")
    page.goto("/account")
    page.goto(path)
    expect(page.locator("form > :first-child.restored")).to_contain_text("It has not been sent")
    expect(page.locator(".is-draft label")).to_have_text(["Required approvals"])
    click(page, "Discard")
    expect(page.get_by_label("Required approvals")).to_have_value("1")
    expect(page.locator(".is-draft, .restored")).to_have_count(0)


def test_a_reviewer_works_through_a_filtered_list_on_a_phone(browse, source, person):
    actions = [source.ask(title=f"Refund {number}") for number in range(3)]
    page = browse(person, viewport={"width": 320, "height": 640})
    page.goto(f"/?source={source.id}")
    page.get_by_role("link", name="Refund 2").click()
    for left in (2, 1, 0):
        click(page, "Approve")
        expect(page.locator(".onward")).to_be_in_viewport()
        expect(page.locator(".place .back")).to_contain_text(f"{source.name} {left}")
        page.locator(".onward").click()
    page.wait_for_url(f"**/?source={source.id}")
    assert [source.read(action)["verdict"] for action in actions] == ["approved"] * 3


def test_every_page_is_readable_at_320_pixels(browse, server, source, admin):
    page = browse(admin, viewport={"width": 320, "height": 640})
    actions = [source.ask(**EVERYTHING), source.ask(interaction=QUESTIONS["form"])]
    data(admin.decide(actions[0], "approve"))
    paths = [
        *map(path_of, actions),
        "/?view=history",
        f"/admin/sources/{source.id}",
        f"/admin/people/{admin.id}",
    ]
    for path in (*paths, *(one.path for one in PAGES if one.tabs)):
        page.goto(path)
        assert (overflowing(page), broken_words(page)) == ([], []), path
