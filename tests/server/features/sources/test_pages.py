"""What the Sources' pages tell an admin before, and after, a change."""

import re
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.ops.support import admin as command
from tests.ops.support import succeeds
from tests.support.accounts import write
from tests.support.browser import broken_words, overflowing
from tests.support.pages import Html, Visitor, hidden_fields, text_of
from tests.support.server import OPTIONS, data, new_source, unique

THREE = [*OPTIONS, {"id": "later", "label": "Later"}]


@pytest.fixture
def browser(server, admin):
    with Visitor(server, admin) as browser:
        yield browser


def policy_of(admin, source):
    return data(admin.get(f"/v1/admin/sources/{source.id}"))["policy"]


def test_a_change_that_would_strand_a_question_is_warned_of_first(server, browser, admin, source, person):
    source.ask(title="Which <b>region</b>?", options=THREE)
    source.ask(title="Ship?")
    path = f"/admin/sources/{source.id}"
    warning = browser.fill(browser.get(path), path, required_approvals="2")
    assert "Nobody could approve 1 open Action" in (text := text_of(warning))
    assert ("Which <b>region</b>?" in text, "Ship?" in text) == (True, False)
    assert policy_of(admin, source)["required_approvals"] == 1
    assert "Saved" in text_of(browser.fill(warning, path))
    assert policy_of(admin, source)["required_approvals"] == 2
    assert "Saved" in text_of(browser.fill(browser.get(path), path, required_approvals="1"))

    settings = server.service.settings.variables
    with ThreadPoolExecutor() as pool:  # A browser's event loop may be running on this thread.
        running = pool.submit(command, "update-source", source.id, "--required-approvals", 2, **settings)
    changed = succeeds(running.result())
    assert "Which <b>region</b>?" in changed.stderr


def test_a_change_that_would_end_an_approval_or_give_one_is_warned_of_first(browser, source, person):
    data(person.decide(source.ask(title="Approved"), "approve"))
    warning = browser.fill(path := f"/admin/sources/{source.id}", path, required_approvals="2")
    assert "claim 1 approval any more: “Approved”" in text_of(warning)
    browser.fill(warning, path)
    data(person.decide(source.ask(title="Half way"), "approve"))
    warning = browser.fill(path, path, required_approvals="1")
    assert "approved at once, by the votes already given: “Half way”" in text_of(warning)


def test_a_busy_source_does_not_hide_the_approval_that_anothers_policy_would_end(
    server, browser, source, person, monkeypatch
):
    monkeypatch.setattr("askonce.server.features.actions.store.actions._LATEST_APPROVALS", 1)
    data(person.decide(source.ask(title="Approved"), "approve"))
    data(person.decide(new_source(server).ask(), "approve"))
    warning = browser.fill(path := f"/admin/sources/{source.id}", path, required_approvals="2")
    assert "claim 1 approval any more: “Approved”" in text_of(warning)


def test_caps_are_set_on_the_page_and_a_source_at_one_is_flagged(browser, admin, source):
    source.ask()
    path = f"/admin/sources/{source.id}"
    refused = browser.fill(browser.get(path), path, name=" ", max_open_actions="0", max_stored_mb="lots")
    assert Html(refused.text).problems.keys() == {"name", "max_open_actions", "max_stored_mb"}
    saved = browser.fill(refused, path, name=source.name, max_open_actions="1", max_stored_mb="500")
    assert "New questions are refused" in text_of(saved)
    assert (
        policy_of(admin, source).items() >= {"max_open_actions": 1, "max_stored_bytes": 500_000_000}.items()
    )
    assert f"{source.name} Anyone at its cap" in text_of(browser.get("/admin/sources"))


def test_a_stale_page_does_not_overwrite_anothers_edit_of_the_same_field(browser, admin, source):
    page = browser.get(path := f"/admin/sources/{source.id}")
    data(write(admin, "PATCH", f"sources/{source.id}", {"policy": {"max_open_actions": 7}}))
    refused = browser.fill(page, path, max_open_actions="9")
    assert "was changed while" in Html(refused.text).problems["max_open_actions"]
    browser.fill(refused, path)
    assert policy_of(admin, source)["max_open_actions"] == 9


def test_a_reloaded_page_says_which_of_its_secrets_are_dead(browser, admin):
    sent = hidden_fields(browser.get("/admin/sources")) | {"name": (name := unique("source"))}
    first = browser.post("/admin/sources", data=sent).text
    live, test, webhook = (
        re.search(rf"{start}[\w+/=]{{40,}}", first)[0] for start in ("ask_live_", "ask_test_", "whsec_")
    )
    data(write(admin, "POST", f"sources/{name}/keys", {"environment": "live", "overlap_seconds": 0}))
    data(write(admin, "POST", f"sources/{name}/webhook-secrets", {"overlap_seconds": 0}))
    again = browser.post("/admin/sources", data=sent).text
    assert [secret in again for secret in (live, test, webhook)] == [False, True, False]
    assert again.count("this no longer works") == 2


def test_a_days_figures_can_be_read_on_a_phone_without_hovering(browse, admin, source, person):
    for key in "aab":
        action = source.ask(dedupe_key=key)
    data(person.decide(action, "approve"))
    page = browse(admin, viewport={"width": 320, "height": 640}, has_touch=True)
    page.goto(f"/admin/sources/{source.id}")
    page.get_by_text("Each day's figures").tap()
    figures = page.get_by_role("region", name="Each day's figures")
    assert figures.get_by_role("cell").all_inner_texts()[:2] == ["2", "1"]
    assert figures.evaluate("box => box.scrollWidth <= box.clientWidth")
    assert (overflowing(page), broken_words(page)) == ([], [])
