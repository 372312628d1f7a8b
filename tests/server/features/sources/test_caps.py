"""A Source's caps stop what is new, and nothing else."""

import json
import random
from concurrent.futures import ThreadPoolExecutor

import pytest

from askonce.server.core import retention
from askonce.server.embedded import EmbeddedServer
from tests.ops.support import admin as command
from tests.ops.support import succeeds
from tests.server.core.test_parts import bytes_stored, noise
from tests.support.accounts import DAY, write
from tests.support.server import data, message, new_person, new_source, refusal, unique
from tests.support.watches import Job, create

CAPPED = (429, "RATE_LIMITED")


def usage(admin, source):
    return data(admin.get(f"/v1/admin/sources/{source.id}"))["usage"]["live"]


def cause(response):
    assert refusal(response) == CAPPED
    return response.json()["error"]["details"]["cause"]


def test_the_cap_on_open_actions_is_exact_under_a_rush_and_lets_repeats_merge(server, admin):
    source = new_source(server, max_open_actions=5)
    first = source.ask(dedupe_key="first", expires_in=60)
    with ThreadPoolExecutor(12) as pool:
        answers = sorted(pool.map(lambda _: source.create(), range(12)), key=lambda one: one.status_code)
    assert [one.status_code for one in answers] == [201] * 4 + [429] * 8
    assert (cause(answers[-1]), "cap of 5 open Actions" in message(answers[-1])) == ("max_open_actions", True)
    assert source.ask(dedupe_key="first", expires_in=60)["id"] == first["id"]
    assert source.test.create().status_code == new_source(server).create().status_code == 201

    server.advance_clock(60)
    assert [source.create().status_code for _ in range(2)] == [201, 429]
    assert refusal(source.create(key="refused")) == CAPPED
    data(write(admin, "PATCH", f"sources/{source.id}", {"policy": {"max_open_actions": 6}}))
    assert source.create(key="refused").status_code == 201
    assert usage(admin, source)["open_actions"] == 6


def test_a_source_at_both_caps_can_finish_all_that_it_has_begun(server, admin, source, person):
    gate = {"gate": {"key": "deploy"}}
    approved, unwanted = source.ask(key="first", **gate), source.ask(dedupe_key="later")
    caps = {"policy": {"max_open_actions": 1, "max_stored_bytes": 1}}
    data(write(admin, "PATCH", f"sources/{source.id}", caps))
    assert cause(source.create(dedupe_key="later", title="Other")) == "max_stored_bytes"
    assert cause(source.patch(unwanted, title="Other")) == "max_stored_bytes"

    assert source.ask(key="first", **gate)["idempotent_replay"]
    assert source.ask(**gate)["id"] == approved["id"]
    data(person.decide(approved, "approve"))
    data(source.claim(approved), 201)
    data(source.report(approved, worker_id="worker-1", key="report"), 201)
    data(source.act(unwanted, "cancel", key="cancel"))
    assert usage(admin, source)["open_actions"] == 0


def start_run(source, **fields):
    return source.post("/v1/runs", {"external_id": unique("run"), "agent_name": "a", "title": "t"} | fields)


def test_at_its_caps_a_source_starts_no_run_or_watch_but_its_trouble_is_still_told(server, admin, source):
    job, late = Job(source), Job(source).send()
    run = data(start_run(source, external_id="begun", stall_after_seconds=60), 201)
    source.ask()
    data(
        write(
            admin, "PATCH", f"sources/{source.id}", {"policy": {"max_open_actions": 1, "max_stored_bytes": 1}}
        )
    )
    unheard_of = source.post("/v1/source/heartbeats", {"name": "new", "settings": {"interval_seconds": 60}})
    assert {cause(one) for one in (start_run(source), create(source), unheard_of)} == {"max_stored_bytes"}

    assert job.report("fail")["status"] == "down"
    server.advance_clock(DAY)
    assert data(start_run(source, external_id="begun", stall_after_seconds=60))["id"] == run["id"]
    data(source.post(f"/v1/source/runs/{run['id']}/complete", {"status": "failed"}))
    assert (len(job.incidents()), len(late.incidents())) == (1, 1)


def test_runs_and_watches_count_until_retention_deletes_them(empty_server):
    server = empty_server
    source, admin = new_source(server), new_person(server, is_admin=True)
    run = data(start_run(source, metadata={"plan": "x" * 10_000}), 201)
    assert 10_000 < (of_run := usage(admin, source)["stored_bytes"]) < 12_000
    job = Job(source).send(output=b"x" * 10_000).send(output=b"y" * 10_000)
    assert 20_000 < usage(admin, source)["stored_bytes"] - of_run < 35_000

    data(source.post(f"/v1/source/runs/{run['id']}/complete", {"status": "succeeded"}))
    assert source.request("DELETE", job.path).status_code == 204
    server.advance_clock(2 * DAY)
    server.operate(lambda context: retention.apply_retention(context.service, 1))
    assert usage(admin, source)["stored_bytes"] == 0


@pytest.mark.parametrize("size", [20, 5000, 60_000])
def test_what_is_counted_is_near_what_is_stored_and_all_comes_back(empty_server, size):
    server, choose = empty_server, random.Random(size)
    source, admin = new_source(server), new_person(server, is_admin=True)
    before, asked = bytes_stored(server), {}
    for number in range(100 if size < 100 else 30):
        text = {name: noise(size, choose.randrange(8)) for name in ("description", "note")}
        fields = {"description": text["description"], "metadata": {"note": text["note"]}}
        action = source.ask(
            key=f"ask-{number}", dedupe_key=f"plan-{choose.randrange(60 if size < 100 else 20)}", **fields
        )
        asked[action["id"]] = action
        if choose.random() < 0.3:
            data(source.patch(action, title=f"Plan {number}", key=f"edit-{number}"))
    assert 0.5 < usage(admin, source)["stored_bytes"] / (bytes_stored(server) - before) < 2

    assert usage(admin, source)["open_actions"] == len(asked)
    for action in asked.values():
        data(source.act(action, "cancel"))
    server.advance_clock(2 * DAY)
    server.operate(lambda context: retention.apply_retention(context.service, 1))
    server.operate(lambda context: retention.purge(context.service))
    assert usage(admin, source) == {"open_actions": 0, "stored_bytes": 0}


def test_servers_and_the_command_share_one_count(database_url, tmp_path):
    settings = {"ASKONCE_DATABASE_URL": database_url}
    with EmbeddedServer(tmp_path, settings) as one, EmbeddedServer(tmp_path, settings) as other:
        source = new_source(one)
        caps = ("--max-open-actions", 2, "--max-stored-mb", 7, "--json")
        changed = succeeds(command("update-source", source.name, *caps, ASKONCE_DATA=tmp_path, **settings))
        assert json.loads(changed.stdout)["policy"]["max_stored_bytes"] == 7_000_000
        action = source.ask()
        one.operate(lambda context: retention.purge(context.service))
        source.at(other.url).ask()
        assert refusal(source.create()) == CAPPED
        data(source.at(other.url).act(action, "cancel"))
        assert source.create().status_code == 201
        shown = succeeds(command("show-source", source.name, ASKONCE_DATA=tmp_path, **settings)).stdout
        assert "2 live, 0 test; at most 2" in shown
