import asyncio
import threading
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace
from urllib.parse import urlsplit

import pytest

from askonce.protocol.errors import Code, Refusal
from askonce.server.embedded import EmbeddedServer
from askonce.server.features.accounts import passwords
from tests.support.accounts import DAY, NEW_PASSWORD, PASSWORD, is_signed_in, sign_in, update_user, use_link
from tests.support.pages import Html, Visitor, hidden_fields, text_of
from tests.support.server import data, new_person, unique


@pytest.fixture
def own_browser(server, person):
    """The browser in which `person` chose their password, signed out again."""
    server.advance_clock(3600)  # Past earlier tests' wrong guesses.
    browser = use_link(server, person.invite_url)
    browser.submit("/account", "/sign-out")
    return browser


def guess(browser, email, times, address):
    """The statuses of that many wrong passwords."""
    form = hidden_fields(browser.get("/sign-in")) | {"email": email, "password": "not the password"}
    headers = {"X-Forwarded-For": address}
    return [browser.post("/sign-in", data=form, headers=headers).status_code for _ in range(times)]


def test_signing_in_forgives_case_and_spaces_and_leads_to_the_page_asked_for(server, person, own_browser):
    browser = Visitor(server)
    asked = browser.get("/account/tokens")
    assert asked.url.path == "/sign-in"
    arrived = browser.submit(asked, "/sign-in", email=f" {person.email.upper()} ", password=PASSWORD)
    assert arrived.url.path == "/account/tokens"


def test_a_password_matches_however_its_accents_are_composed(server, person):
    use_link(server, person.invite_url, "cafe\u0301 au lait, merci")
    assert sign_in(Visitor(server), person.email, "caf\u00e9 au lait, merci").url.path == "/"


def test_signing_out_ends_the_session_and_not_only_the_cookie(server, person):
    browser, copy = use_link(server, person.invite_url), Visitor(server)
    copy.cookies.update(browser.cookies)
    assert is_signed_in(copy)
    browser.submit("/account", "/sign-out")
    assert not is_signed_in(copy)


def test_a_session_ends_when_its_browser_gets_another(server, admin, person):
    browser, copy = Visitor(server, admin), Visitor(server)
    copy.cookies.update(browser.cookies)
    browser.submit(person.invite_url, urlsplit(person.invite_url).path, password=PASSWORD)
    assert (person.email in browser.get("/account").text, is_signed_in(copy)) == (True, False)


def test_a_session_ends_after_two_weeks(server, person):
    browser = use_link(server, person.invite_url)
    server.advance_clock(13 * DAY)
    assert is_signed_in(browser)
    server.advance_clock(DAY)
    assert not is_signed_in(browser)


def test_no_answer_tells_who_has_an_account(server, admin, person, own_browser, monkeypatch):
    invited, deactivated = new_person(server), new_person(server)
    use_link(server, deactivated.invite_url, "not the password")
    data(update_user(admin, deactivated, is_active=False))
    hashes, in_turn = [], passwords._in_turn
    monkeypatch.setattr(passwords, "_in_turn", lambda work: hashes.append(work) or in_turn(work))

    seen = set()
    for email in (person.email, invited.email, deactivated.email, "nobody@example.com"):
        browser = Visitor(server)
        hashes.clear()
        first = sign_in(browser, email, "not the password", address="192.0.2.1")
        statuses = guess(browser, email, 10, "192.0.2.1")
        last = sign_in(browser, email, "not the password")
        seen.add((first.status_code, text_of(first), tuple(statuses), text_of(last), len(hashes)))
    [(status, _, statuses, last_text, hash_count)] = seen
    assert (status, statuses, hash_count) == (401, (401,) * 9 + (429,), 10)
    assert "Try again in 15 minutes" in last_text


def test_a_guesser_is_stopped_for_a_while_and_the_owner_is_not(server, person, own_browser):
    guesser = Visitor(server)
    guess(guesser, person.email, 10, "2001:db8::1")
    assert sign_in(guesser, person.email, address="2001:db8::2").status_code == 429
    assert sign_in(Visitor(server), person.email, address="192.0.2.7").url.path == "/"
    assert sign_in(own_browser, person.email, address="2001:db8::1").url.path == "/"
    server.advance_clock(15 * 60)
    assert sign_in(guesser, person.email).url.path == "/"


