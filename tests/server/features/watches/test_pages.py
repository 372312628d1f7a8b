"""The pages of Watches."""

import re

import pytest

from tests.support.browser import broken_words, overflowing, serious_findings
from tests.support.pages import Html, Visitor, text_of
from tests.support.server import data, http, new_person, new_source
from tests.support.watches import ALL, DAY, HOUR, Job, advance_to


@pytest.fixture
def owner(server, admin):
    with Visitor(server, admin) as visitor:
        yield visitor


def test_the_list_puts_what_is_down_first_and_can_be_narrowed(source, visitor):
    mark = source.name
    (
        Job(source, name=f"{mark} a").send(),
        Job(source, name=f"{mark} b").send("0", b"ok").send("fail"),
        Job(source, name=f"{mark} 5%"),
    )
    Job(source.test, name=f"{mark} t")

    def listed(**query):
        return re.findall(
            rf"<bdi>{mark} (\S+)</bdi>", visitor.get("/watches", params={"search": mark, **query}).text
        )

    assert "1 of the last 2 runs succeeded" in visitor.get("/watches", params={"search": f"{mark} b"}).text
    assert listed() == ["b", "5%", "a"]
    assert (listed(status="new"), listed(environment="test"), listed(page=2)) == (["5%"], ["t"], [])
    assert listed(search=f"{mark.upper()} %") == ["5%"]


def test_an_incident_that_a_good_run_closed_tells_of_no_deadline(source, visitor):
    [incident] = Job(source).send("fail").send("success").incidents()
    said = text_of(visitor.get(f"/actions/{incident['id']}"))
    assert ("The server closed it" in said, "By the server" in said) == (True, True)
    assert not re.search("deadline|Not answered", said)


def test_a_watch_shows_its_next_times_its_runs_and_a_wrong_zone(server, source, visitor):
    advance_to(server, "2040-06-01 02:00:05Z")
    job = Job(source, cron_expression="0 2 * * *", timezone="Europe/Berlin")
    for _ in range(3):
        job.send("start")
        server.advance_clock(90)
        job.send("0", b"<script>copied</script>")
        server.advance_clock(DAY - 90)
    text = text_of(visitor.get(f"/watches/{job.id}"))
    assert re.findall(r"\w+ (\d) Jun 2040, 02:00 CEST", text) == list("56789")
    assert all(
        words in text for words in ("At 02:00 every day", "median 1 min 30 s", "<script>copied</script>")
    )
    hint = "Signals keep arriving 2 hours after their time"
    assert hint in text
    assert hint in job.incidents()[0]["description"]


def test_only_the_sources_reviewers_skip_pause_and_resume(server, person, visitor, admin):
    job = Job(new_source(server, reviewer_user_ids=[person.id])).send("fail")
    page, step = f"/watches/{job.id}", f"/watches/{job.id}/step"
    outsider = Visitor(server, new_person(server))
    assert step not in outsider.get(page).text
    fields = Html(outsider.get("/account").text).forms[0][1]
    assert outsider.post(step, data=fields | {"step": "pause"}).status_code == 403
    for name, status in [("skip", "healthy"), ("pause", "paused"), ("resume", "healthy")]:
        visitor.submit(page, step, step=name)
        assert job["status"] == status
    assert job.incidents()[0]["resolution_reason"] == f"{person.email} skipped this run."


def test_a_job_that_failed_while_paused_is_not_shown_as_healthy(source, visitor):
    job = Job(source).send()
    job.do("pause"), job.send("fail").do("resume")
    assert "Failed, skipped" in text_of(visitor.get(f"/watches/{job.id}"))


def test_an_admin_makes_edits_and_archives_a_watch(source, owner):
    typed = {"source_id": source.id, "name": "backup", "schedule": "0 25 * * *"}
    refused = owner.fill("/watches/new", "/watches/new", **typed, timezone="Berlin", grace_seconds="15")
    assert Html(refused.text).problems.keys() == {"timezone", "grace_seconds"}
    refused = owner.fill(refused, "/watches/new", timezone="utc", grace_seconds="1,5 Hours")
    assert "bad hour" in Html(refused.text).problems["schedule"]
    made = owner.fill(refused, "/watches/new", schedule_type="interval", schedule="1 day")
    url = re.search(r"http://\S+/hb/\w+", text_of(made))[0]
    assert http().post(url).status_code == 204

    [watch] = data(source.get(ALL))
    stale = owner.get(path := f"/watches/{watch['id']}")
    assert url not in stale.text
    data(source.request("PATCH", f"{ALL}/{watch['id']}", {"priority": "urgent"}))
    owner.fill(stale, path, max_runtime_seconds="2h")
    [watch] = data(source.get(ALL))
    saved = [watch[name] for name in ("interval_seconds", "grace_seconds", "max_runtime_seconds", "priority")]
    assert saved == [DAY, 1.5 * HOUR, 2 * HOUR, "urgent"]
    assert "Copy it now" in text_of(owner.submit(path, f"{path}/rotate"))
    assert http().post(url).status_code == 404
    owner.submit(path, f"{path}/archive")
    assert data(source.get(ALL)) == []


def test_the_pages_of_watches_and_runs_fit_a_small_phone_and_are_accessible(server, source, admin, browse):
    job = Job(
        source, name="x" * 200, cron_expression="0 2 * * *", runbook_url="https://wiki.example/" + "a" * 99
    )
    job.send("start").send().send("start").send("2", b"y" * 500)
    run = data(
        source.post("/v1/runs", {"external_id": "z" * 255, "agent_name": "triage", "title": "t" * 300})
    )
    data(
        source.request(
            "PATCH", f"/v1/source/runs/{run['id']}/progress", {"stage": "s" * 99, "checkpoint": "c" * 99}
        )
    )
    source.ask(run_id=run["id"])
    page = browse(admin, viewport={"width": 320, "height": 640})
    for path in (f"/watches?search={'x' * 9}", f"/watches/{job.id}", "/runs", f"/runs/{run['id']}"):
        assert page.goto(path).ok
        assert (path, overflowing(page), broken_words(page), serious_findings(page)) == (path, [], [], [])
