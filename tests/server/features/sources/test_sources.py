import random
import re
from itertools import pairwise

import pytest

from askonce.cli import main
from askonce.server.features.sources import store as sources
from tests.support.accounts import DAY, PASSWORD, update_user, use_link, works, write
from tests.support.cli import cli_runner
from tests.support.pages import Visitor, text_of
from tests.support.server import Caller, data, message, new_person, refusal, unique


def set_policy(admin, source, **policy):
    return write(admin, "PATCH", f"sources/{source.id}", {"policy": policy})


def rotate(admin, source, **body):
    added = data(write(admin, "POST", f"sources/{source.id}/keys", {"environment": "live", **body}), 201)
    return Caller(source.url, added["secret"], key_id=added["id"])


def test_a_retried_add_gives_the_same_secrets_and_one_source(admin):
    body, key = {"name": unique("Deploys")}, unique("key")
    first = data(admin.post("/v1/admin/sources", body, key=key), 201)
    assert data(admin.post("/v1/admin/sources", body, key=key), 201) == first | {"idempotent_replay": True}
    assert [one["name"] for one in data(admin.get("/v1/admin/sources"))].count(body["name"]) == 1
    assert data(admin.get(f"/v1/admin/sources/{body['name'].upper()}"))["id"] == first["id"]


def test_no_secret_is_stored_as_it_is(server, admin):
    added = data(write(admin, "POST", "sources", {"name": unique("source")}))
    invited = data(write(admin, "POST", "users", {"email": unique("a") + "@example.com", "with_token": True}))
    browser = use_link(server, invited["invite_url"])
    secrets = [added[name] for name in ("live_key", "test_key", "webhook_secret")]
    secrets += [invited["invite_url"][-48:], invited["token"], browser.cookies["askonce_session"], PASSWORD]

    stored = server.service.database.read(
        lambda db: repr([db.execute(f"SELECT * FROM {table}") for table in db.table_names()])
    )
    assert added["id"] in stored
    assert [secret for secret in secrets if secret in stored] == []


def test_names_are_unique_in_any_case_and_safe_to_print(admin, source):
    taken = {"name": f" {source.name.upper()}\n"}
    assert refusal(write(admin, "POST", "sources", taken)) == (409, "ALREADY_EXISTS")
    other = data(write(admin, "POST", "sources", {"name": unique("other")}))
    assert refusal(write(admin, "PATCH", f"sources/{other['id']}", taken)) == (409, "ALREADY_EXISTS")
    assert data(write(admin, "PATCH", f"sources/{source.id}", taken))["name"] == source.name.upper()
    for name in ("  ", "x" * 101, "red \x1b[31m", "a\u202eb"):
        assert refusal(write(admin, "POST", "sources", {"name": name})) == (422, "VALIDATION_ERROR")


def test_a_policy_set_by_email_holds_for_an_action_that_is_already_open(server, admin, source, person):
    second, outsider, action = new_person(server), new_person(server), source.ask()
    data(set_policy(admin, source, reviewer_user_ids=[person.email.upper(), second.id, second.email]))
    policy = data(set_policy(admin, source, required_approvals=2))["policy"]
    assert (policy["reviewer_user_ids"], policy["required_approvals"]) == ([person.id, second.id], 2)

    assert refusal(outsider.decide(action, "approve")) == (403, "FORBIDDEN")
    assert data(person.decide(action, "approve"))["status"] == "open"
    assert data(second.decide(action, "approve"))["status"] == "resolved"


def test_a_policy_that_cannot_be_met_is_refused(server, admin, source, person):
    gone = new_person(server)
    data(update_user(admin, gone, is_active=False))
    for email in ("typo@example.com", gone.email):
        assert email in message(set_policy(admin, source, reviewer_user_ids=[email]))
    too_few = set_policy(admin, source, reviewer_user_ids=[person.email, person.id], required_approvals=2)
    assert "2 must approve" in message(too_few)
    assert data(admin.get(f"/v1/admin/sources/{source.id}"))["policy"]["reviewer_user_ids"] == []


def test_losing_its_only_reviewer_never_opens_a_source_to_everyone(server, admin, source, person):
    data(set_policy(admin, source, reviewer_user_ids=[person.email]))
    data(update_user(admin, person, is_active=False))
    assert data(set_policy(admin, source, require_idempotency_key=True))["eligible_reviewer_count"] == 0
    assert refusal(admin.decide(source.ask(key="1"), "approve")) == (403, "FORBIDDEN")

    path = f"/admin/sources/{source.id}"
    answer = Visitor(server, admin).submit(path, path, name=source.name, required_approvals="1")
    assert answer.status_code == 422
    assert "Nothing can be approved" in text_of(answer)


def test_saving_a_stale_page_keeps_what_another_admin_has_changed(server, admin, source, person):
    data(set_policy(admin, source, allow_self_resolve=True))
    browser, path = Visitor(server, admin), f"/admin/sources/{source.id}"
    page = browser.get(path)
    tightened = {"reviewer_user_ids": [admin.id, person.id], "required_approvals": 2}
    policy = data(set_policy(admin, source, allow_self_resolve=False, **tightened))["policy"]
    page = browser.fill(page, path, name=" ")
    assert page.status_code == 422
    page = browser.fill(page, path, name=source.name, require_idempotency_key="on")
    assert "Saved" in text_of(page)
    assert data(admin.get(f"/v1{path}"))["policy"] == policy | {"require_idempotency_key": True}


