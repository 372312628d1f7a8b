"""Deliveries that share a row look and behave as if each had its own."""

from contextlib import closing
from unittest.mock import Mock

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from msgspec.structs import replace

from askonce.db import Database
from askonce.protocol.notifications import DeliveryQuery
from askonce.server.core import retention
from askonce.server.core.replies import Reply
from askonce.server.features.actions.store.outlines import outlines
from askonce.server.features.notifications import queueing
from askonce.server.features.notifications.store import delivery_log, destinations
from askonce.server.maintenance import copying
from askonce.server.outbox import bundles, courier, hold, store, upkeep
from askonce.server.outbox.pacing import SENT, SendResult
from askonce.server.outbox.store import Parcel, Queued
from tests.ops.support import METRICS_TOKEN, metric
from tests.support.programs import eventually
from tests.support.server import data, refusal, unique

DAY = 24 * 3600


@pytest.fixture(scope="module")
def variables():
    return {"ASKONCE_METRICS_TOKEN": METRICS_TOKEN}


@pytest.fixture
def overdue(server, source):
    """A new destination is reminded of them all in one commit."""
    asked = [source.ask(title=f"Refund {number}") for number in range(12)]
    server.advance_clock(2 * DAY)
    yield asked
    for action in asked:
        source.act(action, "cancel")


def rows(server, sql, *values):
    return server.service.database.read(lambda db: db.execute(sql, *values))


def rows_for(server, destination):
    return len(rows(server, "SELECT 1 FROM deliveries WHERE lane = ?", destination["id"]))


def test_each_action_of_a_shared_row_has_its_own_fate_in_the_log(server, source, admin, overdue, receiver):
    receiver.hang()
    receiver.answers.append(500)
    channel = admin.listen(receiver, source_id=source.id)
    receiver.wait_for()
    queued = {one["action_id"]: one["id"] for one in admin.log(channel)}
    assert (len(queued), rows_for(server, channel)) == (12, 1)
    assert metric(server.url, "deliveries_pending") == server.service.database.read(hold.waiting) == 12
    assert data(admin.resend(admin.log(channel)[0]))["is_under_way"]

    data(source.act(overdue[0], "cancel"))
    receiver.release()
    admin.failure(channel)
    server.advance_clock(1)
    assert sorted(admin.settled(channel)) == [("reminder", "failed")] + [("reminder", "sent")] * 11
    assert [one.json["title"] for one in receiver.received] == ["News of 12 Actions", "News of 11 Actions"]
    assert {one["action_id"]: one["id"] for one in admin.log(channel)} == queued
    assert metric(server.url, "deliveries_failed") == 1
    for action in overdue[1:]:
        [delivery] = admin.log(action)
        assert data(admin.get(f"/v1/admin/deliveries/{delivery['id']}")) == delivery
        assert (delivery["action_title"], delivery["detail"]) == (action["title"], "In a digest.")
        sent, failed = admin.attempts(delivery)
        assert (sent["status"], failed["status"]) == ("sent", "failed")
        line = f"• Reminder: {action['title']}, from {action['source_name']}"
        is_named = line in receiver.received[1].json["message"].splitlines()
        assert sent["text"].splitlines() == ["News of 11 Actions", "11 still waiting.", *[line] * is_named]
    for nothing in (bundles.row_of(delivery["id"]), f"{bundles.row_of(delivery['id'])}-12", "dlv_-x"):
        assert refusal(admin.resend({"id": nothing})) == (404, "NOT_FOUND")


def test_a_resend_sends_one_action_of_a_shared_row(source, admin, overdue, receiver):
    channel = admin.listen(receiver, source_id=source.id)
    admin.settled(channel)
    unnamed = next(one for one in admin.log(channel) if "•" not in admin.attempts(one)[0]["text"])
    assert data(admin.resend(unnamed), 202)["id"] == unnamed["id"]
    assert admin.settled(channel) == [("reminder", "sent")] * 12
    assert [one.json["title"] for one in receiver.received[1:]] == [f"Reminder: {unnamed['action_title']}"]
    assert [one["id"] for one in admin.log(channel) if one["attempts"] == 2] == [unnamed["id"]]
    assert len(admin.attempts(unnamed)) == 2


