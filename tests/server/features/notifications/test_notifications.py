import re
import threading
from datetime import datetime, timedelta

import apprise
import pytest

from tests.support.programs import eventually, free_port
from tests.support.receiver import Receiver
from tests.support.server import data, http, message, new_person, new_source, refusal

DAY = 24 * 3600


@pytest.fixture(autouse=True)
def nothing_left_open(source):
    """A later test's destination would be reminded of it."""
    yield
    for action in data(source.get("/v1/source/actions", status="open", limit=100)):
        source.act(action, "cancel")


@pytest.fixture
def channel(admin, source, receiver):
    return admin.listen(receiver, source_id=source.id)


def titles(receiver):
    return [request.json["title"] for request in receiver.received]


def test_a_new_action_is_one_message_with_a_link(source, admin, channel, receiver):
    asked = source.ask(priority="urgent", expires_in=7200, description="confidential")
    assert admin.settled(channel) == [("new", "sent")]
    [told] = [request.json for request in receiver.received]
    assert told["title"] == "Ship build 42?"
    assert (
        told["message"] == f"From {source.name}. Priority: urgent. Expires in 2 hours.\n{asked['review_url']}"
    )


def test_repeats_replays_readings_and_tests_tell_nobody(server, source, person, admin, channel, receiver):
    month = {"Idempotency-Key-TTL": str(30 * DAY)}
    body = {"title": "Disk full", "dedupe_key": "disk"}
    asked = data(source.post("/v1/actions", body, key="run-1", headers=month))
    for reading in range(40):
        data(source.post("/v1/actions", body | {"metadata": {"used": reading}}))
    data(source.patch(asked, metadata={"used": 99}))
    source.test.ask()
    new_source(server).ask(expires_in=3600)
    assert admin.settled(channel) == [("new", "sent")]

    data(person.decide(asked, allow_repeats=True))
    server.advance_clock(3 * DAY)
    assert data(source.post("/v1/actions", body, key="run-1", headers=month))["id"] == asked["id"]
    assert admin.settled(channel) == [("new", "sent")]
    assert titles(receiver) == ["Disk full"]


def test_a_change_and_an_unknown_or_disputed_outcome_are_one_message_each(
    server, source, person, admin, channel, receiver
):
    source.ask(dedupe_key="ship")
    admin.settled(channel)
    changed = source.ask(dedupe_key="ship", title="Ship build 43?")
    admin.settled(channel)
    approved = data(person.decide(changed, "approve"))
    data(source.claim(approved))
    server.advance_clock(61)
    admin.settled(channel, 3)
    data(person.report(approved, "failed"))
    for _ in range(2):
        source.report(approved, worker_id="worker-1")
    assert len(admin.settled(channel, 4)) == 4
    assert (
        "the work failed, but its worker now reports that it succeeded."
        in receiver.received[3].json["message"]
    )
    assert titles(receiver) == [
        "Ship build 42?",
        "Changed: Ship build 43?",
        "Outcome unknown: Ship build 43?",
        "Outcome disputed: Ship build 43?",
    ]


@pytest.mark.parametrize(("expires_in", "reminded_after"), [(3600, 2700), (None, DAY), (7 * DAY, DAY)])
def test_an_unanswered_action_gets_one_reminder(
    server, source, admin, channel, receiver, expires_in, reminded_after
):
    asked = source.ask(expires_in=expires_in)
    admin.settled(channel)
    server.advance_clock(reminded_after - 200)
    assert admin.settled(channel) == [("new", "sent")]
    server.advance_clock(201)
    admin.settled(channel, 2)
    server.advance_clock(7 * DAY)
    assert admin.settled(channel) == [("new", "sent"), ("reminder", "sent")]
    assert titles(receiver)[1] == "Reminder: Ship build 42?"
    assert source.read(asked)["status"] == ("expired" if expires_in else "open")


def test_a_new_destination_is_reminded_of_what_is_already_open(server, source, admin, receiver):
    source.ask(title="Overdue")
    data(source.act(source.ask(title="Closed"), "cancel"))
    source.test.ask(title="A test")
    server.advance_clock(2 * DAY)
    source.ask(title="Recent", expires_in=3600)
    first = admin.listen(receiver, source_id=source.id)
    assert admin.settled(first) == [("reminder", "sent")]
    server.advance_clock(2701)
    admin.settled(first, 2)
    assert titles(receiver) == ["Reminder: Overdue", "Reminder: Recent"]

    second = admin.listen(receiver, source_id=source.id)
    assert admin.settled(second) == admin.settled(first) == [("reminder", "sent")] * 2


