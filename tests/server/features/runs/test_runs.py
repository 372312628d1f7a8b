"""Runs: their progress, their stalls and their questions."""

from concurrent.futures import ThreadPoolExecutor

import actionbox
import pytest

from askonce.server.core import retention, uptime
from tests.support.pages import Visitor, text_of
from tests.support.server import OPTIONS, data, message, new_person, new_source, refusal, unique
from tests.support.watches import stay_away

ALL = "/v1/source/runs"


def start(source, **fields):
    return source.post(
        "/v1/runs", {"external_id": unique("task"), "agent_name": "triage", "title": "Fix 7", **fields}
    )


def progress(source, run, **fields):
    return source.request("PATCH", f"{ALL}/{run['id']}/progress", fields)


def complete(source, run, status="succeeded", **fields):
    return source.post(f"{ALL}/{run['id']}/complete", {"status": status, **fields})


def read(source, run):
    return data(source.get(f"{ALL}/{run['id']}"))


def test_actionboxs_sdk_runs_a_task_and_finds_it_again_after_a_restart(server, source):
    client = actionbox.Actionbox(source.secret, base_url=server.url)
    task = {"external_id": "task 7", "agent_name": "triage", "title": "Fix 7", "stall_after_seconds": 60}
    task |= {"task_id": "7", "status": "queued", "stage": "plan", "checkpoint": "0", "metadata": {"a": 1}}
    run = client.runs.start(**task).progress(status="running", stage="build")
    assert client.create(title="Ship?", options=OPTIONS, run_id=run.id).data["run_id"] == run.id
    server.advance_clock(61)
    assert client.get(client.runs.get(run.id).stall_action_id).status == "open"

    again = client.runs.start(**task).progress(checkpoint="1")
    assert (again.id, again.progress_sequence, again.stalled, again.data["action_count"]) == (
        run.id,
        2,
        False,
        1,
    )
    assert again.complete("failed", reason_code="tests").status == "failed"


def test_reports_out_of_turn_or_after_the_end_are_refused(source):
    run = data(start(source, external_id="one"), 201)
    assert refusal(start(source, external_id="one", title="Other")) == (409, "ALREADY_EXISTS")
    data(progress(source, run, sequence=1, stage="build"))
    assert "send 2, not 1" in message(progress(source, run, sequence=1, stage="test"))
    assert data(progress(source, run, checkpoint="half"))["stage"] == "build"
    assert refusal(progress(source, run)) == (422, "VALIDATION_ERROR")
    assert refusal(complete(source, run, progress_sequence=1)) == (409, "INVALID_STATE")
    assert data(complete(source, run))["completed_at"] == data(complete(source, run))["completed_at"]
    for late in (complete(source, run, "failed"), progress(source, run, stage="more")):
        assert refusal(late) == (409, "INVALID_STATE")


@pytest.mark.parametrize("ending", [lambda *run: progress(*run, checkpoint="2"), complete])
def test_a_stall_opens_one_action_that_only_something_new_closes(server, source, ending):
    run = data(start(source, stall_after_seconds=60, checkpoint="1"))
    for _ in range(5):
        server.advance_clock(40)
        data(progress(source, run, checkpoint="1"))
    [notice] = data(source.get("/v1/source/actions"))
    assert (notice["title"], notice["open_url"]) == ("Stalled: Fix 7", run["page_url"])
    assert read(source, run)["stall_action_id"] == notice["id"]
    assert not data(ending(source, run))["stalled"]
    assert source.read(notice)["resolved_by_type"] == "system"


def test_waiting_suspends_the_clock_and_a_stall_that_a_person_has_closed_can_recur(server, source, person):
    run = data(start(source, stall_after_seconds=60))
    data(progress(source, run, status="waiting"))
    server.advance_clock(3600)
    assert not data(progress(source, run, status="running"))["stalled"]
    for stage in ("build", "test"):
        server.advance_clock(61)
        [notice] = data(source.get("/v1/source/actions", status="open"))
        data(person.decide(notice))
        data(progress(source, run, stage=stage))


