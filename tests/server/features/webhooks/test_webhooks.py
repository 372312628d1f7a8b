import hashlib
import hmac
import logging
from concurrent.futures import ThreadPoolExecutor

import pytest
import standardwebhooks

from askonce.client.errors import InvalidWebhook
from askonce.client.webhooks import verify_webhook
from askonce.protocol.fields import MAX_SUBJECT_BYTES
from askonce.protocol.webhooks import MAX_WEBHOOK_BYTES
from askonce.server.outbox import upkeep as deliveries
from tests.support.programs import eventually, free_port
from tests.support.receiver import Receiver
from tests.support.server import data, message, refusal, unique

DAY = 24 * 3600


def cancelled(source, url, **fields):
    return data(source.act(source.ask(callback_url=url, **fields), "cancel"))


def actionbox_signature(request, secret):
    signed = f"{request.headers['X-Actionbox-Timestamp']}.".encode() + request.body
    return f"v1={hmac.new(secret.encode(), signed, hashlib.sha256).hexdigest()}"


def test_a_decision_is_posted_and_signed_both_ways(source, person, receiver, admin):
    asked = source.ask(callback_url=f"{receiver.url}/hook?token=a%20b")
    decided = data(person.decide(asked, "approve", reason="Fine."))

    [request] = receiver.wait_for()
    webhook = standardwebhooks.Webhook(source.webhook_secret).verify(request.body, dict(request.headers))
    assert request.headers["X-Actionbox-Signature"] == actionbox_signature(request, source.webhook_secret)
    assert request.path == "/hook?token=a%20b"
    assert (webhook["id"], webhook["type"]) == (source.events(asked)[-1]["id"], "action.resolved")
    told = webhook["data"]
    assert (told.pop("action_id"), told.pop("omitted")) == (asked["id"], [])
    assert (told.pop("approved"), told.pop("rejected")) == (True, False)
    assert told == {name: decided[name] for name in told}
    assert told["receipt"]
    assert admin.settled(asked) == [("action.resolved", "sent")]


def test_during_a_rotation_a_receiver_may_hold_either_secret(server, source, admin):
    rotated = data(admin.write("POST", f"/v1/admin/sources/{source.id}/webhook-secrets", {}))
    old, new = source.webhook_secret, rotated["secret"]
    with Receiver(401) as receiver:
        admin.settled(cancelled(source, receiver.url))
        server.advance_clock(DAY + 1)
        cancelled(source, receiver.url)
        first, retry, afterwards = receiver.wait_for(3)
    for request, secret in (first, old), (retry, new), (afterwards, new):
        assert request.headers["X-Actionbox-Signature"] == actionbox_signature(request, secret)
    for secret in old, new:
        assert verify_webhook(first.body, first.headers, secret).data.status == "cancelled"
    with pytest.raises(InvalidWebhook):
        verify_webhook(afterwards.body, afterwards.headers, old)


def test_cancelling_and_expiring_are_posted_with_no_answer(server, source, receiver):
    cancelled(source.test, receiver.url)
    receiver.wait_for()
    source.ask(callback_url=receiver.url, expires_in=60)
    server.advance_clock(61)

    first = receiver.received[0].json
    last = eventually(lambda: [one.json for one in receiver.received if b"action.expired" in one.body])[0]
    assert (first["type"], first["data"]["environment"]) == ("action.cancelled", "test")
    assert [(one["data"]["response"], one["data"]["receipt"]) for one in (first, last)] == [(None, None)] * 2


def test_only_the_closing_is_posted_and_to_the_latest_ten_urls(source, person, receiver, admin):
    for number in [*range(12), 11]:
        asked = source.ask(
            dedupe_key="same", title=f"Build {number}", callback_url=f"{receiver.url}/{number}"
        )
    assert admin.log(asked) == []
    for _ in range(2):
        decided = data(person.decide(asked, "approve", key="replayed"))
    data(source.claim(decided))
    data(source.report(decided, worker_id="worker-1"))

    assert admin.settled(asked) == [("action.resolved", "sent")] * 10
    assert {request.path for request in receiver.received} == {f"/{number}" for number in range(2, 12)}


def test_a_failure_is_retried_with_the_same_body(server, source, admin):
    with Receiver((409, {"Retry-After": "600"})) as receiver:
        action = cancelled(source, receiver.url)
        failed = admin.failure(action)
        assert (failed["status"], failed["detail"]) == ("pending", "HTTP 409.")
        server.advance_clock(601)
        first, second = receiver.wait_for(2)
        assert first.body == second.body
        assert admin.settled(action) == [("action.cancelled", "sent")]


