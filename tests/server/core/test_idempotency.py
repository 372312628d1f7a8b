"""A retry is not a second request."""

import asyncio
from concurrent.futures import ThreadPoolExecutor

import pytest

from askonce.server.core.retention import purge
from tests.support.server import OPTIONS, binding, data, message, new_source, refusal

DAY = 24 * 3600
REUSED = (409, "IDEMPOTENCY_KEY_REUSED")


def test_a_retry_gets_the_first_response_and_changes_nothing(source):
    first, again = source.create(key="k"), source.create(key="k")
    assert data(first, 201)["idempotent_replay"] is False
    assert data(again, 201) == data(first) | {"idempotent_replay": True}
    assert (first.headers.get("idempotent-replayed"), again.headers["idempotent-replayed"]) == (None, "true")
    assert len(data(source.get("/v1/source/actions"))) == len(source.events(data(first))) == 1


def test_a_replay_does_not_adopt_what_another_caller_merged_in(source, person):
    mine = source.ask(key="a", dedupe_key="prod", subject={"digest": 1})
    theirs = source.ask(key="b", dedupe_key="prod", subject={"digest": 2})
    data(person.decide(theirs, "approve"))
    assert source.ask(key="a", dedupe_key="prod", subject={"digest": 1}) == mine | {"idempotent_replay": True}
    assert data(source.create(key="b", dedupe_key="prod", subject={"digest": 2}), 200)["status"] == "open"


def test_spelling_does_not_make_another_request(source):
    first = data(
        source.post("/v1/actions", {"title": "T", "options": OPTIONS, "subject": {"a": 1, "b": 2}}, key="k")
    )
    respelled = b"""\xef\xbb\xbf{ "subject": {"b": 2, "a": 1},\r\n "priority": "normal", "description": "",
        "metadata": {}, "context": [], "dedupe_key": null, "on_expire": {"type": "return_expired"},
        "visibility": "workspace", "controls": [], "run_id": null, "title": "\\u0054", "options": [
        {"label": "Approve", "id": "approve", "style": "default"}, {"id": "reject", "label": "Reject"}]}\n"""
    assert data(source.post("/v1/actions/", respelled, key='"k"')) == first | {"idempotent_replay": True}


def test_one_instant_in_two_time_zones_is_one_request(source):
    year = int(source.ask()["created_at"][:4]) + 2
    first = source.ask(key="k", expires_at=f"{year}-01-01T12:00:00Z")
    assert source.ask(key="k", expires_at=f"{year}-01-01T14:00:00+02:00")["id"] == first["id"]


def test_another_body_path_or_method_under_the_key_is_refused(source):
    action, other = source.ask(key="k"), source.ask()
    assert refusal(source.create(key="k", title="Another")) == REUSED
    assert refusal(source.patch(action, key="k", title="Ship build 42?")) == REUSED
    data(source.act(action, "cancel", key="c"))
    assert refusal(source.act(other, "cancel", key="c")) == REUSED
    assert source.read(other)["status"] == "open"


def test_keys_are_scoped_by_source_and_environment(server, source):
    ids = {caller.ask(key="k")["id"] for caller in (source, source.test, new_source(server))}
    assert len(ids) == 3


def test_a_persons_keys_are_their_own(source, person, admin):
    first, second = source.ask(), source.ask()
    decided = data(person.decide(first, "approve", key="k"))
    assert data(person.decide(first, "approve", key="k")) == decided | {"idempotent_replay": True}
    assert data(admin.decide(second, "reject", key="k"))["idempotent_replay"] is False


@pytest.mark.parametrize("verb", ["patch", "resolve", "cancel", "decision", "outcome"])
def test_every_write_replays(source, verb):
    caller = source.test
    action = caller.ask()
    if verb == "outcome":
        data(caller.decide(action, "approve"))
    send = {
        "patch": lambda: caller.patch(action, key="k", expires_in=600),
        "decision": lambda: caller.decide(action, "approve", key="k"),
        "outcome": lambda: caller.report(action, key="k"),
    }.get(verb, lambda: caller.act(action, verb, key="k"))
    first = send()
    history = caller.events(action)
    assert data(send(), first.status_code) == data(first) | {"idempotent_replay": True}
    assert caller.events(action) == history