@pytest.mark.parametrize("count", [1, 12])
def test_a_later_message_covers_its_part_of_what_waits(server, source, admin, overdue, receiver, count):
    """The eight that the failed digest named have rows of their own, and the rest share one."""

    def remind(commit, caller):
        theirs = [one for one in destinations.audiences(commit.db) if one.destination_id == channel["id"]]
        queueing.tell(commit, "reminder", outlines(commit.db, again), theirs, commit.now_ms)
        return Reply.of(None)

    async def commit_it(context):
        await context.transact(remind)

    receiver.answers.append(500)
    channel = admin.listen(receiver, source_id=source.id)
    admin.failure(channel)
    postpone = "UPDATE deliveries SET due_at_ms = due_at_ms + 3600000 WHERE lane = ?"
    server.service.database.transact(lambda tx: tx.execute(postpone, channel["id"]))
    by_text = sorted(admin.log(channel), key=lambda one: "•" in admin.attempts(one)[0]["text"])
    ids = [one["action_id"] for one in by_text]
    again = ids[:count]
    server.operate(commit_it)
    eventually(lambda: admin.log(channel)[-1]["status"] == "sent")
    assert {one["action_id"] for one in admin.log(channel) if one["status"] == "pending"} == set(ids[count:])
    server.advance_clock(3700)
    assert admin.settled(channel) == [("reminder", "sent")] * (12 + count)
    assert {len(admin.attempts(one)) for one in admin.log(channel)[:12]} == {2}


def test_a_copy_of_the_database_has_the_same_log(server, source, admin, overdue, receiver, tmp_path):
    channel = admin.listen(receiver, source_id=source.id)
    admin.settled(channel)
    with (
        closing(Database(f"sqlite:///{tmp_path}/copy.db")) as copied,
        copying.transaction(server.service.database, writes=False) as old,
        copying.transaction(copied, writes=True) as new,
    ):
        copying.copy(old, new, Mock())
        logs = [delivery_log.newest(db, DeliveryQuery(destination_id=channel["id"]), 50) for db in (old, new)]
    assert (logs[1], len(logs[1])) == (logs[0], 12)


def test_a_digest_takes_whole_rows_up_to_its_size(server, source, admin, receiver, monkeypatch):
    monkeypatch.setattr(bundles, "SIZE", 6)
    monkeypatch.setattr(courier, "_DIGEST_SIZE", 13)
    monkeypatch.setattr(store, "_FIRST_LOOK", 1)
    asked = [source.ask() for _ in range(18)]
    server.advance_clock(2 * DAY)
    assert len(admin.settled(admin.listen(receiver, source_id=source.id))) == 18
    assert [one.json["title"] for one in receiver.received] == ["News of 12 Actions", "News of 6 Actions"]
    for action in asked:
        source.act(action, "cancel")


def test_places_that_retention_took_meanwhile_are_not_logged_as_sent(
    server, source, admin, overdue, receiver
):
    receiver.hang()
    receiver.answers.append(500)
    channel = admin.listen(receiver, source_id=source.id)
    receiver.wait_for()
    server.service.database.transact(lambda tx: tx.execute("DELETE FROM bundles"))
    receiver.release()
    admin.failure(channel)
    server.advance_clock(1)
    assert admin.settled(channel) == [("reminder", "sent")] * 8  # The named ones had left the shared row.
    shared = "SELECT status FROM deliveries WHERE lane = ? AND places IS NOT NULL"
    assert rows(server, shared, channel["id"]) == [("failed",)]