def test_retries_end_after_a_day_and_an_admin_can_resend(server, source, admin):
    with Receiver(*[500] * 100) as receiver:
        action = cancelled(source, receiver.url)
        admin.failure(action)
        server.advance_clock(DAY)
        assert admin.settled(action) == [("action.cancelled", "failed")]

        receiver.answers.clear()
        data(admin.write("POST", f"/v1/admin/deliveries/{admin.log(action)[0]['id']}/resend"), 202)
        assert admin.settled(action) == [("action.cancelled", "sent")]
        assert len({request.body for request in receiver.received}) == 1


def test_redirects_are_not_followed_and_cookies_not_kept(server, source, admin, receiver):
    with Receiver((307, {"Location": receiver.url, "Set-Cookie": "a=b"})) as first:
        action = cancelled(source, first.url)
        first.wait_for()
        server.advance_clock(40)
        assert admin.settled(action) == [("action.cancelled", "sent")]
    assert receiver.received == []
    assert [request.headers["Cookie"] for request in first.received] == [None] * len(first.received)


def test_a_hanging_receiver_delays_no_other(source, receiver):
    with Receiver() as hanging, ThreadPoolExecutor(8) as pool:
        hanging.hang()

        def ten_webhooks(_):
            key = unique("key")
            for _ in range(9):
                source.ask(dedupe_key=key, callback_url=f"{hanging.url}/{unique('resume')}")
            cancelled(source, f"{hanging.url}/last", dedupe_key=key)

        list(pool.map(ten_webhooks, range(8)))
        cancelled(source, receiver.url)
        receiver.wait_for()
        assert len(hanging.received) < 80
        hanging.release()
        hanging.wait_for(80)


@pytest.mark.parametrize("answer", ["approve", "reject"])
def test_the_largest_subject_crowds_out_the_receipt_but_not_the_verdict(source, person, receiver, answer):
    asked = source.ask(callback_url=receiver.url, subject={"script": "x" * (MAX_SUBJECT_BYTES - 13)})
    data(person.decide(asked, answer, reason="\x01" * 10_000))
    [request] = receiver.wait_for()
    told = request.json["data"]
    assert len(request.body) < MAX_WEBHOOK_BYTES
    assert (told["omitted"], told["receipt"], told["resolution_option_id"]) == (
        ["receipt", "subject"],
        None,
        answer,
    )
    assert (told["approved"], told["rejected"]) == (answer == "approve", answer == "reject")


def test_a_huge_answer_is_left_out(source, person, receiver):
    fields = [{"id": f"f{n}", "type": "text", "label": "Why", "max_length": 10_000} for n in range(30)]
    asked = source.ask(
        callback_url=receiver.url, interaction={"type": "form", "label": "Why", "fields": fields}
    )
    values = {field["id"]: "x" * 10_000 for field in fields}
    data(person.decide(asked, response={"type": "form", "values": values}))
    [request] = receiver.wait_for()
    assert len(request.body) < MAX_WEBHOOK_BYTES
    assert request.json["data"]["omitted"] == ["receipt", "response"]


def test_a_url_as_people_write_it_works(source, receiver):
    cancelled(source, f"HTTP://user:p%40ss@localhost:{receiver.port}/é x?q=1#part\n")
    [request] = receiver.wait_for()
    assert (request.path, request.headers["Authorization"]) == ("/%C3%A9%20x?q=1", "Basic dXNlcjpwQHNz")


@pytest.mark.parametrize(
    "url",
    ["http://127.0.0.2/s3cret", "http://[::1]/s3cret", "http:///s3cret", "http://127.0.0.1:99999/s3cret"],
)
def test_a_forbidden_or_broken_url_is_refused_at_create(source, url):
    response = source.create(callback_url=url)
    assert refusal(response) == (422, "VALIDATION_ERROR")
    assert message(response).startswith("callback_url")
    assert "s3cret" not in response.text


def test_the_url_is_in_no_log(source, admin, caplog):
    caplog.set_level(logging.INFO)
    port = free_port()
    action = cancelled(source, f"http://127.0.0.1:{port}/s3cret")
    failed = admin.failure(action)
    assert failed["detail"] == "The connection was refused: nothing listens on that port."
    eventually(lambda: failed["id"] in caplog.text)
    assert "s3cret" not in f"{failed} {caplog.text}"
    assert f":{port}" not in str(failed)


def test_old_deliveries_are_purged_in_steps(server, source, receiver, admin):
    def purge(limit):
        return server.service.database.transact(
            lambda tx: deliveries.purge(tx, tx.now_ms() + ahead_ms, limit)
        )

    actions = [cancelled(source, receiver.url) for _ in range(2)]
    assert all(map(admin.settled, actions))
    ahead_ms = 20 * DAY * 1000
    assert purge(1000) == 0
    with Receiver() as hanging:
        hanging.hang()
        waiting = cancelled(source, hanging.url)
        ahead_ms = 31 * DAY * 1000
        assert purge(1) == 1
        purge(1000)
        assert [len(admin.log(action)) for action in (*actions, waiting)] == [0, 0, 1]
