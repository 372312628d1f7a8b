import re
import subprocess
from html import unescape
from itertools import product

import pytest

from askonce.server.embedded import EmbeddedServer
from askonce.server.features.inbox import lists as inbox
from tests.server.features.inbox.samples import path_of
from tests.support.pages import Html, Visitor, end_sessions, text_of
from tests.support.programs import require
from tests.support.server import data, new_person, new_source, unique


def ids_in(response):
    assert response.status_code == 200, response.text
    return re.findall(r'href="/actions/(\w+)', response.text)


def listed(client, source, view="mine", **query):
    return ids_in(client.get("/", params={"view": view, "source": source.id, **query}))


def every_page(client, address):
    found = []
    while address:
        page = client.get(address)
        found += ids_in(page)
        address = (more := re.search(r'href="([^"]+)" rel="next"', page.text)) and unescape(more[1])
    return found


def ids(*actions):
    return [action["id"] for action in actions]


def test_each_list_holds_its_own_kind(server, source, person, visitor):
    mine, others = source.ask(), source.ask(assignee_email=new_person(server).email)
    cancelled = data(source.act(source.ask(), "cancel"))
    silent = data(person.decide(source.ask(), "approve"))
    data(source.claim(silent, lease_seconds=1))
    server.advance_clock(2)
    trial = source.test.ask()

    assert listed(visitor, source) == ids(mine)
    assert listed(visitor, source, "open") == ids(others, mine)
    assert listed(visitor, source, "unknown") == ids(silent)
    assert listed(visitor, source, "history") == ids(silent, cancelled)
    assert listed(visitor, source, "history", result="cancelled") == ids(cancelled)
    assert listed(visitor, source, environment="test") == ids(trial)


def test_waiting_for_me_is_exactly_what_i_could_approve(server, person, visitor):
    two = [new_person(server), new_person(server)]
    look_alike = person.email.replace("-", "_")
    outcomes = set()
    for reviewers, lenient in product(([], two, [*two, person]), (False, True)):
        source = new_source(
            server, reviewer_user_ids=[one.id for one in reviewers], requester_may_approve=lenient
        )
        asked = [
            source.ask(),
            source.ask(assignee_email=two[0].email),
            *(source.ask(requested_by=name) for name in (person.email.upper(), person.id, look_alike)),
            source.ask(requested_by=person.email, options=[]),
            voted := source.ask(approval_policy={"mode": "quorum", "required_approvals": 2}),
        ]
        person.decide(voted, "approve")
        waiting = listed(visitor, source)
        for action in asked:
            could = person.decide(action, "approve" if action["options"] else None).is_success
            assert (action["id"] in waiting) == could, action
            outcomes.add(could)
    assert outcomes == {True, False}


def test_pages_go_from_most_urgent_to_least_and_miss_nothing(source, visitor, monkeypatch):
    monkeypatch.setattr(inbox, "PAGE_SIZE", 2)
    order = ["urgent", "high", "normal", "low"]
    asked = [source.ask(priority=priority) for priority in ["normal", "low", "urgent"] * 3]
    found = every_page(visitor, f"/?view=open&source={source.id}")
    asked.reverse()
    assert found == ids(*sorted(asked, key=lambda action: order.index(action["priority"])))


def test_search_and_filters(source, visitor):
    big = source.ask(title="Refund 100% of ORDER 7", priority="high")
    keyed = source.ask(title="Refund 100 euros", dedupe_key="Straße-7")
    assert listed(visitor, source, search=" order REFUND ") == ids(big)
    assert listed(visitor, source, search="100%") == ids(big)
    assert listed(visitor, source, search="strasse") == ids(keyed)
    assert listed(visitor, source, priority="normal", utm_source="mail") == ids(keyed)
    assert "Nothing matches" in text_of(visitor.get("/", params={"search": unique("absent")}))
    assert visitor.get("/?view=nope").status_code == 422