def test_many_addresses_reach_the_accounts_limit_and_a_known_browser_still_gets_in(
    server, person, own_browser
):
    guesser = Visitor(server)
    for host in range(10):
        assert set(guess(guesser, person.email, 10, f"192.0.2.{host}")) == {401}
    assert sign_in(guesser, person.email, address="192.0.2.99").status_code == 429
    assert sign_in(own_browser, person.email).url.path == "/"


def test_one_address_cannot_try_a_password_on_every_account(server, own_browser):
    guesser = Visitor(server)
    statuses = [status for _ in range(21) for status in guess(guesser, unique("a") + "@b.c", 5, "192.0.2.3")]
    assert statuses == [401] * 100 + [429] * 5


def test_a_known_browser_has_a_limit_too_and_no_standing_for_another_account(server, person, own_browser):
    assert guess(own_browser, person.email, 11, "192.0.2.4") == [401] * 10 + [429]
    other = new_person(server)
    browser = use_link(server, other.invite_url)
    browser.submit("/account", "/sign-out")
    guess(Visitor(server), person.email, 10, "192.0.2.5")
    assert guess(browser, person.email, 1, "192.0.2.5") == [429]


def test_right_passwords_use_up_no_guesses(server, person, own_browser):
    for _ in range(12):
        assert sign_in(own_browser, person.email).url.path == "/"
        own_browser.submit("/account", "/sign-out")


def test_guesses_sent_at_once_to_two_servers_share_one_limit(server, person, own_browser):
    settings = server.service.settings
    with EmbeddedServer(settings.data, settings.variables) as second, ThreadPoolExecutor(8) as pool:
        second.service.database.clock_offset_ms = server.service.database.clock_offset_ms
        runs = pool.map(lambda at: guess(Visitor(at), person.email, 3, "192.0.2.6"), [server, second] * 4)
        assert Counter(status for run in runs for status in run) == {401: 10, 429: 14}


def test_changing_a_password_needs_the_old_one_and_ends_other_sessions(server, person):
    here, elsewhere = use_link(server, person.invite_url), Visitor(server)
    sign_in(elsewhere, person.email)
    refused = here.submit("/account", "/account", current_password="wrong", password=NEW_PASSWORD)
    assert Html(refused.text).problems == {"current_password": "This is not your password."}
    assert is_signed_in(elsewhere)

    page = here.get("/account")
    for _double_tap in range(2):
        changed = here.submit(page, "/account", current_password=PASSWORD, password=NEW_PASSWORD)
        assert "Your password is changed" in text_of(changed)
    assert (is_signed_in(here), is_signed_in(elsewhere)) == (True, False)
    assert sign_in(elsewhere, person.email).status_code == 401
    assert sign_in(elsewhere, person.email, NEW_PASSWORD).url.path == "/"


def test_a_session_cannot_be_used_to_guess_its_password(server, person):
    browser = use_link(server, person.invite_url)
    page = browser.get("/account")
    tries = [browser.submit(page, "/account", current_password="no", password=PASSWORD) for _ in range(11)]
    assert [answer.status_code for answer in tries] == [422] * 10 + [429]


def test_signing_out_other_browsers_keeps_this_one(server, person):
    here, elsewhere = Visitor(server, person), Visitor(server, person)
    here.submit("/account", "/account/sign-out-elsewhere")
    assert (is_signed_in(here), is_signed_in(elsewhere)) == (True, False)


def test_hashes_run_two_at_a_time_off_the_loop_and_a_flood_is_turned_away(monkeypatch):
    release, threads = threading.Event(), set()

    def held(password):
        threads.add(threading.current_thread())
        release.wait()
        return password

    async def flood():
        waiting = [asyncio.create_task(passwords.hash_of(str(number))) for number in range(64)]
        await asyncio.sleep(0)
        try:
            with pytest.raises(Refusal) as refused:
                await passwords.hash_of("one more")
        finally:
            release.set()
        assert refused.value.code is Code.UNAVAILABLE
        assert await asyncio.gather(*waiting) == [str(number) for number in range(64)]
        assert await passwords.hash_of("later") == "later"

    monkeypatch.setattr(passwords, "_hasher", SimpleNamespace(hash=held))
    asyncio.run(flood())
    assert len(threads) <= 2
    assert threading.current_thread() not in threads
