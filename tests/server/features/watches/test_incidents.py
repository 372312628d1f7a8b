"""When a Watch opens an incident, when it must not, and how the incident ends."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from askonce.server.core import uptime
from askonce.server.embedded import EmbeddedServer
from tests.support.server import data, http, new_source
from tests.support.watches import DAY, HOUR, MINUTE, Job, stay_away


def blocks(action):
    return {block["type"]: block for block in action["context"]}


def test_a_missed_run_opens_one_incident_after_its_grace_and_a_success_closes_it(server, source):
    job = Job(
        source, grace_seconds=10 * MINUTE, priority="high", runbook_url="https://wiki.example/backup"
    ).send()
    assert (job.made["status"], job["status"]) == ("new", "healthy")
    server.advance_clock(HOUR + 9 * MINUTE)
    assert (job["derived_status"], job.incidents()) == ("late", [])
    server.advance_clock(2 * MINUTE)
    server.advance_clock(5 * HOUR)
    [incident] = job.incidents()
    assert (incident["title"], incident["priority"]) == (f"{job.name} has missed a run", "high")
    assert blocks(incident)["links"]["items"] == [{"label": "Runbook", "url": "https://wiki.example/backup"}]
    assert incident["open_url"] == job["page_url"]
    assert (job["status"], job["incident_kind"], job["incident_action_id"]) == (
        "down",
        "missed",
        incident["id"],
    )

    assert job.send("start")["status"] == "down"
    [closed] = job.send("success").incidents()
    assert (closed["status"], closed["resolved_by_type"], closed["response"]) == ("resolved", "system", None)
    assert (job["status"], job["incident_action_id"]) == ("healthy", None)
    assert [run["result"] for run in job.history()] == ["success", "missed", "success"]


def test_a_failure_carries_its_status_and_the_end_of_its_output_and_more_failures_add_nothing(source):
    job = Job(source).send("3", b"\xff" + "é".encode() * 500_000 + b"\x00\x1b[31mdisk full\x1b[0m!")
    [incident] = job.send("fail").send("1", b"again").incidents()
    assert incident["action_version"] == 1
    assert blocks(incident)["key_value"]["items"]["Exit status"] == 3
    assert blocks(incident)["logs"]["content"] == "é" * 5110 + "\ufffddisk full!"
    assert [action["status"] for action in job.send("0").send("fail").incidents()] == ["open", "resolved"]


def test_an_incident_for_a_missed_run_takes_the_output_of_the_failure_that_follows(server, source):
    job = Job(source).send()
    server.advance_clock(2 * HOUR)
    [incident] = job.send("fail", b"no such host").incidents()
    assert (incident["title"], blocks(incident)["logs"]["content"]) == (
        f"{job.name} has failed",
        "no such host",
    )


def test_a_run_may_pass_the_next_time_but_not_its_longest_runtime(server, source):
    job = Job(source, max_runtime_seconds=3 * HOUR).send("start")
    server.advance_clock(3 * HOUR - MINUTE)
    assert (job["derived_status"], job.incidents()) == ("running", [])
    server.advance_clock(2 * MINUTE)
    assert job["incident_kind"] == "timeout"
    [run] = job.send().history()
    assert (run["result"], run["duration_ms"] // 60_000) == ("success", 181)
    assert job["status"] == "healthy"


def test_a_job_that_always_starts_and_never_ends_is_noticed(server, source):
    job = Job(source)
    for _ in range(2):
        job.send("start")
        server.advance_clock(HOUR)
    assert job["incident_kind"] == "timeout"


def test_a_hung_run_is_noticed_though_a_later_one_ends(server, source):
    job = Job(source, max_runtime_seconds=10 * MINUTE)
    for signal, key in [("start", "hung"), ("start", "quick"), ("success", "quick")]:
        job.report(signal, run_key=key)
    server.advance_clock(11 * MINUTE)
    assert [run["result"] for run in job.history()] == ["success", "timeout"]


def test_a_start_that_its_own_end_has_overtaken_counts_for_nothing(server, source):
    job = Job(source, max_runtime_seconds=MINUTE)
    for signal in ("success", "start", "success"):
        job.report(signal, run_key="one")
    server.advance_clock(2 * MINUTE)
    assert (job["derived_status"], len(job.history())) == ("healthy", 1)


def test_a_job_that_never_comes_is_given_a_day_to_be_set_up(server, source):
    job = Job(source)
    server.advance_clock(DAY)
    assert (job["status"], job["armed_at"]) == ("new", None)
    server.advance_clock(2 * HOUR)
    assert [incident["title"] for incident in job.incidents()] == [f"{job.name} has never run"]


def test_skipping_waits_for_the_next_run_and_pausing_for_none(server, source, person):
    job = Job(source).send("fail")
    data(person.decide(job.incidents()[0], "skip"))
    assert job["status"] == "healthy"
    server.advance_clock(2 * HOUR)
    missed, _ = job.incidents()
    data(person.decide(missed, "pause"))
    server.advance_clock(DAY)
    assert (job.send("fail")["status"], len(job.incidents())) == ("paused", 2)

    server.advance_clock(DAY)
    assert job.do("resume")["derived_status"] == "healthy"
    server.advance_clock(2 * HOUR)
    assert job["incident_kind"] == "missed"


@pytest.mark.parametrize("ending", ["skip", "pause", "archive", "cancel"])
def test_a_watch_and_its_incident_end_together(server, source, ending):
    job = Job(source, max_runtime_seconds=1).send("start")
    server.advance_clock(2)
    if ending == "archive":
        assert source.request("DELETE", job.path).status_code == 204
    elif ending == "cancel":
        data(source.act(job.incidents()[0], "cancel"))
    else:
        job.do(ending)
    server.advance_clock(MINUTE)
    [incident] = job.incidents()
    assert (incident["status"] != "open", job["incident_action_id"], job["incident_kind"]) == (
        True,
        None,
        None,
    )


def test_another_source_cannot_pause_a_watch_by_imitating_its_incident(server, source, person):
    job = Job(source).send()
    options = [{"id": "pause", "label": "Pause"}]
    data(person.decide(new_source(server).ask(dedupe_key=f"incident:{job.id}", options=options), "pause"))
    assert job["status"] == "healthy"


def test_where_questions_need_votes_an_incident_is_a_notice_that_one_person_can_skip(server, person):
    job = Job(new_source(server, required_approvals=2)).send("fail")
    data(person.decide(job.incidents()[0]))
    assert job["status"] == "healthy"


@pytest.mark.parametrize("is_noted", [True, False])
def test_after_an_outage_jobs_get_their_grace_again(tmp_path, database_url, is_noted):
    with EmbeddedServer(tmp_path, {"ASKONCE_DATABASE_URL": database_url}) as server:
        source = new_source(server)
        back, gone, overlong = Job(source).send(), Job(source).send(), Job(source, max_runtime_seconds=60)
        overlong.send("start")
        stay_away(server, 3 * HOUR)
        if not is_noted:
            server.advance_clock(0)
        server.operate(lambda context: uptime.keep_marking(context.service))
        server.advance_clock(4 * MINUTE)
        assert data(source.get("/v1/source/actions")) == []
        back.send(), overlong.send()
        server.advance_clock(2 * MINUTE)
        [incident] = data(source.get("/v1/source/actions"))
        assert incident["id"] == gone["incident_action_id"]
        assert "askonce was not running from" in incident["description"]


def test_nightly_restarts_put_no_incident_off_for_ever(empty_server):
    job = Job(new_source(empty_server), grace_seconds=2 * DAY).send()
    for _ in range(6):
        stay_away(empty_server, MINUTE)
        empty_server.operate(lambda context: uptime.keep_marking(context.service))
        empty_server.advance_clock(DAY)
    assert job["incident_kind"] == "missed"


def test_two_servers_open_one_incident_and_survive_a_recovery_that_meets_a_decision(
    server, source, person, tmp_path
):
    settings = server.service.settings
    variables = {"ASKONCE_DATABASE_URL": settings.database_url, "ASKONCE_SECRET_KEY": settings.secret_key}
    with EmbeddedServer(tmp_path, variables) as other, ThreadPoolExecutor(8) as pool:
        other.advance_clock(server.service.database.clock_offset_ms / 1000, run_timers=False)
        jobs = [Job(source).send() for _ in range(4)]
        list(pool.map(lambda one: one.advance_clock(2 * HOUR), [server, other]))
        for job in jobs:
            [incident] = job.incidents()
            deciding = pool.submit(person.at(other.url).decide, incident, "skip")
            assert http().post(job.url).status_code == 204
            assert deciding.result().status_code in (200, 409)
            assert (job["status"], source.read(incident)["status"]) == ("healthy", "resolved")