def test_a_rotated_key_overlaps_and_the_new_one_carries_on_its_work(server, admin, source):
    first = source.ask(key="run-1")
    second = rotate(admin, source, overlap_seconds=3600)
    assert second.ask(key="run-1") == first | {"idempotent_replay": True}
    third = rotate(admin, source)
    assert [works(one) for one in (source, second, third)] == [True, True, True]
    server.advance_clock(3600)
    assert [works(one) for one in (source, second, third)] == [False, True, True]
    fourth = rotate(admin, source, overlap_seconds=0)
    assert [works(one) for one in (second, third, fourth, source.test)] == [False, False, True, True]


def test_a_revoked_key_stops_at_once_and_gets_no_replay(admin, source):
    key = rotate(admin, source)
    key.ask(key="run-1")
    other = data(write(admin, "POST", "sources", {"name": unique("other")}))
    assert refusal(write(admin, "DELETE", f"sources/{other['id']}/keys/{key.key_id}")) == (404, "NOT_FOUND")
    left = data(write(admin, "DELETE", f"sources/{source.id}/keys/{key.key_id}"))["keys"]
    assert [one["last_four"] for one in left] == [source.secret[-4:], source.test.secret[-4:]]
    assert refusal(key.create(key="run-1")) == (401, "UNAUTHORIZED")


def test_webhook_secrets_overlap_newest_first(server, admin, source):
    def signing():
        vault = server.service.vault
        return server.service.database.read(
            lambda db: sources.webhook_secrets(db, vault, source.id, db.now_ms())
        )

    def rotate_secret(**body):
        return write(admin, "POST", f"sources/{source.id}/webhook-secrets", body)

    second = data(rotate_secret())["secret"]
    assert signing() == [second, source.webhook_secret]
    server.advance_clock(DAY)
    assert signing() == [second]
    assert [rotate_secret().status_code for _ in range(5)] == [201, 201, 201, 201, 409]
    assert len(signing()) == 5
    assert [data(rotate_secret(overlap_seconds=0))["secret"]] == signing()


@pytest.fixture
def morning(server):
    """Keeps a test's Actions clear of midnight."""
    now = server.service.database.read(lambda db: db.now_ms()) / 1000
    server.advance_clock(DAY - now % DAY + 3600)


@pytest.mark.usefixtures("morning")
def test_activity_counts_each_day_and_times_only_peoples_decisions(server, admin, source, person):
    lookalike = {"closing": {"by": {"type": "user"}}, "actor": {"type": "user"}}
    asked = [source.ask(dedupe_key=key, metadata=lookalike) for key in "aaabcde"][2:]
    source.test.ask()
    data(source.act(asked[3], "resolve"))
    data(source.act(asked[4], "cancel"))
    for action, wait in zip(asked, (1000, 1000, 7000), strict=False):
        server.advance_clock(wait)
        data(person.decide(action, "approve"))
    server.advance_clock(DAY)
    source.ask()

    found = data(admin.get(f"/v1/admin/sources/{source.id}/activity", days=3))
    counts = [(day["questions"], day["merges"], day["decided"]) for day in found["days"]]
    assert counts == [(0, 0, 0), (5, 2, 3), (1, 0, 0)]
    assert 2000 <= found["median_seconds_to_decide"] < 3000
    page = Visitor(server, admin).get(f"/admin/sources/{source.id}")
    assert re.findall(r"<title>\d+ \w+: (\d+)</title>", page.text) == ["5", "1", "2"]
    assert re.search(r"Median time \d+\s\w+ 1 0 None \d+\s\w+ 5 2 33 min", text_of(page))


@pytest.mark.usefixtures("morning")
def test_the_median_of_many_waits_is_within_a_tenth(server, admin, source, person):
    waits = sorted(random.Random(1).sample(range(100, 2000), 21))
    asked = [source.ask() for _ in waits]
    for action, (earlier, wait) in zip(asked, pairwise([0, *waits]), strict=True):
        server.advance_clock(wait - earlier)
        data(person.decide(action, "approve"))
    [day] = data(admin.get(f"/v1/admin/sources/{source.id}/activity", days=1))["days"]
    assert (day["questions"], day["decided"]) == (21, 21)
    assert day["median_seconds_to_decide"] == pytest.approx(waits[10], rel=0.1)


def test_page_api_and_command_line_give_a_requester_one_refusal_until_the_policy_changes(
    server, admin, source, person
):
    action, browser = source.ask(requested_by=person.email.upper()), Visitor(server, person)
    path = f"/actions/{action['id']}"
    refused = message(person.decide(action, "approve"))
    assert refused == "You asked for this, so someone else must approve it."
    page = browser.submit(path, path, answer="approve")
    assert (page.status_code, refused in text_of(page)) == (403, True)

    command = ["decide", action["id"], "approve", "--fingerprint", action["fingerprint"]]
    shell = cli_runner(env={"ASKONCE_URL": server.url, "ASKONCE_KEY": person.secret})
    assert refused in shell.invoke(main, command).stderr
    assert source.read(action)["status"] == "open"
    data(set_policy(admin, source, requester_may_approve=True))
    shell.invoke(main, command)
    assert source.read(action)["resolved_by"] == person.id