def test_a_reminder_follows_a_deadline_that_moved_while_there_was_no_destination(
    server, source, admin, channel, receiver
):
    asked = source.ask()
    admin.settled(channel)
    data(admin.write("DELETE", f"/v1/admin/destinations/{channel['id']}"))
    data(source.patch(asked, expires_in=3600))
    again = admin.listen(receiver, source_id=source.id)
    server.advance_clock(2800)
    assert admin.settled(again, 1) == [("reminder", "sent")]


def test_a_flood_becomes_a_digest_that_misses_nothing(server, source, admin, channel, receiver):
    for number in range(5):
        source.ask(title=f"Refund {number}")
        admin.settled(channel)
    flood = [source.ask(title=f"Refund {number}") for number in range(5, 30)]
    source.ask(title="The big one", priority="urgent")
    data(source.act(flood[0], "cancel"))
    server.advance_clock(60)

    assert sorted(admin.settled(channel)) == [("new", "sent")] * 30 + [("new", "skipped")]
    assert titles(receiver)[5:] == ["News of 25 Actions"]
    lines = receiver.received[-1].json["message"].splitlines()
    assert lines[:2] == ["25 new.", f"• The big one, from {source.name}"]
    assert lines[-2:] == ["…and 17 more.", server.url]


def test_a_digest_names_a_quiet_sources_question_however_loud_another_is(server, source, admin, receiver):
    everything, quiet = admin.listen(receiver), new_source(server)
    receiver.hang()
    source.ask()
    receiver.wait_for()
    for number in range(10):
        source.ask(title=f"Noise {number}", priority="urgent")
    asked = quiet.ask(title="The quiet one")
    receiver.release()
    admin.settled(everything)
    data(quiet.act(asked, "cancel"))
    line = f"• The quiet one, from {quiet.name}"
    assert line in receiver.received[1].json["message"].splitlines()
    [attempt] = admin.attempts(admin.log(asked)[0])
    assert attempt["text"] == f"News of 11 Actions\n11 new.\n{line}"


def test_a_resend_adds_to_the_log_and_the_log_keeps_what_was_sent(source, admin, channel, receiver):
    asked = source.ask(title="Ship 1?")
    admin.settled(channel)
    [first] = admin.log(channel)
    data(source.patch(asked, title="Ship 2?"))
    admin.settled(channel, 2)
    assert [one["action_title"] for one in admin.log(channel)] == ["Ship 1?", "Ship 2?"]

    assert refusal(admin.resend(first, "?unless_sent=true")) == (409, "INVALID_STATE")
    data(admin.resend(first))
    admin.settled(channel)
    data(source.act(asked, "cancel"))
    data(admin.resend(first))
    assert admin.settled(channel) == [("new", "sent"), ("changed", "sent")]
    kept = [(one["number"], one["status"], (one["text"] or "")[:7]) for one in admin.attempts(first)]
    assert kept == [(3, "skipped", ""), (2, "sent", "Ship 2?"), (1, "sent", "Ship 1?")]


def test_a_resend_leaves_an_attempt_that_is_under_way(source, admin, channel, receiver):
    receiver.hang()
    source.ask()
    receiver.wait_for()
    answer = data(admin.resend(admin.log(channel)[0]), 202)
    assert (answer["is_under_way"], answer["next_attempt_at"]) == (True, None)
    receiver.release()
    admin.settled(channel)
    assert len(receiver.received) == 1


def test_after_an_outage_the_log_gives_the_true_time_and_a_resend_goes_now(
    server, source, admin, channel, receiver
):
    receiver.answers += [500] * 5
    source.ask()
    [delivery] = admin.log(channel)
    for count in range(1, 6):
        eventually(lambda: len(admin.attempts(delivery)) >= count)  # noqa: B023
        server.advance_clock(2 ** (count - 1) * (count < 5))
    [waiting] = admin.log(channel)
    wait = datetime.fromisoformat(waiting["next_attempt_at"]) - datetime.fromisoformat(waiting["created_at"])
    assert wait >= timedelta(seconds=60)

    queued = data(admin.resend(delivery))
    assert queued["next_attempt_at"] == queued["updated_at"]
    assert admin.settled(channel) == [("new", "sent")]
    assert [one["status"] for one in admin.attempts(delivery)] == ["sent"] + ["failed"] * 5


def test_a_deactivated_persons_destination_says_so(server, admin, receiver):
    leaver = new_person(server)
    admin.listen(receiver, user_id=leaver.id)
    assert admin.destinations()[0]["problem"] is None
    data(admin.write("PATCH", f"/v1/admin/users/{leaver.id}", {"is_active": False}))
    assert admin.destinations()[0]["problem"] == "Its person is deactivated."


