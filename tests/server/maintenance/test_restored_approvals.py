"""A backup does not know which of its approvals were spent after it was made."""

import json
from types import SimpleNamespace

import pytest

from askonce.db import Connection
from tests.ops.support import admin, opened, succeeds
from tests.support.server import data, message, new_person, new_source, refusal

ALREADY_CLAIMED = (409, "ALREADY_CLAIMED")


@pytest.fixture(scope="module")
def then(tmp_path_factory):
    """A backup, and an Action in it at each stage. `spent` was carried out after it was made."""
    folder = tmp_path_factory.mktemp("then")
    with opened(folder, {}) as server:
        source, person = new_source(server), new_person(server, is_admin=True)
        data(person.post("/v1/admin/destinations", {"url": "json://127.0.0.1/never-sent"}, key="channel"))
        actions = {name: source.ask() for name in ("open", "rejected", "unwanted", "spent", "running")}
        data(person.decide(actions["rejected"], "reject"))
        for name in ("unwanted", "spent", "running"):
            data(person.decide(actions[name], "approve"))
        data(source.claim(actions["running"], lease_seconds=3600))
        data(person.decide(source.gate("deploy")["action"], "approve"))
        succeeds(admin("backup", folder / "backup", ASKONCE_DATA=folder))
        data(source.claim(actions["spent"]), 201)
    return SimpleNamespace(backup=folder / "backup", source=source, person=person, **actions)


def restored(backup, folder, *flags, **variables):
    succeeds(admin("restore", backup, *flags, ASKONCE_DATA=folder, **variables))
    return opened(folder, variables)


def test_an_approval_from_a_backup_goes_to_people_when_a_worker_wants_it(then, database_url, tmp_path):
    with restored(then.backup, tmp_path, ASKONCE_DATABASE_URL=database_url) as server:
        source, person = then.source.at(server.url), then.person.at(server.url)
        assert refusal(source.claim(then.spent, content_fingerprint=f"sha256:{0:064}"))[1] == "NOT_APPROVED"
        assert refusal(source.claim(then.rejected))[1] == "NOT_APPROVED"
        assert data(person.get("/v1/me/actions", execution="outcome_unknown")) == []

        for worker_id in ("worker-2", "worker-2", "worker-1"):
            refused = source.claim(then.spent, worker_id)
            assert refusal(refused) == ALREADY_CLAIMED
            assert refused.json()["error"]["details"] == {"state": "outcome_unknown"}
            assert "restored from a backup" in message(refused)
        assert refusal(source.report(then.spent)) == ALREADY_CLAIMED

        [unknown] = data(person.get("/v1/me/actions", execution="outcome_unknown"))
        assert unknown["id"] == then.spent["id"]
        doubts = [one["data"] for one in source.events(unknown) if one["type"] == "action.outcome_unknown"]
        assert doubts == [{"cause": "restore"}]
        notices = [one for one in data(person.get("/v1/admin/deliveries")) if "unknown" in json.dumps(one)]
        assert [notice["action_id"] for notice in notices] == [unknown["id"]]
        data(person.report(unknown, "success"), 201)
        assert source.claim(unknown).json()["error"]["details"]["state"] == "finished"

        data(source.claim(then.running), 200)
        data(person.decide(then.open, "approve"))
        data(source.claim(then.open), 201)


@pytest.mark.parametrize("attempt", [1, 2])
def test_the_doubt_does_not_lapse_with_the_approval(then, tmp_path, attempt):
    with restored(then.backup, tmp_path) as server:
        server.advance_clock(8 * 24 * 3600)
        source = then.source.at(server.url)
        assert source.ask_gate("deploy", attempt).status_code == (200 if attempt == 1 else 409)
        assert source.look("deploy")["state"] == "outcome_unknown"


def test_an_operator_can_say_that_nothing_ran_after_the_backup(then, tmp_path):
    with restored(then.backup, tmp_path, "--nothing-ran-since") as server:
        data(then.source.at(server.url).claim(then.unwanted), 201)
        assert '"database.relocated"' in then.person.at(server.url).get("/v1/admin/audit").text


def test_the_doubt_outlasts_a_planned_restore_and_a_move(then, postgres, tmp_path):
    first, second, url = tmp_path / "first", tmp_path / "second", postgres.new_database()
    succeeds(admin("restore", then.backup, ASKONCE_DATA=first))
    succeeds(admin("backup", tmp_path / "backup", ASKONCE_DATA=first))
    with restored(tmp_path / "backup", second, "--nothing-ran-since") as server:
        data(then.person.at(server.url).decide(then.open, "approve"))
    succeeds(admin("move", url, ASKONCE_DATA=second))
    with opened(second, {"ASKONCE_DATABASE_URL": url}) as server:
        assert refusal(then.source.at(server.url).claim(then.spent)) == ALREADY_CLAIMED
        data(then.source.at(server.url).claim(then.open), 201)


def test_a_clock_that_is_behind_the_backups_lifts_no_doubt(then, tmp_path, monkeypatch):
    now_ms = Connection.now_ms
    monkeypatch.setattr(Connection, "now_ms", lambda db: now_ms(db) - 3600_000)
    with restored(then.backup, tmp_path) as server:
        assert refusal(then.source.at(server.url).claim(then.spent)) == ALREADY_CLAIMED
