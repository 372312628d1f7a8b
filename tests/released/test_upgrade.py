"""What 0.1.0 stored opens whole, and goes on from where it was, by every road that a user can take."""

import gzip
import json
import os
import shutil
import subprocess
import sys
from contextlib import suppress
from hashlib import sha256
from pathlib import Path
from types import SimpleNamespace

import pytest

import askonce
from tests.ops.support import admin, opened, succeeds
from tests.released.record import KEY_SET_PATH, browser, check
from tests.support.programs import eventually
from tests.support.receiver import Receiver
from tests.support.server import Caller, data, http, refusal

HERE = Path(__file__).parent
KEPT = HERE / "0.1.0"
ROADS = ["sqlite", "postgresql", "restored to sqlite", "restored to postgresql", "moved to postgresql"]


def unpacked(name):
    return gzip.decompress((KEPT / f"{name}.gz").read_bytes())


def record_of(engine):
    return json.loads(unpacked(f"{engine}.json"))


def install(road, folder, request, *restore_options):
    """Put the kept database where a server of `folder` finds it. Gives the settings and the record."""
    variables = {}
    if road.endswith("postgresql"):
        postgres = request.getfixturevalue("postgres")
        url = variables["ASKONCE_DATABASE_URL"] = postgres.new_database()
    if road.startswith("restored"):
        (backup := folder / "backup").write_bytes(unpacked("sqlite.backup"))
        succeeds(admin("restore", backup, *restore_options, ASKONCE_DATA=folder, **variables))
        return variables, record_of("sqlite")
    shutil.copy(KEPT / "secret.key", folder)
    if road == "postgresql":
        load = [postgres.bin / "psql", "--no-psqlrc", "--set=ON_ERROR_STOP=1", url]
        subprocess.run(load, input=unpacked("postgresql.sql"), check=True, stdout=subprocess.DEVNULL)
        return variables, record_of("postgresql")
    (folder / "askonce.db").write_bytes(unpacked("sqlite.db"))
    if road.startswith("moved"):
        succeeds(admin("move", url, ASKONCE_DATA=folder))
    return variables, record_of("sqlite")


def receiver_at(port):
    """The stored URLs name one port. Another run of these tests may hold it for a moment."""

    def listen():
        with suppress(OSError):
            return Receiver(port=port)

    return eventually(listen, seconds=120)


@pytest.fixture(scope="class", params=ROADS)
def kept(request, tmp_path_factory):
    """Today's server on the kept database, ten minutes after its last write."""
    folder = tmp_path_factory.mktemp("kept")
    variables, record = install(request.param, folder, request, "--nothing-ran-since")
    with (
        receiver_at(record["port"]) as receiver,
        opened(folder, variables, record["made_at_ms"] + 600_000, sends=True) as server,
        askonce.Client(server.url, record["source"]) as client,
    ):
        callers = {name: Caller(server.url, record[name]) for name in ("source", "admin", "reviewer")}
        yield SimpleNamespace(**record | callers, server=server, client=client, receiver=receiver)


def run(kept, key, **fields):
    with kept.client.gate(f"Gate {key}", key=key, timeout=0, **fields) as approval:
        return approval


def test_released_files_and_migrations_are_unchanged():
    """Write a new migration instead. A migration may move, so it is found by its name."""
    migrations = list(Path(askonce.__file__).parent.rglob("*.sql"))
    sums = dict(line.split()[::-1] for line in (HERE / "SHA256SUMS").read_text().splitlines())
    for name, digest in sums.items():
        [path] = [HERE / name] if "/" in name else [path for path in migrations if path.name == name]
        assert sha256(path.read_bytes()).hexdigest() == digest, name
    assert {f"{KEPT.name}/{path.name}" for path in KEPT.iterdir()} <= sums.keys()


@pytest.mark.parametrize("road", ROADS)
def test_it_opens_whole(road, tmp_path, request):
    check(tmp_path, *install(road, tmp_path, request))


def test_the_first_backup_opens_whole(database_url, tmp_path):
    variables = {"ASKONCE_DATABASE_URL": database_url}
    succeeds(admin("restore", KEPT / "first.backup", ASKONCE_DATA=tmp_path, **variables))
    check(tmp_path, variables, json.loads((KEPT / "first.json").read_text()))


@pytest.mark.parametrize("road", ["restored to sqlite", "restored to postgresql"])
def test_an_approval_that_may_have_been_spent_after_the_backup_does_not_run(road, tmp_path, request):
    variables, record = install(road, tmp_path, request)
    with (
        opened(tmp_path, variables, record["made_at_ms"] + 600_000) as server,
        askonce.Client(server.url, record["source"]) as client,
        pytest.raises(askonce.OutcomeUnknown),
    ):
        run(SimpleNamespace(client=client), "approved")