def test_people_hear_only_of_what_they_may_decide(server, source, admin, channel, receiver):
    named, requester, other = (new_person(server) for _ in range(3))
    own = [admin.listen(receiver, user_id=person.id) for person in (named, requester, other)]
    everything = admin.listen(receiver)

    def told(**fields):
        log = admin.log(source.ask(**fields))
        return {delivery["destination_id"] for delivery in log}

    assert told(requested_by=requester.email) == {one["id"] for one in (channel, everything, own[0], own[2])}
    assert told(reviewer_emails=[named.email], visibility="restricted") == {own[0]["id"]}


def test_visibility_is_checked_again_when_sending(server, source, person, admin, channel, receiver):
    receiver.hang()
    source.ask(title="In the way")
    receiver.wait_for()
    source.ask(dedupe_key="pay", title="Pay")
    source.ask(dedupe_key="pay", title="Salaries", visibility="restricted", reviewer_emails=[person.email])
    receiver.release()
    assert admin.settled(channel) == [("new", "sent"), ("new", "skipped")]
    assert titles(receiver) == ["In the way"]


def test_a_failed_message_is_retried(source, admin):
    with Receiver(500) as receiver:
        channel = admin.listen(receiver, source_id=source.id)
        source.ask()
        assert admin.settled(channel) == [("new", "sent")]
        assert titles(receiver) == ["Ship build 42?"] * 2


def test_a_later_message_covers_one_that_waits_for_its_retry(server, source, admin, channel, receiver):
    receiver.answers.append(500)
    source.ask(dedupe_key="ship")
    failed = admin.failure(channel)
    postpone = "UPDATE deliveries SET due_at_ms = due_at_ms + 3600000 WHERE id = ?"  # As after a long outage.
    server.service.database.transact(lambda tx: tx.execute(postpone, failed["id"]))
    source.ask(dedupe_key="ship", title="Ship build 43?")
    assert admin.settled(channel) == [("new", "sent"), ("changed", "sent")]
    assert sum("43" in title for title in titles(receiver)) == 1


def test_a_service_slower_than_apprise_expects_gets_one_message(
    source, admin, channel, receiver, monkeypatch
):
    monkeypatch.setattr(apprise.URLBase, "socket_read_timeout", 0.01)
    receiver.hang()
    source.ask()
    receiver.wait_for()
    threading.Timer(0.2, receiver.release).start()
    assert admin.settled(channel) == [("new", "sent")]
    assert len(receiver.received) == 1


@pytest.mark.parametrize(
    "to", ["gone@example.com,reviewer@example.com", "reviewer@example.com&cc=gone@example.com"]
)
def test_one_dead_mailbox_does_not_repeat_the_mail_to_the_others(source, admin, mail, to):
    team = admin.add(mail.url(to), source_id=source.id)
    source.ask()
    failed = admin.failure(team)
    assert (failed["status"], failed["detail"][:20]) == ("failed", "Only some recipients")
    assert failed["detail"].endswith("refused the recipient gone@example.com (SMTP 550).")
    assert [letter.recipients for letter in mail.received] == [["reviewer@example.com"]]


def test_an_encoded_word_in_a_title_is_not_decoded(source, admin, mail):
    admin.add(mail.url("reviewer@example.com"), source_id=source.id)
    source.ask(title="=?utf-8?b?4oCuZXZpbA==?=")
    assert mail.wait_for()[0]["Subject"].replace("\u200b", "") == "=?utf-8?b?4oCuZXZpbA==?="


def test_a_message_that_never_arrived_stays_a_failure(server, source, admin):
    with Receiver(*[500] * 10) as receiver:
        channel = admin.listen(receiver, source_id=source.id)
        asked = source.ask()
        admin.failure(channel)
        data(source.act(asked, "cancel"))
        server.advance_clock(60)
        assert admin.settled(channel) == [("new", "failed")]
    assert admin.destinations()[0]["last_delivery"]["detail"] == (
        "The service answered HTTP 500. Not tried again. The Action was already cancelled."
    )


def test_mail_keeps_the_title_as_text_and_its_link_changes_nothing(source, person, admin, mail):
    admin.add(mail.url(person.email), user_id=person.id)
    asked = source.ask(title="Déploy\r\nBcc: thief@example.com\x1b[2J\u202e <b>now</b>")
    [letter] = mail.wait_for()
    assert (letter.recipients, letter["Bcc"], letter.get_content_type()) == (
        [person.email],
        None,
        "text/plain",
    )
    subject = letter["Subject"].replace("\u200b", "")
    assert subject == "Déploy Bcc: thief@example.com<U+001B>[2J<U+202E> <b>now</b>"

    [link] = re.findall(r"http://\S+", letter.get_content())
    for method in ("HEAD", "GET"):
        scanned = http().request(method, link)
    assert (scanned.status_code, asked["id"] in scanned.headers["Location"]) == (303, True)
    assert len(source.events(asked)) == 1


