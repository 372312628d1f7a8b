"""What is uploaded comes back whole, to those who may see its Action, for as long as that is kept."""

import os
from concurrent.futures import ThreadPoolExecutor

import pytest

from askonce.server.core import retention
from askonce.server.features.attachments import store
from tests.ops.support import admin as run_admin
from tests.ops.support import opened, succeeds
from tests.support.attachments import PIECE, attach, block_of, download, plan, send_piece
from tests.support.pages import Visitor
from tests.support.server import data, message, new_person, new_source, refusal

DAY = 24 * 3600
PLAN = plan(5000)
NOT_FOUND, INVALID = (404, "NOT_FOUND"), (422, "VALIDATION_ERROR")


def stored_bytes(server, source):
    sql = """
        SELECT coalesce(sum(length(body)), 0) FROM attachment_chunks
        JOIN attachments ON id = attachment_id WHERE source_id = ?
    """
    return server.service.database.read(lambda db: db.execute(sql, source.id))[0][0]


def purge(server, after_days=0):
    server.advance_clock(after_days * DAY)
    while server.operate(lambda context: retention.purge(context.service)) < 1:
        pass


def progress(source, content):
    upload = data(send_piece(source, content, 0, data=None))
    return upload["status"], upload["received"]


@pytest.mark.parametrize("size", [1, PIECE, 2 * PIECE + 1])
def test_any_bytes_come_back_exactly(source, person, size):
    block = attach(source, content := os.urandom(size), title="plan.txt")
    action = source.ask(context=[block])
    assert action["context"] == [block]
    assert download(source, action, block).content == download(person, action, block).content == content


def test_it_is_stored_once_however_often_it_is_uploaded_or_shown(server, source):
    with ThreadPoolExecutor(4) as pool:
        [block, *_] = pool.map(lambda _: attach(source, PLAN), range(4))
    for action in (source.ask(context=[block, block]), source.gate("apply", context=[block])["action"]):
        assert download(source, action, block).content == PLAN
    assert (progress(source, PLAN), stored_bytes(server, source)) == (("stored", len(PLAN)), len(PLAN))