def test_after_an_outage_a_run_gets_its_time_again(empty_server):
    server, source = empty_server, new_source(empty_server)
    back, gone = (data(start(source, stall_after_seconds=600)) for _ in "12")
    stay_away(server, 3600)
    server.operate(lambda context: uptime.keep_marking(context.service))
    server.advance_clock(540)
    data(progress(source, back, stage="build"))
    assert data(source.get("/v1/source/actions")) == []
    server.advance_clock(120)
    assert [read(source, run)["stalled"] for run in (back, gone)] == [False, True]


def test_a_run_that_only_restricted_questions_have_named_is_hidden_with_them(server, source, visitor):
    insider = new_person(server)
    source.ask(run_id="dismissal-7", visibility="restricted", assignee_email=insider.email)
    page = f"/runs/{data(source.get(ALL))[0]['id']}"
    assert "dismissal-7" not in visitor.get("/runs").text
    assert [one.get(page).status_code for one in (visitor, Visitor(server, insider))] == [404, 200]


def test_questions_start_a_run_on_first_use_and_a_later_start_describes_it(source, person):
    with ThreadPoolExecutor(8) as pool:
        asked = list(pool.map(lambda _: source.ask(run_id="conversation-1"), range(12)))
    data(person.decide(asked[0], "approve"))
    [run] = data(source.get(ALL))
    assert (run["external_id"], run["action_count"], run["waiting_action_count"]) == (
        "conversation-1",
        12,
        11,
    )
    source.ask(run_id=run["id"])
    described = data(start(source, external_id="conversation-1"), 201)
    assert (described["id"], described["title"], described["action_count"]) == (run["id"], "Fix 7", 13)
    assert data(source.get(ALL, external_id="conversation-1"))[0]["id"] == run["id"]


def test_a_question_that_two_runs_ask_is_in_both_and_closes_in_both(source):
    runs = [data(start(source)) for _ in "12"]
    action, _ = (source.ask(dedupe_key="shared", run_id=run["id"]) for run in runs)
    assert [read(source, run)["waiting_action_count"] for run in runs] == [1, 1]
    data(source.act(action, "cancel"))
    assert [read(source, run)["waiting_action_count"] for run in runs] == [0, 0]


def test_a_run_is_no_other_callers_to_see_or_to_join(server, source):
    run = data(start(source))
    for stranger in (new_source(server), source.test):
        assert (
            refusal(stranger.get(f"{ALL}/{run['id']}"))
            == refusal(complete(stranger, run))
            == (404, "NOT_FOUND")
        )
        assert message(stranger.create(run_id=run["id"])).startswith("run_id: is no Run of this Source")
        assert data(stranger.get(ALL)) == data(stranger.get("/v1/source/actions")) == []


def test_retention_takes_a_run_only_after_its_questions(server, source):
    done, waiting = data(start(source)), data(start(source))
    data(source.act(source.ask(run_id=done["id"]), "cancel"))
    source.ask(run_id=waiting["id"])
    server.advance_clock(3 * 86400)
    server.operate(lambda context: retention.apply_retention(context.service, 1))
    assert [run["id"] for run in data(source.get(ALL))] == [waiting["id"]]


def test_its_page_shows_progress_and_every_question_that_the_reader_may_see(server, source, person, visitor):
    run = data(start(source, title="<b>Fix</b> 7", stage="plan"))
    data(progress(source, run, stage="build", checkpoint="3 of 9"))
    oldest = source.ask(title="Still waiting", run_id=run["id"])
    for number in range(51):
        data(source.act(source.ask(title=f"Call {number}.", run_id=run["id"]), "cancel"))
    insider = new_person(server)
    secret = source.ask(
        title="Secret", run_id=run["id"], visibility="restricted", assignee_email=insider.email
    )

    page = visitor.get(f"/runs/of/{oldest['id']}")
    assert all(
        words in text_of(page) for words in ("<b>Fix</b> 7", "Still waiting", "Call 50.", "3 of 9", "plan")
    )
    assert not any(words in text_of(page) for words in ("Secret", "Call 0."))
    assert "Call 0." in text_of(visitor.get(page.text.partition('" rel="next"')[0].rpartition('"')[2]))
    assert "52 questions 1 open" in text_of(visitor.get("/runs"))
    assert visitor.get(f"/runs/of/{secret['id']}").status_code == 404
    assert "Secret" in text_of(Visitor(server, insider).get(f"/runs/{run['id']}"))