def test_an_entry_shows_its_priority_deadline_count_and_votes(server, source, person, visitor):
    for _ in range(3):
        action = source.ask(
            priority="urgent",
            dedupe_key="k",
            expires_in=600,
            approval_policy={"mode": "quorum", "required_approvals": 2},
            reviewer_emails=[person.email, new_person(server).email],
        )
    data(person.decide(action, "approve"))
    text = text_of(visitor.get("/", params={"view": "open", "source": source.id}))
    for words in ("Urgent", "asked 3 times", "expires", "1 of 2 approved", source.name):
        assert words in text


def test_a_restricted_action_is_hidden_everywhere_but_from_its_people(server, source, admin, visitor):
    named, word = new_person(server), unique("secret")
    seen = re.search(r'data-seen="(\w+)"', visitor.get("/?view=open").text)[1]
    action = source.ask(title=word, visibility="restricted", reviewer_emails=[named.email])
    # Not even a count has moved.
    assert visitor.get("/live", params={"view": "open", "seen": seen}).status_code == 204

    def places(client, views):
        queries = [{"view": view, "search": search} for view in views for search in ("", word)]
        pages = [client.get(path, params=query) for path in ("/", "/live") for query in queries]
        return [action["id"] in ids_in(page) for page in pages]

    assert not any(places(visitor, ["mine", "open"]))
    assert all(places(Visitor(server, named), ["mine", "open"]) + places(Visitor(server, admin), ["open"]))
    for path in (path_of(action), path_of(action) + "/live"):
        assert text_of(visitor.get(path)) == text_of(visitor.get("/actions/act_none"))
        assert word in Visitor(server, named).get(path).text

    data(source.claim(data(named.decide(action, "approve")), lease_seconds=1))
    server.advance_clock(2)
    assert not any(places(visitor, ["unknown", "history"]))
    assert all(places(Visitor(server, named), ["unknown", "history"]))


def test_counts_stop_early(server, source, visitor, monkeypatch):
    monkeypatch.setattr(inbox, "MANY", 3)
    for _ in range(4):
        source.ask()
    assert "<title>(2+) Inbox" in visitor.get("/").text


def test_polls_end_with_the_session(server, source, person, visitor):
    polls = ["/live", path_of(source.ask()) + "/live"]
    assert [visitor.get(poll).status_code for poll in polls] == [200, 200]
    end_sessions(server, person)
    assert [visitor.get(poll).url.path for poll in polls] == ["/sign-in", "/sign-in"]


def test_the_empty_inbox_shows_a_command_that_works(tmp_path):
    require("curl", "curl")
    with EmbeddedServer(tmp_path) as server:
        visitor = Visitor(server, new_person(server))
        command = unescape(re.search(r"<code>(curl.*?)</code>", visitor.get("/").text, re.DOTALL)[1])
        key = new_source(server).secret
        subprocess.run(f"ASKONCE_KEY={key}; export no_proxy='*'; {command}", shell=True, check=True)
        text = text_of(visitor.get("/"))
    assert "Ship build 42?" in text
    assert "curl" not in text


def test_history_goes_by_closing_time_and_can_be_filtered_by_result(
    server, source, person, visitor, monkeypatch
):
    monkeypatch.setattr(inbox, "PAGE_SIZE", 2)
    expired = source.ask(expires_in=60)
    rejected, approved = source.ask(), source.ask()
    answered, cancelled = source.ask(interaction={"type": "text", "label": "Why?"}), source.ask()
    for close in (
        lambda: source.act(cancelled, "cancel"),
        lambda: person.decide(approved, "approve"),
        lambda: person.decide(answered, response={"type": "text", "value": "Because"}),
        lambda: person.decide(rejected, "reject"),
    ):
        data(close())
        server.advance_clock(1)
    server.advance_clock(60)
    found = every_page(visitor, f"/?view=history&source={source.id}")
    assert found == ids(expired, rejected, answered, approved, cancelled)
    for result, actions in {
        "approved": [approved],
        "rejected": [rejected],
        "answered": [answered],
        "not_answered": [expired, cancelled],
        "expired": [expired],
    }.items():
        assert listed(visitor, source, "history", result=result) == ids(*actions)