def test_an_upload_resumes_and_a_piece_out_of_turn_changes_nothing(source):
    assert progress(source, PLAN) == ("partial", 0)
    offsets = (PIECE, 0, 0, 2 * PIECE, PIECE)
    assert [data(send_piece(source, PLAN, at))["received"] // PIECE for at in offsets] == [0, 1, 1, 1, 2]
    assert progress(source, PLAN) == ("partial", 2 * PIECE)
    assert refusal(source.create(context=[block_of(PLAN)])) == INVALID
    assert data(send_piece(source, PLAN, 2 * PIECE))["status"] == "stored"


def test_other_bytes_never_stand_under_a_digest(server, source):
    block, forged = block_of(PLAN), PLAN.replace(b"web[7]", b"web[8]")
    *_, last = (send_piece(source, forged, at, digest=block["digest"]) for at in range(0, len(PLAN), PIECE))
    assert (refusal(last), block_of(forged)["digest"] in message(last)) == (INVALID, True)
    assert refusal(source.create(context=[block])) == INVALID
    assert download(source, source.ask(context=[attach(source, PLAN)]), block).content == PLAN
    purge(server)
    assert stored_bytes(server, source) == len(PLAN)


def test_a_bad_piece_is_refused_by_name(source):
    too_large = send_piece(source, b"x", 0, size=32 * 2**20 + 1, data=None)
    assert (refusal(too_large), "--pin" in message(too_large)) == ((413, "PAYLOAD_TOO_LARGE"), True)
    assert data(send_piece(source, b"x", 0, size=32 * 2**20, data=None))["status"] == "partial"
    bad = [
        ("offset", 5),
        ("offset", 9 * PIECE),
        ("data", "eA=="),
        ("data", "?"),
        ("size", 0),
        ("digest", "x"),
    ]
    for field, value in bad:
        body = {"offset": 0, field: value}
        refused = send_piece(source, PLAN, body.pop("offset"), **body)
        assert (refusal(refused), message(refused).startswith(field)) == (INVALID, True), message(refused)


def test_no_way_of_asking_can_name_an_absent_attachment(source):
    present, action = attach(source, b"here"), source.ask(dedupe_key="k")
    for absent in (block_of(b"absent"), present | {"size": 5}):
        context = [present, absent]
        for refused in (
            source.create(context=context),
            source.create(context=context, dedupe_key="k"),
            source.ask_gate("apply", context=context),
            source.patch(action, context=context),
        ):
            assert (refusal(refused), message(refused).startswith("context[1]: ")) == (INVALID, True)
    assert data(source.get("/v1/source/actions")) == [source.read(action)]
    assert source.read(action)["action_version"] == 1


def test_a_gate_stands_for_the_bytes_that_it_showed(source):
    source.gate("apply", context=[attach(source, b"one")])
    changed = source.ask_gate("apply", context=[attach(source, b"two")])
    assert refusal(changed) == (409, "IDEMPOTENCY_KEY_REUSED")


def test_another_source_or_environment_can_neither_use_nor_detect_it(server, source):
    block = attach(source, secret := b"a secret plan")
    action = source.ask(context=[block])
    for other in (new_source(server), source.test):
        assert progress(other, secret) == ("partial", 0)
        never_uploaded = block_of(b"x" * len(secret))
        assert other.create(context=[block]).json() == other.create(context=[never_uploaded]).json()
        assert refusal(download(other, action, block)) == NOT_FOUND
        assert refusal(download(other, other.ask(), block)) == NOT_FOUND


def test_only_those_who_may_see_the_action_can_read_it(server, source, person, admin):
    first, second, outsider = attach(source, b"first"), attach(source, b"second"), new_person(server)
    restricted = {"visibility": "restricted", "dedupe_key": "k"}
    action = source.ask(context=[first], reviewer_emails=[person.email], **restricted)

    def readers(block):
        address = f"/actions/{action['id']}/attachments/{block['digest']}"
        found = []
        for one in (person, outsider, admin):
            with Visitor(server, one) as browser:
                answers = [browser.get(address + more) for more in ("", "?search=s", "/download")]
            [status] = {answer.status_code for answer in (*answers, download(one, action, block))}
            found.append(status)
        return found

    assert (readers(first), readers(second)) == ([200, 404, 200], [404, 404, 404])
    assert refusal(download(outsider, source.ask(), first)) == NOT_FOUND
    source.ask(context=[second], reviewer_emails=[outsider.email], **restricted)
    assert (readers(first), readers(second)) == ([404, 404, 200], [404, 200, 200])
    assert download(source, action, first).content == b"first"


def test_it_is_kept_while_an_action_shows_or_showed_it_and_no_longer(database_url, tmp_path):
    with opened(tmp_path, {"ASKONCE_DATABASE_URL": database_url}) as server:
        source = new_source(server)
        showed, shared, renewed = (attach(source, content) for content in (b"1", b"22", b"4444"))
        attach(source, unnamed := PLAN * 2)
        data(send_piece(source, PLAN, 0))
        closed, still_open = source.ask(context=[showed]), source.ask(context=[shared])
        data(source.patch(closed, context=[shared]))
        data(source.act(closed, "cancel"))

        purge(server, after_days=0.9)
        assert stored_bytes(server, source) == 7 + len(unnamed) + PIECE
        assert progress(source, b"4444") == ("stored", 4)
        purge(server, after_days=0.9)
        assert stored_bytes(server, source) == 7
        purge(server, after_days=40)
        assert download(source, closed, showed).content == b"1"
        assert refusal(source.create(context=[renewed])) == INVALID

        server.operate(lambda context: retention.apply_retention(context.service, 30))
        purge(server, after_days=1.1)
        assert (stored_bytes(server, source), download(source, still_open, shared).content) == (2, b"22")


def test_it_counts_once_towards_the_sources_cap_until_it_is_purged(server):
    source, other = new_source(server, max_stored_bytes=len(PLAN) * 5 // 2), [PLAN + b"1", PLAN + b"2"]
    for content in (PLAN, PLAN, other[0]):
        attach(source, content)
    for refused in (send_piece(source, other[1], 0, data=None), send_piece(source, other[1], 0)):
        assert (refusal(refused), "max_stored_bytes" in message(refused)) == ((429, "RATE_LIMITED"), True)
    source.ask(context=[attach(source, PLAN)])
    purge(server, after_days=1.1)
    attach(source, other[1])
    assert refusal(send_piece(source, other[0], 0)) == (429, "RATE_LIMITED")


def test_the_purge_passes_over_what_an_action_is_just_naming(postgres, tmp_path, monkeypatch):
    with opened(tmp_path, {"ASKONCE_DATABASE_URL": postgres.new_database()}) as server:
        source, database, note_shown = new_source(server), server.service.database, store.note_shown
        block = attach(source, b"plan")

        def after_another_server_purges(tx, shown):
            later_ms = tx.now_ms() + 2 * DAY * 1000
            with ThreadPoolExecutor() as pool:
                pool.submit(database.transact, lambda other: store.purge(other, later_ms, 10)).result()
            note_shown(tx, shown)

        monkeypatch.setattr(store, "note_shown", after_another_server_purges)
        assert download(source, source.ask(context=[block]), block).content == b"plan"


def test_backup_restore_and_move_bring_it_along(postgres, tmp_path):
    with opened(tmp_path / "old", {}) as server:
        source = new_source(server)
        action = source.ask(context=[block := attach(source, PLAN)])
    on_postgres = {"ASKONCE_DATABASE_URL": postgres.new_database()}
    succeeds(run_admin("move", on_postgres["ASKONCE_DATABASE_URL"], ASKONCE_DATA=tmp_path / "old"))
    succeeds(run_admin("backup", tmp_path / "backup", ASKONCE_DATA=tmp_path / "old", **on_postgres))
    succeeds(run_admin("restore", tmp_path / "backup", ASKONCE_DATA=tmp_path / "new"))
    with opened(tmp_path / "new", {}) as server:
        assert download(source.at(server.url), action, block).content == PLAN