def test_a_test_message_reports_what_happened_and_never_the_url(server, admin, receiver, caplog):
    def send_test(destination):
        queued = data(admin.write("POST", f"/v1/admin/destinations/{destination['id']}/test"), 202)
        done = data(admin.get(f"/v1/admin/deliveries/{queued['id']}", wait_seconds=30))
        return done["status"], done["detail"]

    working, dead = (
        admin.add(f"json://{receiver.address}/s3cret"),
        admin.add(f"json://127.0.0.1:{free_port()}/s3cret"),
    )
    receiver.answers.append((200, {"A malformed header": "makes urllib3 warn"}))
    assert send_test(working) == ("sent", None)
    assert send_test(dead)[1].startswith("The connection was refused")
    assert f"to {dead['id']}, attempt 1: The connection was refused" in caplog.text
    with Receiver() as elsewhere:
        receiver.answers.append((307, {"Location": elsewhere.url}))
        assert send_test(working)[1].startswith("The service answered HTTP 307. It redirects")
    assert elsewhere.received == []
    assert titles(receiver) == ["A test from askonce"] * 2

    def stored(db):
        return [
            db.execute(f"SELECT * FROM {table}")
            for table in ("destinations", "deliveries", "delivery_attempts", "admin_log")
        ]

    assert "s3cret" not in f"{admin.destinations()} {server.service.database.read(stored)} {caplog.text}"


def test_bad_destinations_are_refused_by_name(admin, source, channel, receiver):
    def add(**body):
        response = admin.write("POST", "/v1/admin/destinations", body)
        return response.status_code, message(response).partition(":")[0]

    url = f"json://{receiver.address}/"
    for broken in ("nonsense", "nope://host", "slack://short", "http://", "json://[", " "):
        assert add(url=broken) == (422, "url")
    assert add(url=url, source_id="src_none")[0] == add(url=url, user_id="usr_none")[0] == 404
    admin.add(url + "\n")
    assert add(url=url)[0] == add(url=url, source_id=source.id)[0] == 409


def test_own_destinations_keep_to_the_admins_list(source, person, admin, receiver, mail):
    def add(url):
        return person.post("/v1/me/destinations", {"url": url})

    data(admin.allow())
    assert refusal(add(f"json://{receiver.address}/me")) == (422, "VALIDATION_ERROR")
    assert refusal(admin.allow("json")) == (422, "VALIDATION_ERROR")
    data(admin.allow(f"JSON://{receiver.address}/", f"mailto://{mail.address}"))
    for url in (
        f"json://127.0.0.1:{free_port()}/me",
        f"json://{receiver.address}@127.0.0.2/me",
        f"json://{receiver.address}/me?redirect=yes",
        f"json://{receiver.address}/me?+Host=other",
        f"json://{receiver.address}/me?%20From=other",
        mail.url(person.email) + "&SMTP=127.0.0.2",
        "syslog://",
    ):
        assert "admin" in message(add(url)), url
    mine = data(add(f"json://{receiver.address}/me"), 201)
    data(add(mail.url(person.email)), 201)
    source.ask()
    assert admin.settled(mine) == [("new", "sent")]
    mail.wait_for()

    data(admin.allow())
    source.ask()
    assert "allowed no service" in data(person.get("/v1/me/destinations"))[0]["problem"]
    eventually(lambda: "allowed no service" in (admin.log(mine)[1]["detail"] or ""))
    assert len(receiver.received) == 1


def test_people_manage_only_their_own_destinations(server, source, person, admin, channel, receiver):
    mine, stranger = admin.listen(receiver, user_id=person.id), new_person(server)
    source.ask()
    [delivery] = admin.log(mine)
    assert [one["id"] for one in data(person.get("/v1/me/destinations"))] == [mine["id"]]
    assert data(person.get(f"/v1/me/deliveries/{delivery['id']}"))["action_title"] is None
    assert refusal(stranger.get(f"/v1/me/deliveries/{delivery['id']}")) == (404, "NOT_FOUND")
    for caller, destination in ((stranger, mine), (person, channel)):
        path = f"/v1/me/destinations/{destination['id']}"
        assert (
            refusal(caller.post(f"{path}/test"))
            == refusal(caller.request("DELETE", path))
            == (404, "NOT_FOUND")
        )
    statuses = [person.post(f"/v1/me/destinations/{mine['id']}/test").status_code for _ in range(11)]
    assert statuses == [202] * 10 + [429]
    data(person.request("DELETE", f"/v1/me/destinations/{mine['id']}"))
    assert data(person.get("/v1/me/destinations")) == []
