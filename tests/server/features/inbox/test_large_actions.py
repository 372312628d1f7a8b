"""Lists and exports, when each Action is as large as it can be."""

import json

import pytest

from askonce.protocol.admin import AuditQuery
from askonce.server.features.actions.store import actions
from askonce.server.features.audit import operations as audit
from tests.support.pages import Visitor, text_of
from tests.support.server import data, new_person, new_source

LARGE = {"subject": {"plan": "s" * 200_000}, "description": "d" * 90_000, "metadata": {"log": "m" * 10_000}}


@pytest.fixture(scope="module")
def large(server):
    """A Source, a person, and five large Actions, of which they approved the first two."""
    source, person = new_source(server), new_person(server)
    asked = [source.ask(title=f"Plan {number}", **LARGE) for number in range(5)]
    for action in asked[:2]:
        data(person.decide(action, "approve", reason="r" * 9000))
    return source, person, [action["id"] for action in asked]


def test_an_api_list_stops_at_a_megabyte_and_its_cursor_misses_nothing(large):
    source, person, ids = large
    for caller, path, query in (
        (source, "/v1/source/actions", {}),
        (person, "/v1/me/actions", {"source_id": source.id}),
    ):
        pages = [caller.get(path, limit=100, **query)]
        while cursor := pages[-1].json()["next_cursor"]:
            pages.append(caller.get(path, limit=100, cursor=cursor, **query))
        assert max(len(page.content) for page in pages) < 2**20
        found = [action for page in pages for action in data(page)]
        assert [action["id"] for action in found] == ids[::-1]
        assert all(action["subject"] == LARGE["subject"] for action in found)


def test_a_list_page_reads_no_large_action(server, large, monkeypatch):
    source, person, _ = large
    monkeypatch.setattr(actions, "from_row", None)
    browser = Visitor(server, person)
    assert "Plan 4" in text_of(browser.get("/", params={"source": source.id}))
    history = text_of(browser.get("/", params={"source": source.id, "view": "history"}))
    assert (history.count("“Approve”"), history.count("Approved"), history.count(f"by {person.email}")) == (
        2,
        3,
        2,
    )


def test_a_list_follows_an_action_that_grows_and_shrinks(server, source, visitor):
    for title, fields in (("First", {}), ("Second", LARGE), ("Third", LARGE), ("Fourth", {})):
        source.ask(dedupe_key="k", title=title, **fields)
        assert title in text_of(visitor.get("/", params={"source": source.id}))


def test_an_export_comes_in_bounded_pieces_that_join_up(server, large):
    source, _, ids = large

    async def download(operator):
        return [chunk async for chunk in await audit.chunks(operator, AuditQuery(source_id=source.id))]

    chunks = server.operate(download)
    assert max(map(len, chunks)) < 2 * 2**20 < sum(map(len, chunks))
    entries = map(json.loads, b"".join(chunks).splitlines())
    steps = [(one["action_id"], one["type"]) for one in entries if "action_id" in one]
    assert steps == sorted(
        [(one, "action.created") for one in ids] + [(one, "action.resolved") for one in ids[:2]]
    )