def test_retention_waits_for_a_shared_row_and_then_leaves_nothing(server, source, admin, overdue, receiver):
    def sweep():
        server.operate(lambda context: retention.apply_retention(context.service, 1))

    def purge(tx):
        for step in upkeep.HOOKS.purges:
            while step(tx, tx.now_ms() + 31 * DAY * 1000, 1):  # As through a backlog, a little at a time.
                pass

    receiver.hang()
    channel = admin.listen(receiver, source_id=source.id)
    receiver.wait_for()
    for action in overdue[1:]:
        data(source.act(action, "cancel"))
    server.advance_clock(10 * DAY)
    sweep()
    server.service.database.transact(purge)
    assert {one["action_title"] for one in admin.log(channel)} == {one["title"] for one in overdue}

    receiver.release()
    admin.settled(channel)
    sweep()
    assert [one["action_id"] for one in admin.log(channel)] == [overdue[0]["id"]]
    texts = "SELECT title, text FROM delivery_attempts JOIN deliveries ON id = delivery_id WHERE lane = ?"
    assert "Refund" not in str(rows(server, texts, channel["id"])).replace("Refund 0", "")
    server.service.database.transact(purge)
    assert rows(server, "SELECT * FROM bundles") == []


RESULTS = [SENT, SendResult("failed", "No."), SendResult("skipped", "Old."), replace(SENT, title="A title")]


@settings(max_examples=12)
@given(st.sampled_from([1, 5, 6, 63, 64, 70]), st.integers(1, 4), st.randoms(use_true_random=True))
def test_shared_rows_give_the_same_log_as_single_ones(server, count, kinds, random):
    """No channel has these lanes, so the test is their courier."""
    subjects = [unique("thing") for _ in range(count)]
    heard = [subjects, random.sample(subjects, count // 2)]
    rounds = [{one: random.choice(RESULTS[:kinds]) for one in subjects} for _ in range(3)]

    def attempt(tx, lane, result_of, now_ms):
        due = store.lock_due(tx, lane, now_ms, 1000)
        store.lease(tx, due, now_ms + 1)
        if due:
            [parcel] = bundles.unpack(tx, [Parcel(lane, now_ms + 1, due)])
            ended = parcel, [result_of[one.subject_id] for one in parcel.deliveries]
            store.settle(tx, [bundles.repack(tx, ended)], now_ms)

    def log(tx, lane):
        paged = []
        while page := delivery_log.newest(
            tx, DeliveryQuery(destination_id=lane, cursor=paged[-1].id if paged else None), 7
        ):
            paged += page
        ids = [one.id for one in paged]
        assert ids == sorted(set(ids), reverse=True)
        sql = f"SELECT own_id, own_subject_id FROM {bundles.SINGLES} WHERE recipient_id = ?"
        subject_of = dict(tx.execute(sql, lane))
        return sorted(
            (
                subject_of[one.id],
                one.status,
                one.detail,
                one.action_title,
                delivery_log.attempts_of(tx, one.id),
            )
            for one in paged
        )

    def run(tx):
        commit = Mock(db=tx, now_ms=tx.now_ms())
        shared, single = ([unique("none_") for _ in heard] for _ in range(2))
        bundles.add(
            commit, {Queued(to, "new", 0, None, to): own for to, own in zip(shared, heard, strict=True)}
        )
        for lane, own in zip(single, heard, strict=True):
            store.add(commit, [Queued(lane, "new", 0, one, lane) for one in own], retry_for_ms=10**6)
        for number, result_of in enumerate(rounds):
            for lane in shared + single:
                attempt(tx, lane, result_of, number * 10_000)
        logs = [[log(tx, lane) for lane in lanes] for lanes in (shared, single)]
        tx.execute("DELETE FROM deliveries WHERE lane > 'none' AND lane < 'nonf'")
        return logs

    shared, single = server.service.database.transact(run)
    assert shared == single
    assert [len(one) for one in shared] == [len(one) for one in heard]
