"""Waiting for an Action, listing Actions, and reading their history."""

import asyncio
from concurrent.futures import ThreadPoolExecutor

import pytest

from askonce.server.embedded import EmbeddedServer
from askonce.server.features.actions.operations import reading
from tests.support.programs import eventually
from tests.support.server import Caller, data, http, message, new_source, refusal


@pytest.fixture
def waiting(server):
    """Starts a long poll, and returns its future once the server is holding it."""
    with ThreadPoolExecutor() as pool:

        def start(caller, action, **pin):
            before = server.service.signals.subscribers
            future = pool.submit(caller.read, action, wait_seconds=30, **pin)
            eventually(lambda: server.service.signals.subscribers > before)
            return future

        yield start


def every_page(caller, path, **query):
    found, cursor = [], None
    while True:
        page = caller.get(path, **query, **({"cursor": cursor} if cursor else {})).json()
        found += page["data"]
        if (cursor := page["next_cursor"]) is None:
            return found


def test_a_wait_outlasts_repeats_and_edits_and_returns_the_decision(source, person, waiting):
    action = source.ask(dedupe_key="k")
    unpinned = waiting(source, action)
    source.ask(dedupe_key="k")
    data(person.decide(data(source.patch(action, title="Edited")), "approve"))
    assert unpinned.result(timeout=20)["resolution_option_id"] == "approve"


def test_a_pinned_wait_returns_as_soon_as_the_content_is_anothers(source, waiting):
    mine = source.ask(dedupe_key="k", subject={"digest": 1})
    pinned = waiting(source, mine, content_fingerprint=mine["content_fingerprint"])
    source.ask(dedupe_key="k", subject={"digest": 1})
    source.ask(dedupe_key="k", subject={"digest": 2})
    assert (pinned.result(timeout=20)["status"], pinned.result()["subject"]) == ("open", {"digest": 2})


def test_a_decision_on_another_server_ends_a_wait(server, source, person, waiting):
    with EmbeddedServer(server.service.settings.data, server.service.settings.variables) as other:
        for action in (source.ask(), source.ask()):  # The slow poll could not end both in time.
            held = waiting(source, action)
            data(person.at(other.url).decide(action, "approve"))
            assert held.result(timeout=8)["status"] == "resolved"


def test_a_wait_ends_even_if_its_signal_is_lost(server, source, person, waiting, monkeypatch):
    held = waiting(source, action := source.ask())
    with monkeypatch.context() as deaf:
        deaf.setattr(server.service.signals, "_wake", lambda topics: None)
        data(person.decide(action, "approve"))
    asyncio.run(reading.wake_the_forgotten(server.service))
    assert held.result(timeout=20)["status"] == "resolved"


def test_a_wait_that_runs_out_returns_the_open_action(source):
    action = source.ask()
    assert source.read(action, wait_seconds=1)["status"] == "open"
    assert "wait_seconds" in message(source.get(f"/v1/source/actions/{action['id']}", wait_seconds=31))


def test_another_sources_or_environments_action_does_not_exist(server, source):
    action = source.ask()
    for stranger in (source.test, new_source(server)):
        path = f"/v1/source/actions/{action['id']}"
        reads = [stranger.get(path), stranger.get(f"{path}/events")]
        writes = [stranger.patch(action, title="X"), stranger.claim(action), stranger.report(action)]
        closes = [stranger.act(action, verb) for verb in ("cancel", "resolve")]
        assert {refusal(response) for response in reads + writes + closes} == {(404, "NOT_FOUND")}
        assert data(stranger.get("/v1/source/actions")) == []


def test_paging_gives_each_action_once_newest_first(source):
    ids = [source.ask()["id"] for _ in range(7)]
    assert [action["id"] for action in every_page(source, "/v1/source/actions", limit=3)] == ids[::-1]
    assert source.get("/v1/source/actions", limit=7).json()["next_cursor"] is None


def test_filters(source, person):
    old = data(source.act(source.ask(title="Straße 100%", dedupe_key="eu"), "cancel"))
    new = source.ask(title="Restart a_b", dedupe_key="eu", priority="urgent")
    other = source.ask(title="Restart axb")
    rehearsal = source.test.ask()
    for query, expected in [
        ({}, [other, new, old]),
        ({"status": "open"}, [other, new]),
        ({"priority": "urgent"}, [new]),
        ({"priority": "normal", "status": "open"}, [other]),
        ({"dedupe_key": "eu"}, [new, old]),
        ({"search": "STRASSE"}, [old]),
        ({"search": "%"}, [old]),
        ({"search": "a_b restart"}, [new]),
        ({"search": "' OR 1=1 --"}, []),
        ({"cursor": ""}, [other, new, old]),
    ]:
        for found in (
            source.get("/v1/source/actions", **query),
            person.get("/v1/me/actions", source_id=source.id, **query),
        ):
            assert [action["id"] for action in data(found)] == [action["id"] for action in expected], query
    assert (
        data(person.get("/v1/me/actions", source_id=source.id, environment="test"))[0]["id"]
        == rehearsal["id"]
    )
    assert message(source.get("/v1/source/actions", dedupe_key="")).startswith("dedupe_key: ")
    assert message(source.get("/v1/source/actions", state="open")).startswith("state: is not a field")


def test_events_come_in_order_across_pages(source, person):
    for title in "AABBA":
        action = source.ask(dedupe_key="k", title=title)
    data(person.decide(action, "approve"))
    events = every_page(source, f"/v1/source/actions/{action['id']}/events", limit=2)
    assert [(event["sequence"], event["action_version"]) for event in events] == [
        *zip(range(1, 6), range(1, 6), strict=True),
        (6, 5),
    ]
    assert events[-1]["actor"] == {"type": "user", "id": person.id, "name": person.email}
    assert person.events(action) == events
    assert "cursor" in message(source.get(f"/v1/source/actions/{action['id']}/events", cursor="x"))


def test_people_never_see_a_callback_url(source, person):
    url = "https://hooks.invalid/done?token=hush"
    action = source.ask(callback_url=url, approval_policy={"mode": "any"})
    assert action["callback_url"] == url
    assert "hush" not in str([person.read(action), person.events(action), person.get("/v1/me/actions").text])


def test_health_identity_and_unknown_routes(server, source, person):
    assert http().get(f"{server.url}/health").json()["status"] == "ok"
    assert data(source.test.get("/v1/whoami"))["environment"] == "test"
    assert data(person.get("/v1/whoami"))["name"] == person.email
    assert refusal(Caller(server.url, "ask_live_wrong").create()) == (401, "UNAUTHORIZED")
    assert refusal(http().post(f"{server.url}/v1/actions")) == (401, "UNAUTHORIZED")
    assert refusal(source.get("/v1/nothing")) == (404, "NOT_FOUND")
    wrong_verb = source.get("/v1/actions")
    assert (refusal(wrong_verb), wrong_verb.headers["allow"]) == ((405, "METHOD_NOT_ALLOWED"), "POST")