def test_a_refused_request_does_not_use_up_its_key(source):
    assert refusal(source.create(key="k", reviewer_emails=["nobody@example.com"]))[0] == 422
    assert data(source.create(key="k"), 201)["idempotent_replay"] is False


def test_key_length_and_the_empty_key(source):
    assert refusal(source.create(key="k" * 256)) == (400, "INVALID_IDEMPOTENCY_KEY")
    assert source.ask(key="k" * 255)["id"] == source.ask(key="k" * 255)["id"]
    assert source.ask(key="")["id"] != source.ask(key="")["id"]


def test_concurrent_duplicates_all_get_the_one_result(source):
    with ThreadPoolExecutor(20) as pool:
        results = list(pool.map(lambda _: data(source.create(key="k"), 201), range(20)))
    assert len({result["id"] for result in results}) == 1
    assert sum(not result["idempotent_replay"] for result in results) == 1


def test_a_key_lasts_a_day_or_as_long_as_asked(server, source):
    def ask(key, ttl=""):
        return source.post("/v1/actions", {"title": "T"}, key=key, headers={"Idempotency-Key-TTL": str(ttl)})

    day, short, long = (data(ask(*how))["id"] for how in [("day",), ("short", 5), ("long", 90 * DAY)])
    server.advance_clock(DAY - 60)
    assert (data(ask("day"))["id"], data(ask("short"))["id"]) == (day, short)
    server.advance_clock(61)
    assert data(ask("day"))["id"] != day
    assert data(ask("long"))["id"] == long
    for bad in (90 * DAY + 1, "-1", "soon"):
        assert refusal(ask("other", bad)) == (400, "INVALID_IDEMPOTENCY_KEY")
        assert "Idempotency-Key-TTL" in message(ask("other", bad))


def test_the_purge_removes_expired_keys_and_no_others(server, source):
    def stored_keys():
        return server.service.database.read(lambda db: db.execute("SELECT count(*) FROM idempotency_keys"))[
            0
        ][0]

    for number in range(3):
        source.ask(key=f"old-{number}")
    server.advance_clock(91 * DAY, run_timers=False)
    kept = source.ask(key="new")
    assert stored_keys() > 3
    asyncio.run(purge(server.service))
    assert stored_keys() == 1
    assert source.ask(key="new")["id"] == kept["id"]


def test_a_source_can_be_made_to_send_keys(server):
    strict = new_source(server, require_idempotency_key=True)
    assert refusal(strict.create()) == (400, "IDEMPOTENCY_KEY_REQUIRED")
    data(strict.act(strict.ask(key="k"), "cancel"))


def test_an_admins_write_needs_a_key_and_its_stored_secrets_are_sealed(server, admin):
    body = {"name": f"for {admin.id}"}
    assert refusal(admin.post("/v1/admin/sources", body)) == (400, "IDEMPOTENCY_KEY_REQUIRED")
    added = data(admin.post("/v1/admin/sources", body, key="k"), 201)
    assert data(admin.post("/v1/admin/sources", body, key="k"), 201)["live_key"] == added["live_key"]
    stored = server.service.database.read(lambda db: db.execute("SELECT data FROM idempotency_keys"))
    assert not [row for (row,) in stored if added["live_key"].encode() in row]


def test_what_a_key_asked_can_be_read_without_asking(source):
    assert refusal(source.get("/v1/source/asked", idempotency_key="k")) == (404, "NOT_FOUND")
    asked = source.ask(key="k")
    data(source.act(asked, "resolve", **binding(asked)))
    data(source.report(asked, key="outcome"))
    assert data(source.get("/v1/source/asked", idempotency_key="k")) | {"idempotent_replay": False} == asked
    assert refusal(source.get("/v1/source/asked", idempotency_key="outcome"))[0] == 404
    assert refusal(source.test.get("/v1/source/asked", idempotency_key="k"))[0] == 404