def test_history_gives_the_verdict_the_label_and_every_voter(server, person, visitor):
    source, second = new_source(server, required_approvals=2), new_person(server)
    options = [{"id": "approve", "label": "Ship it"}, {"id": "reject", "label": "Hold back"}]
    for last in ("approve", "reject"):
        action = source.ask(title=last, options=options)
        data(person.decide(action, "approve"))
        data(second.decide(action, last))
    rejected, approved = (
        Html(entry).text for entry in visitor.get(f"/?view=history&source={source.id}").text.split("<li>")[1:]
    )
    assert f"“Ship it” approved by {person.email}, {second.email} Approved" in approved
    assert f"“Hold back” rejected by {second.email} votes for: {person.email} Rejected" in rejected


def test_search_finds_ids_gate_keys_and_names_however_they_are_accented(server, source, person, visitor):
    named = source.ask(title="Refund Müller in Łódź, at O\u2019Neill\u2019s café")
    gated = source.ask(gate={"key": "deploy-4f2a"})
    for search in (
        "muller",
        "MÜLLER",
        "Mu\u0308ller",
        "lodz",
        "o'neill cafe",
        named["id"],
        named["review_url"],
    ):
        assert listed(visitor, source, search=search) == ids(named), search
        assert [one["id"] for one in data(source.get("/v1/source/actions", search=search))] == ids(named)
    assert listed(visitor, source, search="Deploy-4F2A") == ids(gated)
    data(person.decide(named, "approve"))
    page = visitor.get("/", params={"search": named["id"]})
    assert (ids_in(page), "Nothing in this list matches" in text_of(page)) == (ids(named), True)


def test_one_sources_flood_is_folded_once_it_would_bury_another(empty_server, monkeypatch):
    monkeypatch.setattr(inbox, "PAGE_SIZE", 3)
    loud, quiet = new_source(empty_server), new_source(empty_server)
    visitor, other = Visitor(empty_server, new_person(empty_server)), new_person(empty_server)
    flood = [loud.ask(priority=priority) for priority in ("normal", "normal", "normal", "urgent")]
    loud.ask(visibility="restricted", assignee_email=other.email)
    assert every_page(visitor, "/") == ids(*reversed(flood))

    buried = quiet.ask(priority="low")
    for view in ("mine", "open"):
        page = visitor.get("/", params={"view": view})
        assert ids_in(page) == ids(buried)
        assert f"4 from {loud.name}" in text_of(page)
        assert "1 urgent" in text_of(page)
    assert every_page(visitor, f"/?source={loud.id}") == ids(*reversed(flood))
    assert ids_in(visitor.get("/?priority=urgent")) == ids(flood[-1])


def test_next_goes_through_a_flood_only_after_everyone_elses(empty_server, monkeypatch):
    monkeypatch.setattr(inbox, "PAGE_SIZE", 2)
    loud, quiet, elsewhere = (new_source(empty_server) for _ in range(3))
    person, other = new_person(empty_server), new_person(empty_server)
    buried = [quiet.ask(), quiet.ask()]
    flood = [loud.ask() for _ in range(3)]
    for _ in range(3):
        elsewhere.ask(assignee_email=other.email)
    visitor, asked = Visitor(empty_server, person), {action["id"]: action for action in buried + flood}
    page, order = visitor.get("/"), []
    assert "<title>(5) Inbox" in page.text
    while found := [one for one in ids_in(page) if one not in order]:
        order.append(found[0])
        data(person.decide(asked[found[0]], "approve"))
        page = visitor.get(f"/actions/{found[0]}")
    assert order == ids(*reversed(buried), *reversed(flood))


@pytest.mark.parametrize("path", ["/", "/runs", "/watches"])
def test_a_list_switches_between_live_and_test(visitor, path):
    def switch(address):
        nav = re.search(r'<nav class="switch".*?</nav>', visitor.get(address).text, re.S)[0]
        links = re.findall(r'href="([^"]+)"( aria-current)?[^>]*>(\w+)', nav)
        return {name: unescape(to) for to, _, name in links}, [name for _, is_on, name in links if is_on]

    addresses, current = switch(path)
    assert current == ["Live"]
    addresses, current = switch(addresses["Test"])
    assert (current, switch(addresses["Live"])[1]) == (["Test"], ["Live"])