class TestItGoesOn:
    """These share a server on each road, and each changes only Actions of its own."""

    def test_pending_deliveries_go_out(self, kept):
        def arrived(path):
            return [request for request in kept.receiver.received if request.path == path]

        [webhook] = eventually(lambda: arrived("/late"))
        event = askonce.verify_webhook(webhook.body, webhook.headers, kept.webhook_secret)
        assert (event.type, event.data.action_id) == ("action.resolved", kept.called_back_id)
        eventually(lambda: any(kept.untold_id.encode() in request.body for request in arrived("/told")))
        assert not arrived("/arrived")

    def test_a_key_replays_its_first_response(self, kept):
        for first in kept.replays:
            response = getattr(kept, first["caller"]).request(**first["request"])
            assert data(response, first["status"]) == first["data"] | {"idempotent_replay": True}

    def test_a_key_still_belongs_to_its_request(self, kept):
        key = kept.replays[0]["request"]["key"]
        assert refusal(kept.source.create(key=key)) == (409, "IDEMPOTENCY_KEY_REUSED")

    @pytest.mark.parametrize(
        ("key", "fields", "verdict"),
        [
            ("finished", {}, askonce.AlreadyDone),
            ("finished", {"attempt": 2}, askonce.AlreadyDone),
            ("finished-at-second-attempt", {"attempt": 2}, askonce.AlreadyDone),
            ("finished-at-second-attempt", {}, askonce.FailedEarlier),
            ("asked-twice", {}, askonce.AlreadyDone),
            ("superseding", {"dedupe_key": "production"}, askonce.AlreadyDone),
            ("superseded", {"dedupe_key": "production"}, askonce.Superseded),
            ("superseded", {"dedupe_key": "production", "attempt": 2}, askonce.Superseded),
            ("failed", {}, askonce.FailedEarlier),
            ("rejected", {}, askonce.Rejected),
            ("unknown", {}, askonce.OutcomeUnknown),
        ],
    )
    def test_a_gate_that_is_over_stays_over(self, kept, key, fields, verdict):
        with pytest.raises(verdict):
            run(kept, key, **fields)

    def test_a_second_action_for_finished_work_is_never_claimed(self, kept):
        actions = data(kept.source.get("/v1/source/actions", limit=100))
        second, first = (one for one in actions if one["title"] == "Gate asked-twice")
        assert (first["state"], second["state"], second["verdict"]) == ("done", "superseded", "approved")
        assert refusal(kept.source.claim(second)) == (409, "NOT_APPROVED")
        assert kept.source.look("asked-twice")["action"]["id"] == first["id"]

    def test_a_finished_command_does_not_run_again(self, kept):
        command = ["gate", "Gate command", "--key", "command", "--timeout", "0", "--json", "--", "true"]
        environ = os.environ | {"ASKONCE_URL": kept.server.url, "ASKONCE_KEY": kept.source.secret}
        done = subprocess.run([sys.executable, "-m", "askonce", *command], env=environ, capture_output=True)
        assert (done.returncode, json.loads(done.stdout)["result"]) == (0, "already_done")

    @pytest.mark.parametrize(("key", "attempt"), [("approved", 1), ("approved-at-second-attempt", 2)])
    def test_an_approved_gate_runs_once(self, kept, key, attempt):
        approval, then = run(kept, key, attempt=attempt), kept.gates[key]
        assert approval.action.id == then["id"]
        if attempt > 1:
            assert approval.downstream_key == then["downstream_key"]
        with pytest.raises(askonce.AlreadyDone):
            run(kept, key, attempt=attempt)

    def test_an_approved_action_is_claimed_once(self, kept):
        data(kept.source.claim(kept.approved), 201)
        assert refusal(kept.source.claim(kept.approved, "another-worker")) == (409, "ALREADY_CLAIMED")

    def test_a_running_gate_stays_with_its_worker(self, kept):
        with pytest.raises(askonce.RunningElsewhere):
            run(kept, "running")
        data(kept.source.report(kept.gates["running"], worker_id="worker-1"), 201)

    def test_an_open_gate_is_decided_and_runs(self, kept):
        data(kept.reviewer.decide(kept.gates["open"], "approve"))
        assert run(kept, "open").action.id == kept.gates["open"]["id"]

    def test_a_vote_still_counts(self, kept):
        assert data(kept.reviewer.decide(kept.half_voted, "approve"))["status"] == "resolved"

    def test_a_repeat_joins_its_question(self, kept):
        context = [{"type": "logs", "content": "/var is 95% full"}]
        before = kept.source.read({"id": kept.merged_id})
        merged = kept.source.ask(dedupe_key="disk", title="Disk at 95%", context=context)
        assert (merged["id"], merged["occurrence_count"]) == (kept.merged_id, 4)
        assert merged["content_fingerprint"] == before["content_fingerprint"]

    def test_a_session_goes_on_and_every_page_opens(self, kept):
        with browser(kept.server) as visitor:
            visitor.cookies.update(kept.cookies)
            for action in data(kept.reviewer.get("/v1/me/actions")):
                page = visitor.get(f"/actions/{action['id']}")
                assert (page.status_code, page.url.path) == (200, f"/actions/{action['id']}")

    def test_a_deactivated_person_stays_out(self, kept):
        assert refusal(Caller(kept.server.url, kept.leaver).get("/v1/whoami")) == (401, "UNAUTHORIZED")

    def test_receipts_still_verify(self, kept):
        keys = http().get(kept.server.url + KEY_SET_PATH).json()
        approved = [
            action
            for action in kept.answers["/v1/me/actions"]["data"]
            if action["resolution_option_id"] == "approve"
        ]
        assert len(approved) > 10
        for action in approved:
            claims = askonce.verify_receipt(action["receipt"], keys, action_id=action["id"])
            assert claims.content_fingerprint == action["content_fingerprint"]
