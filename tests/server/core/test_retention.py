from askonce.server.core.retention import apply_retention
from askonce.server.maintenance import catalog
from tests.ops.support import opened
from tests.released.record import GATE
from tests.support.programs import eventually
from tests.support.server import data, new_person, new_source

DAY = 24 * 3600


def remaining(source):
    return {action["title"] for action in data(source.get("/v1/source/actions"))}


def sweep(server, after_days):
    server.advance_clock(after_days * DAY)
    server.operate(lambda context: apply_retention(context.service, 30))


def test_only_what_is_old_and_settled_and_not_replayed_is_deleted(database_url, tmp_path):
    with opened(tmp_path, {"ASKONCE_DATABASE_URL": database_url}) as server:
        source, person = new_source(server), new_person(server)

        def approved(action):
            data(person.decide(action, "approve"))
            return action

        source.ask(title="open")
        source.ask(title="expired", expires_in=1)
        approved(source.ask(title="under a one-day key", key="short"))
        approved(source.ask(title="webhook not sent", callback_url="http://127.0.0.1/never-sent"))
        data(source.claim(unknown := approved(source.ask(title="outcome unknown"))))
        data(source.report(approved(source.ask(title="finished"))))
        late, running = source.ask(title="closed lately"), approved(source.ask(title="running"))
        long_key = {"Idempotency-Key": "gate", "Idempotency-Key-TTL": str(90 * DAY)}
        data(source.claim(gate := approved(data(source.post("/v1/actions", GATE, headers=long_key)))))
        data(source.report(gate, worker_id="worker-1"))
        data(source.claim(running, lease_seconds=DAY))
        server.advance_clock(2)
        everything = remaining(source)

        sweep(server, after_days=29)
        assert remaining(source) == everything

        approved(late)
        server.advance_clock(2 * DAY)
        data(source.claim(running, lease_seconds=DAY))
        sweep(server, after_days=0)
        unsettled = {"open", "webhook not sent", "outcome unknown", "running"}
        assert remaining(source) == unsettled | {"closed lately", "Deploy"}

        sweep(server, after_days=58)
        assert remaining(source) == unsettled | {"Deploy"}
        assert data(source.post("/v1/actions", GATE, headers=long_key))["idempotent_replay"]

        data(person.report(unknown, "failed"))
        sweep(server, after_days=31)
        assert remaining(source) == unsettled - {"outcome unknown"}


def test_a_server_with_a_period_deletes_an_action_with_all_of_its_rows(database_url, tmp_path):
    settings = {"ASKONCE_DATABASE_URL": database_url}
    with opened(tmp_path, settings) as server:
        source = new_source(server)
        for number in range(260):  # More events than one step deletes, and more Actions than one page.
            action = source.ask(dedupe_key="hot", title=f"Reading {number // 100}")
        for closing in [action, *(source.ask(requested_by="carol") for _ in range(60))]:
            data(source.act(closing, "cancel"))
        kept = source.ask(title="open")
        in_two_days = server.service.database.read(lambda db: db.now_ms()) + 2 * DAY * 1000

    with opened(tmp_path, settings | {"ASKONCE_RETENTION_DAYS": "1"}, in_two_days) as server:
        eventually(lambda: remaining(source.at(server.url)) == {"open"})
        tables = [table.name for table in catalog.tables() if "action_id" in table.columns.types]
        sql = " UNION ".join(f"SELECT action_id FROM {table}" for table in tables)
        assert server.service.database.read(lambda db: db.execute(sql)) == [(kept["id"],)]
